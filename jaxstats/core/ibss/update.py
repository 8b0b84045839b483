"""The update of one effect, given the others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import rel_entr

from jaxstats.core.ibss.noise import nig_freedom
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.prior_variance import best_prior_variance
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.single_effect import Prior, SingleEffect, single_effect
from jaxstats.core.numerics import divide

# Beyond this many variables, reading only the rows of G that matter beats a full product.
_SPARSE_FROM = 256
# A coefficient waits until it has moved the z-scores by this share of `tol`. The lag never
# accumulates, and as each update is an optimum it changes the ELBO only to second order.
_LAG = 0.01


class Effect(NamedTuple):
    """What the loop keeps of an effect. The first three fields fix its posterior."""

    xtr: jax.Array  # (p,) X'r for the residual it was last fitted to
    ratio: jax.Array  # prior variance over σ² in that fit; 0 for a null effect
    noise: jax.Array  # σ² in that fit
    V: jax.Array  # the prior variance now, which EM moves after the fit. Over σ² under NIG
    b: jax.Array  # (p,) posterior mean
    fitted: jax.Array  # (p,) G·b, kept so that an update costs one product and the ELBO none
    alpha: jax.Array | None  # (p,) only where convergence is judged on it


class Terms(NamedTuple):
    """An effect's share of the ELBO and of the variance estimates."""

    lbf: jax.Array
    kl: jax.Array  # divergence of its posterior from its prior
    spread: jax.Array  # what its uncertainty adds to the expected residual sum of squares
    gain: jax.Array  # second-order estimate of what its update gained
    second: jax.Array | None  # (p,) second moments, only for infinitesimal effects


def update_effect(
    problem: Problem,
    prior: Prior,
    options: SusieOptions,
    old: Effect,
    xtr: jax.Array,
    noise: jax.Array,
    exhausted: jax.Array,
) -> tuple[Effect, Terms]:
    """Refit one effect. `exhausted` says that the previous one found nothing in this residual."""
    method = options.prior_method
    V = old.V
    if method == "optim":
        weights = prior.weights * problem.varies
        V = jax.lax.cond(
            exhausted,
            lambda: jnp.zeros_like(V),
            lambda: best_prior_variance(xtr, problem.d, weights, V, noise),
        )

    def fit() -> tuple[Effect, Terms]:
        ratio = V if options.nig else V / noise
        posterior = single_effect(problem, prior, xtr, ratio, noise, nig_freedom(problem, options))
        kept = (posterior.lbf > options.check_null_threshold) | (method in ("EM", "fixed"))
        b, fitted = _move(problem, options, old, kept * posterior.alpha * posterior.mu, noise, kept)
        second = kept * posterior.alpha * (posterior.mu**2 + posterior.variance)
        squares, lbf = (problem.d * second).sum(), kept * posterior.lbf
        following = posterior.em_ratio * (1 if options.nig else noise) if method == "EM" else V
        kl = ((b * xtr).sum() - squares / 2) / noise - lbf
        alpha = None if old.alpha is None else kept * posterior.alpha
        return Effect(xtr, kept * ratio, noise, kept * following, b, fitted, alpha), Terms(
            lbf=lbf,
            kl=_divergence(prior, posterior, ratio * posterior.sigma2) if options.nig else kl,
            spread=squares - (b * fitted).sum(),
            gain=jnp.abs(((b - old.b) * (xtr - old.xtr)).sum()) / (2 * noise),
            second=second if options.infinitesimal else None,
        )

    def null() -> tuple[Effect, Terms]:
        zero, zeros = jnp.zeros_like(noise), jnp.zeros_like(xtr)
        effect = Effect(xtr, zero, noise, zero, zeros, zeros, None if old.alpha is None else zeros)
        return effect, Terms(zero, zero, zero, zero, zeros if options.infinitesimal else None)

    if method in ("EM", "fixed"):
        return fit()
    result: tuple[Effect, Terms] = jax.lax.cond(V == 0, null, fit)
    return result


def _move(
    problem: Problem,
    options: SusieOptions,
    old: Effect,
    b: jax.Array,
    noise: jax.Array,
    kept: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Return the new mean and G times it."""
    if len(b) <= _SPARSE_FROM:
        return b, problem.gram.times(b)
    step = b - old.b
    lag = jnp.asarray(_LAG * jnp.minimum(options.tol, 1e-3), b.dtype)
    step = jnp.where(jnp.abs(step) * jnp.sqrt(problem.d / noise) <= lag, 0, step) * kept
    return kept * (old.b + step), kept * (old.fitted + problem.gram.times(step, sparse=True))


def _divergence(prior: Prior, posterior: SingleEffect, V: jax.Array) -> jax.Array:
    """The divergence in closed form, for NIG, whose Bayes factor does not give it."""
    varies = posterior.variance > 0
    share = jnp.where(varies, divide(posterior.variance, V), 1)
    normal = (share + divide(posterior.mu**2, V) - 1 - jnp.log(share)) / 2
    location = rel_entr(posterior.alpha, prior.weights).sum()
    return location + rel_entr(posterior.null_alpha, prior.null) + posterior.alpha @ normal
