"""Iterative Bayesian stepwise selection: coordinate ascent on the ELBO, one effect at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.noise import Variances, effect_noise, whiten
from jaxstats.core.ibss.objective import assess, expected_squares
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.single_effect import Prior, inclusion, total
from jaxstats.core.ibss.update import Effect, Update, update_effect
from jaxstats.core.numerics import divide, select
from jaxstats.core.status import Status, first_status

# The ELBO is flat at its maximum: a gain of 1e-12 leaves the estimates right to about 1e-6. A
# tolerance that small asks for more, so sweeps that remain go on to a far smaller gain.
_POLISH_BELOW, _POLISH_TO = 1e-10, 1e-19


class State(NamedTuple):
    """The loop's state after a sweep."""

    effects: Effect  # stacked, L first
    used: Variances  # in that sweep
    variances: Variances  # for the next
    elbo: jax.Array
    niter: jax.Array
    status: jax.Array
    finished: jax.Array


def start(problem: Problem, options: SusieOptions) -> State:
    """Return the state before the first sweep: no effects, or those of `model_init`."""
    p, dtype, earlier = len(problem.xty), problem.xty.dtype, options.model_init
    L = max(min(options.L, p), 0 if earlier is None else len(earlier.V))
    unit = 1 if options.nig else problem.y_variance
    V, zeros = jnp.full(L, options.scaled_prior_variance * unit, dtype), jnp.zeros((L, p), dtype)
    sigma2 = problem.y_variance
    b = fitted = zeros
    if earlier is not None:
        rows = slice(len(earlier.V))
        means = (earlier.alpha * earlier.mu)[:, :p] / earlier.x_scale * problem.x_scale
        b = b.at[rows].set(jnp.where(problem.varies, means, 0).astype(dtype))
        fitted = jax.vmap(problem.gram.times)(b)
        if options.estimate_prior_variance:
            theirs = earlier.V / earlier.sigma2 if options.nig else earlier.V
            V = V.at[rows].set(jnp.where(theirs > 0, theirs, V[rows]).astype(dtype))
        if options.estimate_residual_variance:
            sigma2 = earlier.sigma2
    if options.residual_variance is not None:
        sigma2 = options.residual_variance  # type: ignore[assignment]
    sigma2 = jnp.asarray(sigma2, dtype)
    variances = Variances(sigma2, jnp.zeros_like(sigma2) if options.infinitesimal else None)
    alpha = zeros if options.watches_alpha else None
    ratio = jnp.where(b.any(1), V, 0)
    return State(
        effects=Effect(zeros, ratio, jnp.full_like(V, sigma2), V, b, fitted, alpha),
        used=variances,
        variances=variances,
        elbo=jnp.array(-jnp.inf, dtype),
        niter=jnp.int32(0),
        status=jnp.int32(Status.NOT_CONVERGED),
        finished=jnp.array(False),
    )


def ibss(problem: Problem, prior: Prior, options: SusieOptions, state: State) -> State:
    """Sweep until the fit converges, fails, or reaches `max_iter`."""
    return control.while_loop(
        lambda state: ~state.finished & (state.niter < options.max_iter),
        lambda state: _sweep(problem, prior, options, state),
        state,
    )


class _Running(NamedTuple):
    residual: jax.Array  # (p,) X'(y − Xb)
    b: jax.Array  # (p,) summed over effects
    exhausted: jax.Array  # whether the last effect was null and stayed so


def _sweep(problem: Problem, prior: Prior, options: SusieOptions, state: State) -> State:
    n, sigma2, old = problem.n, state.variances.sigma2, state.effects
    white, log_determinant = whiten(problem, state.variances)
    if options.infinitesimal:
        old = old._replace(fitted=jax.vmap(white.gram.times)(old.b))

    def update(running: _Running, effect: Effect) -> tuple[_Running, Update]:
        xtr, others = running.residual + effect.fitted, running.b - effect.b
        noise = effect_noise(white, options, sigma2, others, xtr)
        absent = effect.ratio == 0
        done = update_effect(white, prior, options, effect, xtr, noise, running.exhausted & absent)
        new = done[0]
        return _Running(xtr - new.fitted, others + new.b, absent & (new.V == 0)), done

    first = _Running(white.xty - total(old.fitted), total(old.b), jnp.array(False))
    swept: Update
    last, swept = control.scan(update, first, old, unroll=len(old.V) <= 2)
    effects, terms, gains = swept
    erss = expected_squares(white, last.b, last.residual, terms)
    following, elbo = assess(
        problem, options, state.variances, log_determinant, erss, effects.b, terms
    )

    eps = jnp.finfo(elbo.dtype).eps
    if effects.alpha is None or old.alpha is None:
        # Where rounding swamps the difference of two ELBOs, as in float32, estimate it instead.
        rounding = eps * (jnp.abs(elbo) + problem.yty / sigma2 + terms.lbf.sum())
        estimate = gains.sum() + n / 4 * (sigma2 / state.used.sigma2 - 1) ** 2
        change = jnp.abs(jnp.where(10 * rounding < options.tol, elbo - state.elbo, estimate))
        polished = jnp.greater_equal(options.tol, _POLISH_BELOW) | (estimate < _POLISH_TO)
    else:
        moved = inclusion(effects.alpha) - inclusion(old.alpha)
        change = jnp.maximum(jnp.abs(moved).max(), jnp.abs(effects.alpha - old.alpha).max())
        polished = jnp.array(True)
    converged = (change < options.tol) & (state.niter > 0)
    status = first_status(
        (_diverged(white, effects, erss), Status.DIVERGED),
        (~jnp.isfinite(elbo), Status.NONFINITE),
        (~converged, Status.NOT_CONVERGED),
    )
    finished = (status > Status.NOT_CONVERGED) | converged & polished
    following = select(finished & (not options.nig), state.variances, following)
    return State(effects, state.variances, following, elbo, state.niter + 1, status, finished)


def _diverged(problem: Problem, effects: Effect, erss: jax.Array) -> jax.Array:
    if problem.n_known:  # no data can leave a negative sum of squares
        return erss < -1e-5 * problem.yty
    strongest = jnp.maximum(divide(problem.xty**2, problem.d).max(), 1)
    return (effects.b**2 * problem.d).max() > 100 * strongest
