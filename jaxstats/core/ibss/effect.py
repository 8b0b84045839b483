"""The update of one effect, given the others. The loop and its adjoint both call it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.protocols import Conditional, Evidence, Model, Places, Posterior

# Caps the log Bayes factor of a variable of weight 0 over the best allowed one. It matters
# only to the derivative in that weight, which it keeps finite.
_MOST_EXCLUDED = 40


class Update(NamedTuple):
    """A refitted effect. All is zero unless it is `kept`."""

    kept: jax.Array
    used: jax.Array  # the V that it was fitted with
    V: jax.Array  # for the next sweep
    alpha: jax.Array
    b: jax.Array  # its posterior mean
    share: Any


def update_effect(
    model: Model,
    evidence: Evidence,
    V: jax.Array,
    rounded: Callable[[jax.Array], jax.Array] = lambda b: b,
) -> Update:
    """Fit an effect with the V that its prior chose. Its mean may be `rounded` to save work."""
    likelihood, prior, places = model
    posterior = normalise(prior.conditional(evidence, V), places, V)
    b = rounded(posterior.alpha * posterior.given.mean)
    following = prior.after(evidence, places, V, posterior)
    found = V, following, posterior.alpha, b, likelihood.share(evidence, V, posterior, b)
    kept = prior.keeps(V, posterior.lbf)
    return Update(kept, *jax.tree.map(lambda values: kept * values, found))


def normalise(given: Conditional, places: Places, V: jax.Array) -> Posterior:
    """Turn Bayes factors into the probability that each variable is the effect."""
    given = given._replace(
        factor=jnp.where(places.varies, given.factor, 1),
        exponent=jnp.where(places.varies, given.exponent, 0),
        variance=jnp.where(places.varies, given.variance, 0),
        square=jnp.where(places.varies, given.square, 0),
    )
    shift = jax.lax.stop_gradient(jnp.where(places.weights > 0, given.exponent, 0).max())
    relative = jnp.exp(jnp.minimum(given.exponent - shift, _MOST_EXCLUDED))
    mass, null_mass = places.weights * given.factor * relative, places.null * jnp.exp(-shift)
    whole = mass.sum() + null_mass
    lbf = jnp.where(is_null(V), 0, jnp.log(whole) + shift)
    return Posterior(mass * (1 / whole), null_mass / whole, lbf, given)


def log_bayes_factors(given: Conditional) -> jax.Array:
    """Return each variable's."""
    return jnp.log(given.factor) + given.exponent


def is_null(V: jax.Array) -> jax.Array:
    """Say whether an effect is out of the model."""
    return (V == 0).all()


def inclusion(alpha: jax.Array) -> jax.Array:
    """Return 1 − Π(1 − α) over effects, in a form that keeps small probabilities."""
    pip = jnp.zeros_like(alpha[0])
    for row in alpha:
        pip += (1 - pip) * row
    return pip


def total(rows: jax.Array) -> jax.Array:
    """Sum over effects. XLA fuses and vectorises this, but not a reduction along the first axis."""
    return sum(rows[1:], rows[0]) if len(rows) <= 32 else rows.sum(0)


def of_others(rows: jax.Array) -> jax.Array:
    """Return, for each effect, the sum over all the others."""
    return total(rows) - rows
