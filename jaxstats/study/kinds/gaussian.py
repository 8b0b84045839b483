"""Draw the sufficient statistics of Gaussian rows exactly, at a cost independent of n."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.core import linalg
from jaxstats.core.lasso.folds import Folds


class Moments(NamedTuple):
    """All that a linear model can learn from n rows."""

    mean: jax.Array  # (columns,)
    root: jax.Array  # (rank, columns): root'root is the centred cross-product


def draw_moments(key: jax.Array, n: int, factor: Array | jax.Array) -> Moments:
    """Draw the moments of n rows from N(0, factor'factor)."""
    rows = _rotated_rows(key, np.array([n]), len(factor))[0] @ jnp.asarray(factor, float)
    return Moments(rows[0] / n**0.5, rows[1:])


def split_into_folds(key: jax.Array, moments: Moments, n: int, count: int) -> Folds:
    """Deal the rows behind `moments` into folds, exactly.

    Whitened Gaussian rows are independent of their moments, so fresh folds
    can be whitened and then given these.
    """
    sizes = (n // count + (np.arange(count) < n % count))[:n]
    fresh = _rotated_rows(key, sizes, len(moments.root))
    ones = jnp.zeros_like(fresh[..., :1]).at[:, 0, 0].set(jnp.sqrt(sizes))
    basis, triangle = linalg.qr(jnp.dstack([ones, fresh]).reshape(ones.size, -1))
    white = (basis * jnp.sign(jnp.diag(triangle)))[:, 1:].reshape(fresh.shape)
    # Beyond this many samples the lasso does the same for any number, and so compiles once.
    ample = count * (len(moments.mean) + 3)
    return Folds(jnp.dstack([ones, white @ moments.root]), moments.mean, min(n, ample))


def draw_rows(key: jax.Array, moments: Moments, n: int) -> jax.Array:
    """Draw the n rows behind `moments`, exactly and in the same way."""
    fresh = jax.random.normal(key, (n, len(moments.root)))
    basis, triangle = linalg.qr(fresh - fresh.mean(0))
    rows: jax.Array = (basis * jnp.sign(jnp.diag(triangle))) @ moments.root + moments.mean
    return rows


def _rotated_rows(key: jax.Array, sizes: Array, columns: int) -> jax.Array:
    """For groups of standard normal rows, draw √size · mean above Bartlett's factor."""
    rank = min(sizes.max() - 1, columns)
    freedom = np.maximum(sizes[:, None] - 1 - np.arange(rank), 0)
    row, column = np.indices((rank + 1, columns))
    is_normal = column >= row  # the mean's row, and what lies right of the factor's diagonal
    place = np.where(
        is_normal, is_normal.cumsum().reshape(row.shape) - 1, is_normal.sum() + row - 1
    )
    exists = np.c_[np.ones(len(sizes), bool), freedom > 0][..., None] & (column >= row - 1)
    shape = np.maximum(freedom, 2) / 2 - 1 / 3
    rows: jax.Array = _fill_rows(key, int(is_normal.sum()), shape, freedom <= 1, exists, place)
    return rows


@functools.partial(jax.jit, static_argnums=1)  # traced once for all the conditions of a grid
def _fill_rows(
    key: jax.Array,
    normals: int,
    d: jax.Array,
    single: jax.Array,
    exists: jax.Array,
    place: jax.Array,
) -> jax.Array:
    normal_key, chi_key = jax.random.split(key)
    normal = jax.random.normal(normal_key, (len(d), normals))
    chi = jnp.sqrt(_chi_square(chi_key, d, single))
    return jnp.where(exists, jnp.hstack([normal, chi])[:, place], 0)


def _chi_square(key: jax.Array, d: jax.Array, single: jax.Array) -> jax.Array:
    """Marsaglia and Tsang's (2000) exact sampler, for a whole array at once.

    `d` is their freedom / 2 − 1/3, and `single` marks one degree of freedom.
    `jax.random.chisquare` loops over each entry, which is slow to compile and to run.
    """

    def attempt(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        tries, drawn = state
        edge = 1 - jnp.finfo(d.dtype).epsneg
        first, second = jax.random.uniform(
            jax.random.fold_in(key, tries), (2, *d.shape), minval=-edge, maxval=1
        )
        x = 2**0.5 * jax.lax.erf_inv(first)
        v = (1 + x / jnp.sqrt(9 * d)) ** 3
        accept = (v > 0) & ((1 + second) / 2 < jnp.exp(x**2 / 2 + d * (1 - v + jnp.log(v))))
        proposal = jnp.where(single, x**2, jnp.where(accept, 2 * d * v, -1))
        return tries + 1, jnp.where(drawn < 0, proposal, drawn)

    start = jnp.uint32(0), -jnp.ones_like(d)
    return jax.lax.while_loop(lambda state: (state[1] < 0).any(), attempt, start)[1]
