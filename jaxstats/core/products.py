"""Matrix-vector products for sparse weights and for matrices of a narrower type, on any device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from jaxstats.core import control
from jaxstats.core.compiling import with_own_settings
from jaxstats.core.numerics import divide

# Up to this many rows, fused elementwise code beats a batch of tiny matrix products.
_TINY = 16
_GROUP = 8  # rows added in one pass over the total
_BLOCKS = 8  # in which a narrower matrix is converted, so that each is the size of its bytes
_SUMMED_BLOCKS = 32
_DIGITS = 8  # which hold all 53 bits of the largest entry
_LONGEST = 2**17  # a sum of so many products of a digit and a byte fits in 32 bits
_DENSE_FROM, _DIGITS_FROM = 0.6, 0.3  # the share of rows beyond which one product is quicker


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
    if power == 1 and _suits_digits(matrix, vectors):
        return _in_digits(1, matrix, vectors)
    return _converting(matrix, vectors, power)


def row_squares(matrix: jax.Array, counted: jax.Array) -> jax.Array:
    """Sum each row's squares. Columns that are not `counted` hold 0."""
    if matrix.dtype != jnp.int8 or len(counted) >= _LONGEST:
        return dot_rows(matrix, counted, 2)
    squares = _each_row(lambda row: (row.astype(jnp.int32) ** 2).sum(dtype=jnp.int32), matrix)
    return squares.astype(counted.dtype)


def _each_row(summed: Callable[[jax.Array], jax.Array], matrix: jax.Array) -> jax.Array:
    """XLA may hold all the terms of a sum, in their wider type, so it gets a block at a time."""
    if matrix.dtype.itemsize > 1:
        return jax.vmap(summed)(matrix)
    return jnp.asarray(jax.lax.map(summed, matrix, batch_size=-(-len(matrix) // _SUMMED_BLOCKS)))


def _converting(matrix: jax.Array, vectors: jax.Array, power: int = 1) -> jax.Array:
    """A CPU converts as it sums, and an accelerator multiplies a few large blocks."""

    def in_one_pass(matrix: jax.Array, vectors: jax.Array) -> jax.Array:
        def dot(vector: jax.Array) -> jax.Array:
            return _each_row(lambda row: (row.astype(vector.dtype) ** power * vector).sum(), matrix)

        return dot(vectors) if vectors.ndim == 1 else jnp.transpose(jax.lax.map(dot, vectors))

    def in_blocks(matrix: jax.Array, vectors: jax.Array) -> jax.Array:
        blocks = (matrix[rows].astype(vectors.dtype) for rows in _blocks(len(matrix)))
        return jnp.concatenate([block**power @ vectors.T for block in blocks])

    found: jax.Array = jax.lax.platform_dependent(
        matrix, vectors, cpu=in_one_pass, default=in_blocks
    )
    return found


def _suits_digits(matrix: jax.Array, vectors: jax.Array) -> bool:
    return bool(matrix.dtype == jnp.int8 and vectors.dtype == jnp.float64)


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def _in_digits(axis: int, matrix: jax.Array, vectors: jax.Array) -> jax.Array:
    one = functools.partial(_sum_digits, axis, matrix)
    return one(vectors) if vectors.ndim == 1 else jax.vmap(one, out_axes=1)(vectors)


@_in_digits.defjvp
@with_own_settings
def _digits_derivative(axis: int, given: Any, changes: Any) -> tuple[jax.Array, jax.Array]:
    matrix, change = given[0], changes[1]
    slope = _converting(matrix, change) if axis else _combine_blocks(change, matrix)
    return _in_digits(axis, *given), slope


def _sum_digits(axis: int, matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Cut the vector into digits of seven bits, whose products in int8 are exact and quick."""
    bits = 7 * np.arange(_DIGITS)[:, None]
    unit = jnp.abs(vector).max() / 2.0 ** (7 * _DIGITS - 2) + 0 * vector.sum()  # NaN stays
    whole = jnp.rint(divide(vector, unit)).astype(jnp.int64) >> bits
    digits = jnp.where(bits == bits[-1], whole, whole & 127).astype(jnp.int8)
    cuts, pattern = [*range(_LONGEST, len(vector), _LONGEST)], "kn,pn->kp" if axis else "kp,pn->kn"
    terms = (
        2.0 ** int(shift) * row
        for parts in zip(jnp.split(digits, cuts, 1), jnp.split(matrix, cuts, axis), strict=True)
        for shift, row in zip(
            bits[:, 0], jnp.einsum(pattern, *parts, preferred_element_type=jnp.int32), strict=True
        )
    )
    return unit * sum(terms, next(terms))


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
    if _suits_digits(matrix, weights):
        return _in_digits(0, matrix, weights)
    return _combine_blocks(weights, matrix)


def _combine_blocks(weights: jax.Array, matrix: jax.Array) -> jax.Array:
    first, *rest = (weights[rows] @ matrix[rows] for rows in _blocks(len(matrix)))
    return sum(rest, first)


def add_rows(
    weights: jax.Array,
    row: Callable[[jax.Array], jax.Array],
    width: int,
    all_rows: tuple[float, Callable[[], jax.Array]] | None = None,
) -> jax.Array:
    """Sum the rows of non-zero weight, or beyond some share of them take `all_rows` at once."""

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
    return control.cond(count > all_rows[0] * len(weights), all_rows[1], in_groups)


@custom_vmap
def _sparse(weights: jax.Array, matrix: jax.Array) -> jax.Array:
    def all_rows() -> jax.Array:
        if in_digits or matrix.dtype == weights.dtype:
            return _dense(weights, matrix)
        return (weights[:, None] * matrix).sum(0)  # which converts as it sums

    in_digits = _suits_digits(matrix, weights)
    if matrix.dtype.itemsize == 1 and not in_digits:  # one product would widen them all at once
        return add_rows(weights, lambda j: matrix[j], matrix.shape[1])
    share = _DIGITS_FROM if in_digits else _DENSE_FROM
    return add_rows(weights, lambda j: matrix[j], matrix.shape[1], (share, all_rows))


@_sparse.def_vmap
@with_own_settings
def _batched(_: int, batched: list[bool], *arguments: jax.Array) -> tuple[jax.Array, bool]:
    """A batch needs nearly every row, and one matrix product reads each only once."""
    return jax.vmap(_dense, [0 if flag else None for flag in batched])(*arguments), True
