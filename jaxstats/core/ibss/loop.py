"""Iterative Bayesian stepwise selection: coordinate ascent on the ELBO, one effect at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.noise import (
    Variances,
    nig_null_evidence,
    nig_prior,
    updated_variances,
    whiten,
)
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.single_effect import Prior, inclusion, total
from jaxstats.core.ibss.update import Effect, Terms, update_effect
from jaxstats.core.numerics import divide, select
from jaxstats.core.status import Status, first_status


class State(NamedTuple):
    """The loop's state after a sweep."""

    effects: Effect  # stacked, L first
    used: Variances  # in that sweep
    variances: Variances  # for the next
    elbo: jax.Array
    niter: jax.Array
    status: jax.Array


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
    )


def ibss(problem: Problem, prior: Prior, options: SusieOptions, state: State) -> State:
    """Sweep until the fit converges, fails, or reaches `max_iter`."""
    return jax.lax.while_loop(
        lambda state: (state.status == Status.NOT_CONVERGED) & (state.niter < options.max_iter),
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

    def update(running: _Running, effect: Effect) -> tuple[_Running, tuple[Effect, Terms]]:
        xtr, others, noise = running.residual + effect.fitted, running.b - effect.b, sigma2
        if options.nig:
            alpha0, beta0 = nig_prior(problem, options)
            noise = (beta0 + white.yty - others @ (white.xty + xtr)) / (n + alpha0)
        absent = effect.ratio == 0
        exhausted = running.exhausted & absent
        new, terms = update_effect(white, prior, options, effect, xtr, noise, exhausted)
        return _Running(xtr - new.fitted, others + new.b, absent & (new.V == 0)), (new, terms)

    first = _Running(white.xty - total(old.fitted), total(old.b), jnp.array(False))
    swept: tuple[Effect, Terms]
    last, swept = jax.lax.scan(update, first, old, unroll=len(old.V) <= 2)
    effects, terms = swept
    erss = white.yty - (last.b * (white.xty + last.residual)).sum() + terms.spread.sum()
    following = state.variances
    if options.estimate_residual_variance or options.nig:
        following = updated_variances(problem, options, erss, effects.b, terms.second)
    if options.nig:  # where σ² is only reported, and so need not wait for the next sweep
        sigma2 = following.sigma2
    normaliser = n / 2 * jnp.log(2 * jnp.pi * sigma2) + log_determinant
    elbo = -normaliser - erss / (2 * sigma2) - terms.kl.sum()
    if options.nig and len(old.V) == 1:
        elbo = nig_null_evidence(problem, options) + terms.lbf[0]

    eps = jnp.finfo(elbo.dtype).eps
    if effects.alpha is None or old.alpha is None:
        # Where rounding swamps the difference of two ELBOs, as in float32, estimate it instead.
        rounding = eps * (jnp.abs(normaliser) + problem.yty / sigma2 + terms.lbf.sum())
        estimate = terms.gain.sum() + n / 4 * (sigma2 / state.used.sigma2 - 1) ** 2
        change = jnp.abs(jnp.where(10 * rounding < options.tol, elbo - state.elbo, estimate))
    else:
        moved = inclusion(effects.alpha) - inclusion(old.alpha)
        change = jnp.maximum(jnp.abs(moved).max(), jnp.abs(effects.alpha - old.alpha).max())
    converged = (change < options.tol) & (state.niter > 0)
    status = first_status(
        (_diverged(white, effects, erss), Status.DIVERGED),
        (~jnp.isfinite(elbo), Status.NONFINITE),
        (~converged, Status.NOT_CONVERGED),
    )
    following = select(converged & (not options.nig), state.variances, following)
    return State(effects, state.variances, following, elbo, state.niter + 1, status)


def _diverged(problem: Problem, effects: Effect, erss: jax.Array) -> jax.Array:
    if problem.n_known:  # no data can leave a negative sum of squares
        return erss < -1e-5 * problem.yty
    strongest = jnp.maximum(divide(problem.xty**2, problem.d).max(), 1)
    return (effects.b**2 * problem.d).max() > 100 * strongest
