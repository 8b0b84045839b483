"""The ELBO and the variance estimates, from each effect's share of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.noise import Variances, nig_null_evidence, updated_variances
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.single_effect import Prior, SingleEffect
from jaxstats.core.numerics import divide


class Terms(NamedTuple):
    """An effect's share of the ELBO and of the variance estimates."""

    lbf: jax.Array
    kl: jax.Array  # divergence of its posterior from its prior
    spread: jax.Array  # what its uncertainty adds to the expected residual sum of squares
    second: jax.Array | None  # (p,) second moments, only for infinitesimal effects


def measure(
    problem: Problem,
    prior: Prior,
    options: SusieOptions,
    posterior: SingleEffect,
    xtr: jax.Array,
    ratio: jax.Array,
    noise: jax.Array,
    b: jax.Array,
    fitted: jax.Array,
    kept: jax.Array,
) -> Terms:
    """Return the terms of an effect with mean b and G·b = `fitted`; zeros unless it is `kept`."""
    second = kept * posterior.alpha * (posterior.mu**2 + posterior.variance)
    squares, lbf = (problem.d * second).sum(), kept * posterior.lbf
    kl = ((b * xtr).sum() - squares / 2) / noise - lbf
    return Terms(
        lbf=lbf,
        kl=_divergence(prior, posterior, ratio * posterior.sigma2) if options.nig else kl,
        spread=squares - (b * fitted).sum(),
        second=second if options.infinitesimal else None,
    )


def expected_squares(
    problem: Problem, b: jax.Array, residual: jax.Array, terms: Terms
) -> jax.Array:
    """Return the expected residual sum of squares, given the summed b and X'(y − Xb)."""
    return problem.yty - (b * (problem.xty + residual)).sum() + terms.spread.sum()


def assess(
    problem: Problem,
    options: SusieOptions,
    variances: Variances,
    log_determinant: jax.Array,
    erss: jax.Array,
    b: jax.Array,
    terms: Terms,
) -> tuple[Variances, jax.Array]:
    """Return the variances for the next sweep, and the ELBO of this one."""
    following = variances
    if options.estimate_residual_variance or options.nig:
        following = updated_variances(problem, options, erss, b, terms.second)
    if options.nig and len(b) == 1:
        return following, nig_null_evidence(problem, options) + terms.lbf[0]
    # Under NIG σ² is only reported, and so need not wait for the next sweep.
    sigma2 = (following if options.nig else variances).sigma2
    normaliser = problem.n / 2 * jnp.log(2 * jnp.pi * sigma2) + log_determinant
    return following, -normaliser - erss / (2 * sigma2) - terms.kl.sum()


def _divergence(prior: Prior, posterior: SingleEffect, V: jax.Array) -> jax.Array:
    """The divergence in closed form, for NIG, whose Bayes factor does not give it."""
    varies = posterior.variance > 0
    share = jnp.where(varies, divide(posterior.variance, V), 1)
    normal = (share + divide(posterior.mu**2, V) - 1 - jnp.log(share)) / 2
    # log(alpha / weight) is the variable's log Bayes factor less the effect's.
    return posterior.alpha @ (posterior.lbf_variable + normal) - posterior.lbf
