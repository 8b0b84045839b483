"""The posterior of one effect among p variables."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.problem import Problem

# Caps the log Bayes factor of a variable of weight 0 over the best allowed one. It matters
# only to the derivative in that weight, which it keeps finite.
_MOST_EXCLUDED = 40


class Prior(NamedTuple):
    """Where an effect may lie. The weights and the null weight sum to 1."""

    weights: jax.Array  # (p,)
    null: jax.Array  # () the chance that it lies on no variable


class SingleEffect(NamedTuple):
    """One effect's posterior."""

    alpha: jax.Array  # (p,) probability that each variable is the effect
    null_alpha: jax.Array  # () probability that none is
    mu: jax.Array  # (p,) mean effect size, given that the variable is the effect
    variance: jax.Array  # (p,) its variance, likewise
    lbf_variable: jax.Array  # (p,) log Bayes factors
    lbf: jax.Array  # () log Bayes factor of the whole effect
    sigma2: jax.Array  # () posterior mean of the residual variance
    em_ratio: jax.Array  # () posterior mean of b²/σ², the EM update of the ratio


def single_effect(
    problem: Problem,
    prior: Prior,
    xtr: jax.Array,
    ratio: jax.Array,
    noise: jax.Array,
    freedom: jax.Array | None,
) -> SingleEffect:
    """Fit one effect to a residual r.

    Args:
        problem: Gives diag(X'X).
        prior: Where the effect may lie.
        xtr: X'r.
        ratio: The prior variance over σ².
        noise: σ², or its estimate without this effect if `freedom` is given.
        freedom: The degrees of freedom of that estimate, under the NIG prior.
    """
    varies = problem.varies
    kept = 1 / (1 + ratio * problem.d)  # the share of the prior variance that the data leave
    mu = ratio * kept * xtr
    exponent = mu * xtr / (2 * noise)
    harmonic = sigma2 = noise  # posterior means of σ², given each variable
    if freedom is not None:
        explained = 2 * exponent / freedom
        exponent = -freedom / 2 * jnp.log1p(-explained)
        harmonic = noise * (1 - explained)
        sigma2 = harmonic * freedom / (freedom - 2)
    # A Bayes factor is √kept · exp(exponent). The product needs no logarithm per variable.
    shift = jax.lax.stop_gradient(jnp.where(prior.weights > 0, exponent, 0).max())
    relative = jnp.exp(jnp.minimum(exponent - shift, _MOST_EXCLUDED))
    mass = prior.weights * jnp.where(varies, jnp.sqrt(kept), 1) * relative
    null_mass = prior.null * jnp.exp(-shift)
    evidence = mass.sum() + null_mass
    alpha, spread = mass * (1 / evidence), jnp.where(varies, ratio * kept, 0)
    return SingleEffect(
        alpha=alpha,
        null_alpha=null_mass / evidence,
        mu=mu,
        variance=spread * sigma2,
        lbf_variable=jnp.where(varies, jnp.log(kept) / 2 + exponent, 0),
        lbf=jnp.where(ratio > 0, jnp.log(evidence) + shift, 0),
        sigma2=noise if freedom is None else (alpha * sigma2).sum() / alpha.sum(),
        em_ratio=(alpha * (spread + mu**2 / harmonic)).sum(),
    )


def inclusion(alpha: jax.Array) -> jax.Array:
    """Return 1 − Π(1 − α) over effects, in a form that keeps small probabilities."""
    pip = jnp.zeros_like(alpha[0])
    for row in alpha:
        pip += (1 - pip) * row
    return pip


def total(rows: jax.Array) -> jax.Array:
    """Sum over effects. XLA fuses and vectorises this, but not a reduction along the first axis."""
    return sum(rows[1:], rows[0]) if len(rows) <= 32 else rows.sum(0)
