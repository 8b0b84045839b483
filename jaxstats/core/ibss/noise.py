"""The models of what the sparse effects leave: Gaussian, NIG, and infinitesimal effects."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.operators import Spectral
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.problem import Problem


class Variances(NamedTuple):
    """y has covariance σ²I + τ²XX' about the sparse effects."""

    sigma2: jax.Array
    tau2: jax.Array | None  # None without infinitesimal effects


def whiten(problem: Problem, variances: Variances) -> tuple[Problem, jax.Array]:
    """Return the same problem with noise σ²I, and half the log determinant taken out."""
    sigma2, tau2 = variances
    if tau2 is None:
        return problem, jnp.zeros_like(sigma2)
    assert problem.spectrum is not None
    values, vectors = problem.spectrum.values, problem.spectrum.vectors
    weight = 1 / (1 + tau2 / sigma2 * values)
    rotated = problem.xty @ vectors
    white = dataclasses.replace(
        problem,
        gram=Spectral(values * weight, vectors),
        xty=problem.varies * (vectors @ (weight * rotated)),
        d=problem.varies * (vectors**2 @ (values * weight)),
        yty=problem.yty - tau2 / sigma2 * weight @ rotated**2,
    )
    return white, -jnp.log(weight).sum() / 2


def updated_variances(
    problem: Problem, options: SusieOptions, erss: jax.Array, b: jax.Array, second: jax.Array | None
) -> Variances:
    """Estimate the variances, given the effects' means b and, for τ², their second moments."""
    tau2 = None
    if options.nig:
        alpha0, beta0 = nig_prior(problem, options)
        sigma2 = (beta0 + erss) / (problem.n + alpha0 - 2)
    elif options.infinitesimal:
        assert second is not None
        sigma2, tau2 = _match_moments(problem, b, second.sum(0))
    else:
        sigma2 = erss / problem.n
    return Variances(jnp.clip(sigma2, *noise_bounds(problem, options)), tau2)


def noise_bounds(problem: Problem, options: SusieOptions) -> tuple[jax.Array, jax.Array]:
    """Return the least and greatest σ² allowed."""
    lower, upper = options.residual_variance_lowerbound, options.residual_variance_upperbound
    lower = problem.y_variance * problem.least_noise if lower is None else lower
    dtype = problem.yty.dtype
    return jnp.asarray(lower, dtype), jnp.asarray(jnp.inf if upper is None else upper, dtype)


def effect_noise(
    problem: Problem, options: SusieOptions, sigma2: jax.Array, others: jax.Array, xtr: jax.Array
) -> jax.Array:
    """Return the σ² that an effect is fitted with: under NIG, what the `others` leave."""
    if not options.nig:
        return sigma2
    alpha0, beta0 = nig_prior(problem, options)
    return (beta0 + problem.yty - others @ (problem.xty + xtr)) / (problem.n + alpha0)


def _match_moments(
    problem: Problem, b: jax.Array, second: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Match the expected squared norms of the residual r and of X'r."""
    assert problem.spectrum is not None
    values, vectors = problem.spectrum.values, problem.spectrum.vectors
    each, xty = b @ vectors, problem.xty @ vectors
    total = each.sum(0)
    moment = total**2 - (each**2).sum(0) + second @ vectors**2
    # In units of n, which keeps the fourth powers within float32.
    n, values, xty = problem.n, values / problem.n, xty / problem.n
    plain = problem.yty / n - 2 * total @ xty + values @ moment
    crossed = xty @ xty - 2 * (values * total) @ xty + values**2 @ moment
    trace, trace2 = values.sum(), values @ values
    tau2 = (crossed - plain * trace / n) / (trace2 - trace**2 / n)
    sigma2 = plain - trace * tau2
    valid = (tau2 > 0) & (sigma2 > 0)
    return jnp.where(valid, sigma2, plain), jnp.where(valid, tau2, 0)


def nig_prior(problem: Problem, options: SusieOptions) -> tuple[jax.Array, jax.Array]:
    """Return a₀ and b₀ of the inverse-gamma(a₀/2, b₀/2) prior on σ²."""
    weight = problem.n**-0.5
    # The usual b₀ presumes var(y) near 1. On a much smaller scale it would swamp the data.
    guess = jnp.clip(1, problem.y_variance / 10, problem.y_variance * 10)
    alpha0 = weight if options.alpha0 is None else options.alpha0
    beta0 = weight * guess if options.beta0 is None else options.beta0
    return jnp.asarray(alpha0, weight.dtype), jnp.asarray(beta0, weight.dtype)


def nig_freedom(problem: Problem, options: SusieOptions) -> jax.Array | None:
    """Return the posterior degrees of freedom of σ², or None where it is treated as known."""
    return problem.n + nig_prior(problem, options)[0] if options.nig else None


def nig_null_evidence(problem: Problem, options: SusieOptions) -> jax.Array:
    """Return the log marginal likelihood of y without effects."""
    alpha0, beta0 = nig_prior(problem, options)
    half = (problem.n + alpha0) / 2
    gammas = jax.lax.lgamma(half) - jax.lax.lgamma(alpha0 / 2) - problem.n / 2 * jnp.log(jnp.pi)
    return gammas + alpha0 / 2 * jnp.log(beta0) - half * jnp.log(beta0 + problem.yty)
