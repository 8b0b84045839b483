"""Matrix-vector products shaped for XLA's CPU backend: sparse weights and integer matrices."""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxstats.core import control
from jaxstats.core.compiling import with_own_settings

# Up to this many rows, fused elementwise code beats a batch of tiny matrix products.
_TINY = 16
_GROUP = 8  # rows added in one pass over the total
_DENSE_FROM = 0.6  # the share of rows beyond which a plain product is quicker


def combine_rows(weights: jax.Array, matrix: jax.Array, sparse: bool = False) -> jax.Array:
    """Return weights @ matrix. If `sparse`, a CPU reads only the rows of non-zero weight."""
    if not sparse:
        return _dense(weights, matrix)
    total: jax.Array = jax.lax.platform_dependent(weights, matrix, cpu=_sparse, default=_dense)
    return total


def map_rows(function: Callable[[jax.Array], Any], matrix: jax.Array, dtype: Any) -> Any:
    """Apply a function of a block of rows. Integers are converted a few rows at a time."""
    if matrix.dtype == dtype:
        return function(matrix)
    return jax.lax.map(
        lambda row: jax.tree.map(lambda out: out[0], function(row[None].astype(dtype))),
        matrix,
        batch_size=_GROUP,
    )


def _dense(weights: jax.Array, matrix: jax.Array) -> jax.Array:
    if len(weights) <= _TINY:
        return (weights[:, None] * matrix).sum(0)
    return weights @ matrix


@custom_vmap
def _sparse(weights: jax.Array, matrix: jax.Array) -> jax.Array:
    def note(row: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        rows, count = found
        return jax.lax.dynamic_update_index_in_dim(rows, row, count, 0), count + (weights[row] != 0)

    # XLA makes one tight loop of this; `jnp.nonzero` takes several passes.
    empty = jnp.zeros(len(weights) + _GROUP, jnp.uint32), jnp.uint32(0)
    rows, count = control.fori_loop(jnp.uint32(0), jnp.uint32(len(weights)), note, empty)

    def add_group(group: jax.Array, total: jax.Array) -> jax.Array:
        for offset in range(_GROUP):
            place = group * _GROUP + offset
            total += jnp.where(place < count, weights[rows[place]], 0) * matrix[rows[place]]
        return total

    def in_groups() -> Any:
        zeros = jnp.zeros(matrix.shape[1], weights.dtype)
        return control.fori_loop(jnp.uint32(0), (count + _GROUP - 1) // _GROUP, add_group, zeros)

    if matrix.dtype != weights.dtype:  # a plain product would convert all of it first
        return cast(jax.Array, in_groups())
    most = count > _DENSE_FROM * len(weights)
    return cast(jax.Array, control.cond(most, lambda: _dense(weights, matrix), in_groups))


@_sparse.def_vmap
@with_own_settings
def _batched(_: int, batched: list[bool], *arguments: jax.Array) -> tuple[jax.Array, bool]:
    """A batch needs nearly every row, and one matrix product reads each only once."""
    return jax.vmap(_dense, [0 if flag else None for flag in batched])(*arguments), True
