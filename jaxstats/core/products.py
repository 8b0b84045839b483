"""Matrix-vector products for sparse weights and for matrices of a narrower type, on any device."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxstats.core import control
from jaxstats.core.compiling import with_own_settings

# Up to this many rows, fused elementwise code beats a batch of tiny matrix products.
_TINY = 16
_GROUP = 8  # terms added in one pass, so that converting each costs no trip to memory
_BLOCKS = 8  # in which a narrower matrix is converted, so that each is the size of its bytes
_CPU_BLOCKS = 32
_DENSE_FROM = 0.6  # the share of rows beyond which one product is quicker


def combine_rows(weights: jax.Array, matrix: jax.Array, sparse: bool = False) -> jax.Array:
    """Return weights @ matrix. If `sparse`, a CPU reads only the rows of non-zero weight."""
    if not sparse:
        return _dense(weights, matrix)
    total: jax.Array = jax.lax.platform_dependent(weights, matrix, cpu=_sparse, default=_dense)
    return total


def dot_rows(matrix: jax.Array, vectors: jax.Array, power: int = 1) -> jax.Array:
    """Return matrix**power @ vectors.T, for one vector or several, without widening the matrix."""
    if power == 1 and matrix.dtype == vectors.dtype:
        return _product(matrix, vectors.T)

    def in_blocks(matrix: jax.Array, vectors: jax.Array) -> jax.Array:
        blocks = (matrix[rows].astype(vectors.dtype) for rows in _blocks(len(matrix)))
        return jnp.concatenate([block**power @ vectors.T for block in blocks])

    def on_cpu(matrix: jax.Array, vectors: jax.Array) -> jax.Array:
        dot = functools.partial(_dot_folded, power, matrix)
        return dot(vectors) if vectors.ndim == 1 else jnp.transpose(jax.lax.map(dot, vectors))

    found: jax.Array = jax.lax.platform_dependent(matrix, vectors, cpu=on_cpu, default=in_blocks)
    return found


def _dot_folded(power: int, matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """XLA vectorises a sum of slices but not a reduction, so each row is folded before its sum."""
    ones = jnp.ones(width := len(vector) // _GROUP, vector.dtype)
    starts = [k * width for k in range(_GROUP + 1)]
    parts = list(map(slice, starts, [*starts[1:], None]))

    def dot(row: jax.Array) -> jax.Array:
        terms = [row[part].astype(vector.dtype) ** power * vector[part] for part in parts]
        return _product(sum(terms[1:-1], terms[0]), ones) + terms[-1].sum()

    return jnp.asarray(jax.lax.map(dot, matrix, batch_size=-(-len(matrix) // _CPU_BLOCKS)))


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    """A CPU has full precision anyway, and is several times slower if it is asked for it."""
    if left.dtype == jnp.float64:
        return left @ right
    plain = functools.partial(jnp.matmul, precision="default")
    found: jax.Array = jax.lax.platform_dependent(left, right, cpu=plain, default=jnp.matmul)
    return found


def _blocks(rows: int) -> list[slice]:
    height = -(-rows // _BLOCKS)
    return [slice(top, top + height) for top in range(0, rows, height)]


def _dense(weights: jax.Array, matrix: jax.Array) -> jax.Array:
    if len(weights) <= _TINY:
        return (weights[:, None] * matrix).sum(0)
    if matrix.dtype == weights.dtype:
        return _product(weights, matrix)

    def in_blocks(weights: jax.Array, matrix: jax.Array) -> jax.Array:
        first, *rest = (weights[rows] @ matrix[rows] for rows in _blocks(len(matrix)))
        return sum(rest, first)

    def on_cpu(weights: jax.Array, matrix: jax.Array) -> jax.Array:
        every = jnp.arange(len(weights) + _GROUP, dtype=jnp.uint32)
        weights, matrix = jnp.asarray(weights), jnp.asarray(matrix)
        return _add_listed(weights, lambda j: matrix[j], matrix.shape[1], every, len(weights))

    found: jax.Array = jax.lax.platform_dependent(weights, matrix, cpu=on_cpu, default=in_blocks)
    return found


def add_rows(
    weights: jax.Array,
    row: Callable[[jax.Array], jax.Array],
    width: int,
    all_rows: Callable[[], jax.Array] | None = None,
) -> jax.Array:
    """Sum the rows of non-zero weight, or if those are most take `all_rows` at once."""

    def note(j: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        rows, count = found
        return jax.lax.dynamic_update_index_in_dim(rows, j, count, 0), count + (weights[j] != 0)

    # XLA makes one tight loop of this; `jnp.nonzero` takes several passes.
    empty = jnp.zeros(len(weights) + _GROUP, jnp.uint32), jnp.uint32(0)
    rows, count = control.fori_loop(jnp.uint32(0), jnp.uint32(len(weights)), note, empty)

    listed = functools.partial(_add_listed, weights, row, width, rows, count)
    if all_rows is None:
        return listed()
    return control.cond(count > _DENSE_FROM * len(weights), all_rows, listed)


def _add_listed(
    weights: jax.Array,
    row: Callable[[jax.Array], jax.Array],
    width: int,
    rows: jax.Array,
    count: jax.Array | int,
) -> jax.Array:
    """Sum the first `count` of some rows, a group at a time."""

    def add_group(group: jax.Array, total: jax.Array) -> jax.Array:
        for offset in range(_GROUP):
            place = jnp.uint32(group) * _GROUP + offset
            total += jnp.where(place < count, weights[rows[place]], 0) * row(rows[place])
        return total

    zeros = jnp.zeros(width, weights.dtype)
    return control.fori_loop(0 * count, (count + _GROUP - 1) // _GROUP, add_group, zeros)


@custom_vmap
def _sparse(weights: jax.Array, matrix: jax.Array) -> jax.Array:
    all_rows = functools.partial(_dense, weights, matrix) if matrix.dtype == weights.dtype else None
    return add_rows(weights, lambda j: matrix[j], matrix.shape[1], all_rows)


@_sparse.def_vmap
@with_own_settings
def _batched(_: int, batched: list[bool], *arguments: jax.Array) -> tuple[jax.Array, bool]:
    """A batch needs nearly every row, and one matrix product reads each only once."""
    return jax.vmap(_dense, [0 if flag else None for flag in batched])(*arguments), True
