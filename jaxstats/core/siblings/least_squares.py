"""Least squares on a few columns that all series share."""

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.numerics import divide


def fit_each(
    design: jax.Array, values: jax.Array, weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Fit each series with weights of its own.

    Returns the slopes, shape (columns, series), and the inverses of the weighted
    cross-products, shape (columns, columns, series).
    """
    inverse = linalg.invert_small((design.T * design.T[:, None]) @ weights)
    return (inverse * (design.T @ (weights * values))).sum(1), inverse


def beyond(values: jax.Array, basis: jax.Array) -> jax.Array:
    """Return what least squares on the columns of `basis` leaves of `values`."""
    return values - basis @ (linalg.invert_small(basis.T @ basis) @ (basis.T @ values))


def autocorrelation(values: jax.Array) -> jax.Array:
    """Return that of each centred column, at a lag of one row."""
    return divide((values[1:] * values[:-1]).sum(0), (values**2).sum(0))


def serial_inflation(first: jax.Array, second: jax.Array) -> jax.Array:
    """Return how much a slope's variance grows when regressor and residual both persist."""
    both = jnp.clip(first * second, 0, 0.99)
    return (1 + both) / (1 - both)
