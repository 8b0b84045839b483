"""The update of one effect, given the others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.noise import nig_freedom
from jaxstats.core.ibss.objective import Terms, measure
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.prior_variance import best_prior_variance
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.single_effect import Prior, single_effect

# Beyond this many variables, reading only the rows of G that matter beats a full product.
SPARSE_FROM = 256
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


Update = tuple[Effect, Terms, jax.Array]  # the last estimates what the ELBO gained


def update_effect(
    problem: Problem,
    prior: Prior,
    options: SusieOptions,
    old: Effect,
    xtr: jax.Array,
    noise: jax.Array,
    exhausted: jax.Array,
) -> Update:
    """Refit one effect. `exhausted` says that the previous one found nothing in this residual."""
    method = options.prior_method
    V = old.V
    if method == "optim":
        weights = prior.weights * problem.varies
        V = control.cond(
            exhausted,
            lambda: jnp.zeros_like(V),
            lambda: best_prior_variance(xtr, problem.d, weights, V, noise),
        )

    def fit() -> Update:
        ratio = V if options.nig else V / noise
        posterior = single_effect(problem, prior, xtr, ratio, noise, nig_freedom(problem, options))
        kept = (posterior.lbf > options.check_null_threshold) | (method in ("EM", "fixed"))
        b, fitted = _move(problem, options, old, kept * posterior.alpha * posterior.mu, noise, kept)
        following = posterior.em_ratio * (1 if options.nig else noise) if method == "EM" else V
        alpha = None if old.alpha is None else kept * posterior.alpha
        terms = measure(problem, prior, options, posterior, xtr, ratio, noise, b, fitted, kept)
        gain = jnp.abs(((b - old.b) * (xtr - old.xtr)).sum()) / (2 * noise)
        return Effect(xtr, kept * ratio, noise, kept * following, b, fitted, alpha), terms, gain

    def null() -> Update:
        zero, zeros = jnp.zeros_like(noise), jnp.zeros_like(xtr)
        effect = Effect(xtr, zero, noise, zero, zeros, zeros, None if old.alpha is None else zeros)
        return effect, Terms(zero, zero, zero, zeros if options.infinitesimal else None), zero

    if method in ("EM", "fixed"):
        return fit()
    result: Update = control.cond(V == 0, null, fit)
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
    if len(b) <= SPARSE_FROM:
        return b, problem.gram.times(b)
    step = b - old.b
    lag = jnp.asarray(_LAG * jnp.minimum(options.tol, 1e-3), b.dtype)
    step = jnp.where(jnp.abs(step) * jnp.sqrt(problem.d / noise) <= lag, 0, step) * kept
    return kept * (old.b + step), kept * (old.fitted + problem.gram.times(step, sparse=True))
