"""Give slow changes less weight in a fit whose targets wander.

Each of many short stretches has a random level of its own. Generalised least squares then
learns the slopes mostly from changes within stretches, where the signal disturbs least.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import divide, root_or_zero
from jaxstats.core.siblings.survey import stretches

_STRETCHES = 40
_LEAST_STEADINESS = 0.25
_MEAN_ROOT = 0.822  # of |z|, for a standard normal z
_CHANCE = 1.5  # the ratio of variances between and within stretches that white noise may reach


def steadiness(residual: jax.Array, trusted: jax.Array, training: jax.Array) -> jax.Array:
    """Return for each series the share of a stretch's level to keep: 1 if its residual is white."""
    members, counted = stretches(training, _STRETCHES), trusted * training[:, None]
    residual = residual * counted
    squares = divide((members @ residual) ** 2, members @ counted)
    within = divide(
        ((residual**2).sum(0) - squares.sum(0)), jnp.maximum(counted.sum(0) - _STRETCHES, 0)
    )
    # A low power, because one transit does not make a series wander.
    between = (root_or_zero(root_or_zero(squares)).mean(0) / _MEAN_ROOT) ** 4
    ratio = jnp.where(within > 0, divide(_CHANCE * within, between), 1)
    return jnp.sqrt(jnp.clip(ratio, _LEAST_STEADINESS**2, 1))


def whitener(
    weights: jax.Array, steadiness: jax.Array | None, slow: jax.Array
) -> Callable[[jax.Array], jax.Array]:
    """Return the map of rows under which least squares is the best fit to those targets."""
    root = root_or_zero(weights)[:, None]
    if steadiness is None:
        return lambda values: values * root
    members = stretches(weights, _STRETCHES)
    removed = slow * (1 - divide(steadiness.sum(), (steadiness > 0).sum().astype(root.dtype)))
    averages = divide(members * weights, (members @ weights)[:, None])
    return lambda values: (values - members.T @ (removed * (averages @ values))) * root
