"""Principal components, exact or only the leading ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import decompositions, linalg
from jaxstats.core.numerics import divide

_POWER_STEPS = 2


class Spectrum(NamedTuple):
    """Of a matrix of rows."""

    squares: jax.Array  # (rank,) squared singular values, decreasing
    vectors: jax.Array  # (rank, columns)


def probes(rows: int, count: int, dtype: jnp.dtype) -> jax.Array:
    """Return fixed pseudo-random mixtures of rows, shape (count, rows).

    Starting from rows makes a search independent of the order of the columns.
    """
    bits = jnp.arange(1, count + 1, dtype=jnp.uint32)[:, None]
    bits += count * jnp.arange(rows, dtype=jnp.uint32)
    for multiplier in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * jnp.uint32(multiplier)
    return bits.astype(dtype) / 2.0**31 - 1


def of_gram(gram: jax.Array, start: jax.Array | None = None) -> Spectrum:
    """Decompose a Gram matrix: wholly, or by subspace iteration from the rows of `start`."""
    if start is None:
        return Spectrum(*decompositions.eigen(gram))
    basis = start
    for _ in range(_POWER_STEPS):
        basis = decompositions.orthonormal((basis @ gram).T).T
    squares, rotation = of_gram(basis @ gram @ basis.T)
    return Spectrum(squares, rotation @ basis)


def from_row_side(left: Spectrum, products: jax.Array) -> Spectrum:
    """Turn the spectrum of XX', whose vectors times X are `products`, into that of X."""
    real = resolved(left.squares)
    lengths = jnp.sqrt(jnp.where(real, left.squares, 1))
    return Spectrum(left.squares * real, products * (real / lengths)[:, None])


def of_rows(rows: jax.Array, rank: int | None = None, precise: bool = False) -> Spectrum:
    """Decompose a matrix. Squaring it is faster, but loses too much in single precision."""
    if rank is not None:
        basis = probes(len(rows), rank, rows.dtype)
        for _ in range(_POWER_STEPS):
            basis = decompositions.orthonormal(rows @ (basis @ rows).T).T
        return of_rows(basis @ rows)
    if precise or rows.dtype != jnp.float64:
        return Spectrum(*decompositions.singular(rows))
    if rows.shape[1] <= len(rows):
        return of_gram(linalg.cross_product(rows, rows))
    left = of_gram(rows @ rows.T)
    return from_row_side(left, left.vectors @ rows)


def resolved(squares: jax.Array, precise: bool = False) -> jax.Array:
    """Mark the components that stand clear of rounding error."""
    eps = float(jnp.finfo(squares.dtype).eps)
    least = eps**1.5 if precise or squares.dtype != jnp.float64 else 1000 * eps
    return divide(squares, squares[..., :1]) > least
