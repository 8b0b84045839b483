"""Iterative Bayesian stepwise selection: coordinate ascent on the ELBO, one effect at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.prior_variance import best_prior_variance
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.single_effect import Prior, single_effect
from jaxstats.core.numerics import select
from jaxstats.core.status import Status, first_status


class Effect(NamedTuple):
    """What the loop keeps of an effect. Its posterior follows from `xtr` and `V_used`."""

    xtr: jax.Array  # (p,) X'r for the residual it was last fitted to
    V_used: jax.Array  # the prior variance of that fit
    V: jax.Array  # the prior variance now; EM moves it after the fit
    b: jax.Array  # (p,) posterior mean
    fitted: jax.Array  # (p,) G·b, kept so that an update costs one product and the ELBO none


class _Terms(NamedTuple):
    """An effect's share of the ELBO."""

    kl: jax.Array  # divergence of its posterior from its prior
    spread: jax.Array  # what its uncertainty adds to the expected residual sum of squares
    gain: jax.Array  # second-order estimate of what its update gained


class State(NamedTuple):
    """The loop's state after a sweep."""

    effects: Effect  # stacked, L first
    sigma2_used: jax.Array
    sigma2: jax.Array  # for the next sweep
    elbo: jax.Array
    niter: jax.Array
    status: jax.Array


def cold_start(problem: Problem, options: SusieOptions) -> State:
    """Return the state in which no variable has an effect."""
    p, dtype = len(problem.xty), problem.xty.dtype
    L = min(options.L, p)
    V = jnp.full(L, options.scaled_prior_variance * problem.y_variance, dtype)
    zeros = jnp.zeros((L, p), dtype)
    given = options.residual_variance
    sigma2 = problem.y_variance if given is None else jnp.asarray(given, dtype)
    return State(
        effects=Effect(zeros, V, V, zeros, zeros),
        sigma2_used=sigma2,
        sigma2=sigma2,
        elbo=jnp.array(-jnp.inf, dtype),
        niter=jnp.int32(0),
        status=jnp.int32(Status.NOT_CONVERGED),
    )


def ibss(problem: Problem, prior: Prior, options: SusieOptions, start: State) -> State:
    """Sweep until the ELBO stops rising, the fit fails, or `max_iter` is reached."""
    return jax.lax.while_loop(
        lambda state: (state.status == Status.NOT_CONVERGED) & (state.niter < options.max_iter),
        lambda state: _sweep(problem, prior, options, state),
        start,
    )


def _sweep(problem: Problem, prior: Prior, options: SusieOptions, state: State) -> State:
    n, sigma2 = problem.n, state.sigma2

    def update(
        carry: tuple[jax.Array, jax.Array], old: Effect
    ) -> tuple[tuple[jax.Array, jax.Array], tuple[Effect, _Terms]]:
        residual, exhausted = carry
        xtr = residual + old.fitted
        absent = (old.V == 0) | (state.niter == 0)
        new, terms = _update(problem, prior, options, old, xtr, sigma2, exhausted & absent)
        return (xtr - new.fitted, absent & (new.V == 0)), (new, terms)

    (residual, _), (effects, terms) = jax.lax.scan(
        update,
        (problem.xty - state.effects.fitted.sum(0), jnp.array(False)),
        state.effects,
        unroll=len(state.effects.V) <= 2,
    )
    erss = problem.yty - (effects.b.sum(0) * (problem.xty + residual)).sum() + terms.spread.sum()
    normaliser = n / 2 * jnp.log(2 * jnp.pi * sigma2)
    elbo = -normaliser - erss / (2 * sigma2) - terms.kl.sum()

    # Where rounding swamps the difference of two ELBOs, as in float32, estimate it instead.
    rounding = jnp.finfo(elbo.dtype).eps * (jnp.abs(normaliser) + problem.yty / sigma2)
    estimate = terms.gain.sum() + n / 4 * (sigma2 / state.sigma2_used - 1) ** 2
    gain = jnp.abs(jnp.where(10 * rounding < options.tol, elbo - state.elbo, estimate))
    converged = (gain < options.tol) & (state.niter > 0)
    status = first_status(
        (erss < -1e-5 * problem.yty, Status.DIVERGED),
        (~jnp.isfinite(elbo), Status.NONFINITE),
        (~converged, Status.NOT_CONVERGED),
    )
    following = sigma2
    if options.estimate_residual_variance:
        bounded = jnp.clip(erss / n, *_residual_bounds(problem, options)).astype(erss.dtype)
        following = jnp.where(converged, sigma2, bounded)
    return State(effects, sigma2, following, elbo, state.niter + 1, status)


def _residual_bounds(problem: Problem, options: SusieOptions) -> tuple[jax.Array, jax.Array]:
    lower, upper = options.residual_variance_lowerbound, options.residual_variance_upperbound
    return (
        problem.y_variance * problem.least_noise if lower is None else jnp.asarray(lower),
        jnp.asarray(jnp.inf if upper is None else upper),
    )


def _update(
    problem: Problem,
    prior: Prior,
    options: SusieOptions,
    old: Effect,
    xtr: jax.Array,
    sigma2: jax.Array,
    exhausted: jax.Array,
) -> tuple[Effect, _Terms]:
    """Refit one effect. `exhausted` says that the previous one found nothing in this residual."""
    method = options.prior_method
    zero, zeros = jnp.zeros_like(sigma2), jnp.zeros_like(xtr)
    null = Effect(xtr, zero, zero, zeros, zeros), _Terms(zero, zero, zero)

    def fit() -> tuple[Effect, _Terms]:
        V = old.V
        if method == "optim":
            V = best_prior_variance(xtr, problem.d, prior.weights * problem.varies, V, sigma2)
        posterior = single_effect(xtr, problem.d, problem.varies, prior, V, sigma2)
        b, second = posterior.alpha * posterior.mu, posterior.alpha * posterior.mu2
        fitted = problem.gram.times(b)
        squares = (problem.d * second).sum()
        effect = Effect(xtr, V, second.sum() if method == "EM" else V, b, fitted)
        terms = _Terms(
            kl=((b * xtr).sum() - squares / 2) / sigma2 - posterior.lbf,
            spread=squares - (b * fitted).sum(),
            gain=jnp.abs(((b - old.b) * (xtr - old.xtr)).sum()) / (2 * sigma2),
        )
        if method in ("optim", "simple"):
            return select(posterior.lbf <= options.check_null_threshold, null, (effect, terms))
        return effect, terms

    if method not in ("optim", "simple"):
        return fit()
    skip = exhausted if method == "optim" else old.V == 0
    result: tuple[Effect, _Terms] = jax.lax.cond(skip, lambda: null, fit)
    return result
