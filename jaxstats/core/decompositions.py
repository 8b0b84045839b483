"""Decompositions whose derivatives stay finite at repeated values and at deficient rank.

Each rule calls its own function again, so derivatives of every order follow, and none
needs LAPACK in reverse mode.
"""

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.compiling import with_own_settings
from jaxstats.core.numerics import divide

Pair = tuple[jax.Array, jax.Array]
_One = tuple[jax.Array]


@jax.custom_jvp
def eigen(gram: jax.Array) -> Pair:
    """Return a Gram matrix's eigenvalues, decreasing, and its eigenvectors as rows."""
    squares, vectors = linalg.eigh(gram)
    return jnp.maximum(squares[::-1], 0), vectors.T[::-1]


@eigen.defjvp
@with_own_settings
def _eigen_jvp(primals: _One, tangents: _One) -> tuple[Pair, Pair]:
    squares, vectors = eigen(*primals)
    change = vectors @ tangents[0] @ vectors.T
    return _turned(squares, vectors, (change + change.T) / 2, 1000 * _eps(squares))


@jax.custom_jvp
def singular(rows: jax.Array) -> Pair:
    """Return `eigen(rows.T @ rows)` for the span of the rows, without squaring them."""
    _, values, vectors = linalg.svd(rows)
    return values**2, vectors


@singular.defjvp
@with_own_settings
def _singular_jvp(primals: _One, tangents: _One) -> tuple[Pair, Pair]:
    (rows,), (step,) = primals, tangents
    squares, vectors = singular(rows)
    scores, moved = rows @ vectors.T, step @ vectors.T
    half, least = scores.T @ moved, _eps(squares) ** 1.5
    (squares, _), (grown, turned) = _turned(squares, vectors, half + half.T, least)
    if rows.shape[1] > len(vectors):  # the span itself moves
        outside = scores.T @ (step - moved @ vectors)
        turned += divide(1, squares * (squares > least * squares[0]))[:, None] * outside
    return (squares, vectors), (grown, turned)


def _turned(
    squares: jax.Array, vectors: jax.Array, change: jax.Array, least: float
) -> tuple[Pair, Pair]:
    """Return a spectrum and its tangent, given the Gram matrix's tangent in its basis.

    Eigenvectors have no derivative at a tie, though the regression has. It is the limit of
    the derivatives nearby, so ties are split by a relative step too small to matter. Values
    under `least` of the largest are rounding error, and their vectors don't mix.
    """
    ladder = (1 + min(_eps(squares) ** 0.4, 1e-4)) ** jnp.arange(len(squares), dtype=squares.dtype)
    rungs = jax.lax.stop_gradient(squares) * ladder
    squares += (jax.lax.cummin(rungs) - rungs) / ladder
    real = squares > least * squares[0]
    gaps = (squares[:, None] - squares) * (real[:, None] | real)
    return (squares, vectors), (jnp.diagonal(change), (divide(1, gaps) * change) @ vectors)


def orthonormal(columns: jax.Array) -> jax.Array:
    """Return an orthonormal basis that spans the columns."""
    return _qr(columns)[0]


@jax.custom_jvp
def _qr(columns: jax.Array) -> Pair:
    basis, triangle = linalg.qr(columns)
    return basis, triangle


@_qr.defjvp
@with_own_settings
def _qr_jvp(primals: _One, tangents: _One) -> tuple[Pair, Pair]:
    basis, triangle = _qr(*primals)
    # A column that the earlier ones determine gets an arbitrary direction, which is held still.
    pivots = jnp.abs(jnp.diagonal(triangle))
    free = pivots > 100 * _eps(pivots) * pivots.max()
    regular = jnp.where(free[:, None] & free, triangle, jnp.eye(len(free), dtype=pivots.dtype))
    step = tangents[0] @ (invert_upper(regular) * free)
    within = basis.T @ step
    spin = jnp.tril(within, -1) - jnp.tril(within, -1).T
    return (basis, triangle), (step + basis @ (spin - within), (within - spin) @ triangle)


@jax.custom_jvp
def cholesky(matrix: jax.Array) -> jax.Array:
    """Return the lower Cholesky factor."""
    root: jax.Array = linalg.cholesky(matrix)
    return root


@cholesky.defjvp
@with_own_settings
def _cholesky_jvp(primals: _One, tangents: _One) -> Pair:
    root = cholesky(*primals)
    inverse = invert_upper(root.T)
    change = inverse.T @ tangents[0] @ inverse
    return root, root @ (jnp.tril(change) + jnp.tril(change, -1)) / 2


@jax.custom_jvp
def invert_upper(upper: jax.Array) -> jax.Array:
    """Invert an upper triangular matrix."""
    inverse: jax.Array = linalg.invert_upper(upper)
    return inverse


@invert_upper.defjvp
@with_own_settings
def _inverse_jvp(primals: _One, tangents: _One) -> Pair:
    inverse = invert_upper(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


def _eps(values: jax.Array) -> float:
    return float(jnp.finfo(values.dtype).eps)
