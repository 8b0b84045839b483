"""The posterior of one effect among p variables."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Prior(NamedTuple):
    """Where an effect may lie. The weights and the null weight sum to 1."""

    weights: jax.Array  # (p,)
    null: jax.Array  # () the chance that it lies on no variable


class SingleEffect(NamedTuple):
    """One effect's posterior."""

    alpha: jax.Array  # (p,) probability that each variable is the effect
    null_alpha: jax.Array  # () probability that none is
    mu: jax.Array  # (p,) mean effect size, given that the variable is the effect
    mu2: jax.Array  # (p,) second moment, likewise
    lbf_variable: jax.Array  # (p,) log Bayes factors
    lbf: jax.Array  # () log Bayes factor of the whole effect


def single_effect(
    xtr: jax.Array, d: jax.Array, varies: jax.Array, prior: Prior, V: jax.Array, sigma2: jax.Array
) -> SingleEffect:
    """Fit one effect to a residual r, given X'r, diag(X'X) and both variances."""
    kept = 1 / (1 + V / sigma2 * d)  # the share of the prior variance that the data leave
    mu = V / sigma2 * kept * xtr
    exponent = mu * xtr / (2 * sigma2)
    mu2 = mu**2 + jnp.where(varies, V * kept, 0)
    # A Bayes factor is √kept · exp(exponent). The product needs no logarithm per variable.
    allowed = jnp.where(prior.weights > 0, exponent, 0)
    shift = allowed.max()
    mass = prior.weights * jnp.where(varies, jnp.sqrt(kept), 1) * jnp.exp(allowed - shift)
    null_mass = prior.null * jnp.exp(-shift)
    total = mass.sum() + null_mass
    return SingleEffect(
        alpha=mass / total,
        null_alpha=null_mass / total,
        mu=mu,
        mu2=mu2,
        lbf_variable=jnp.where(varies, jnp.log(kept) / 2 + exponent, 0),
        lbf=jnp.where(V > 0, jnp.log(total) + shift, 0),
    )
