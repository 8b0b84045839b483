"""Matrix-vector products for sparse weights and for matrices of a narrower type, on any device."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxstats.core import control
from jaxstats.core.compiling import with_own_settings

# Up to this many rows, fused elementwise code beats a batch of tiny matrix products.
_TINY = 16
_GROUP = 8  # rows added in one pass over the total
_BLOCKS = 8  # in which a narrower matrix is converted, so that each is the size of its bytes
_DENSE_FROM = 0.6  # the share of rows beyond which a plain product is quicker


def combine_rows(weights: jax.Array, matrix: jax.Array, sparse: bool = False) -> jax.Array:
    """Return weights @ matrix. If `sparse`, a CPU reads only the rows of non-zero weight."""
    if not sparse:
        return _dense(weights, matrix)
    total: jax.Array = jax.lax.platform_dependent(weights, matrix, cpu=_sparse, default=_dense)
    return total


def map_rows(function: Callable[[jax.Array], Any], matrix: jax.Array, dtype: Any) -> Any:
    """Apply a function of a block of rows, which is converted to `dtype` only for that.

    A CPU wants blocks that stay in its cache, and an accelerator a few large ones.
    """
    if matrix.dtype == dtype:
        return function(matrix)

    def in_groups(matrix: jax.Array) -> Any:
        return jax.lax.map(
            lambda row: jax.tree.map(lambda out: out[0], function(row[None].astype(dtype))),
            matrix,
            batch_size=_GROUP,
        )

    def in_blocks(matrix: jax.Array) -> Any:
        parts = (function(matrix[rows].astype(dtype)) for rows in _blocks(len(matrix)))
        return jax.tree.map(lambda *each: jnp.concatenate(each), *parts)

    return jax.lax.platform_dependent(matrix, cpu=in_groups, default=in_blocks)


def _blocks(rows: int) -> list[slice]:
    height = -(-rows // _BLOCKS)
    return [slice(top, top + height) for top in range(0, rows, height)]


def _dense(weights: jax.Array, matrix: jax.Array) -> jax.Array:
    if len(weights) <= _TINY:
        return (weights[:, None] * matrix).sum(0)
    if matrix.dtype == weights.dtype:
        return weights @ matrix
    first, *rest = (weights[rows] @ matrix[rows] for rows in _blocks(len(matrix)))
    return sum(rest, first)


def add_rows(
    weights: jax.Array,
    row: Callable[[jax.Array], jax.Array],
    width: int,
    all_rows: Callable[[], jax.Array] | None = None,
) -> jax.Array:
    """Sum the rows of non-zero weight, or call `all_rows` if most have one."""

    def note(j: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        rows, count = found
        return jax.lax.dynamic_update_index_in_dim(rows, j, count, 0), count + (weights[j] != 0)

    # XLA makes one tight loop of this; `jnp.nonzero` takes several passes.
    empty = jnp.zeros(len(weights) + _GROUP, jnp.uint32), jnp.uint32(0)
    rows, count = control.fori_loop(jnp.uint32(0), jnp.uint32(len(weights)), note, empty)

    def add_group(group: jax.Array, total: jax.Array) -> jax.Array:
        for offset in range(_GROUP):
            place = group * _GROUP + offset
            total += jnp.where(place < count, weights[rows[place]], 0) * row(rows[place])
        return total

    def in_groups() -> jax.Array:
        zeros = jnp.zeros(width, weights.dtype)
        return control.fori_loop(jnp.uint32(0), (count + _GROUP - 1) // _GROUP, add_group, zeros)

    if all_rows is None:
        return in_groups()
    return control.cond(count > _DENSE_FROM * len(weights), all_rows, in_groups)


@custom_vmap
def _sparse(weights: jax.Array, matrix: jax.Array) -> jax.Array:
    width = matrix.shape[1]

    def convert_and_add(total: jax.Array, block: Any) -> tuple[jax.Array, None]:
        return total + block[0] @ block[1].astype(total.dtype), None

    def all_rows() -> jax.Array:
        if matrix.dtype == weights.dtype:
            return _dense(weights, matrix)
        height = math.gcd(_GROUP, len(weights))
        blocks = weights.reshape(-1, height), matrix.reshape(-1, height, width)
        return control.scan(convert_and_add, jnp.zeros(width, weights.dtype), blocks)[0]

    return add_rows(weights, lambda j: matrix[j], width, all_rows)


@_sparse.def_vmap
@with_own_settings
def _batched(_: int, batched: list[bool], *arguments: jax.Array) -> tuple[jax.Array, bool]:
    """A batch needs nearly every row, and one matrix product reads each only once."""
    return jax.vmap(_dense, [0 if flag else None for flag in batched])(*arguments), True
