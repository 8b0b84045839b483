"""The operators for G = X'X: a stored matrix, X itself, or its eigenvectors."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core.decompositions import eigen
from jaxstats.core.ibss.matrices import Symmetric, as_symmetric
from jaxstats.core.numerics import record, root
from jaxstats.core.products import combine_rows, dot_rows


@record
class Spectral:
    """G = vectors · diag(values) · vectors'."""

    values: jax.Array  # (rank,)
    vectors: jax.Array  # (p, rank)

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return G·b."""
        return self.vectors @ (self.values * combine_rows(b, self.vectors, sparse))


@record
class Gram:
    """G = diag(scale) · matrix · diag(scale), so that scaling copies nothing."""

    matrix: Any  # (p, p), or a `Symmetric`
    scale: jax.Array  # (p,)
    inverse_norm: jax.Array  # (p,) turns the matrix into correlations; 0 for constant columns

    @property
    def entries(self) -> Symmetric:
        """The matrix, however it is held."""
        return as_symmetric(self.matrix)

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return G·b."""
        return self.scale * self.entries.combine(self.scale * b, sparse)

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Return the correlations between two lists of variables."""
        block = self.entries.block(rows, columns)
        return self.inverse_norm[rows, None] * block * self.inverse_norm[columns]

    def spectrum(self) -> Spectral:
        """Decompose G, with negative eigenvalues set to 0."""
        values, vectors = eigen(self.scale[:, None] * self.entries.whole() * self.scale)
        return Spectral(values, vectors.T)


@record
class Design:
    """G = X'X, for X = (I − basis'·basis) · variables' · diag(scale). G is never formed."""

    variables: jax.Array  # (p, n), floats or small integers
    basis: jax.Array  # (k, n) orthonormal rows: the intercept and covariates
    scale: jax.Array  # (p,)
    counted: jax.Array  # (n,) 1 for a sample, and 0 for padding, where all else is 0 too

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return G·b."""
        return self.cross(self.residual(combine_rows(self.scale * b, self.variables, sparse)))

    def residual(self, values: jax.Array) -> jax.Array:
        """Project the basis out of a vector of samples, or out of each row of a matrix."""
        return values - (values @ self.basis.T) @ self.basis

    def cross(self, residual: jax.Array) -> jax.Array:
        """Return X'r for a residual."""
        return self.scale * dot_rows(self.variables, residual)

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Return Pearson's correlations between two lists of variables."""
        return self._unit(rows) @ self._unit(columns).T

    def matrix(self) -> jax.Array:
        """Return X', shape (p, n)."""
        return self.scale[:, None] * self.residual(self.variables.astype(self.scale.dtype))

    def spectrum(self) -> Spectral:
        """Decompose G through the smaller of X'X and XX'."""
        rows = self.matrix()
        p, n = rows.shape
        values, vectors = eigen(rows @ rows.T if p <= n else rows.T @ rows)
        values = jnp.where(values > n * jnp.finfo(values.dtype).eps * values[0], values, 0)
        return Spectral(
            values,
            vectors.T if p <= n else rows @ (vectors.T * (values > 0) / root(values, values > 0)),
        )

    def _unit(self, indices: jax.Array) -> jax.Array:
        values = self.residual(self.variables[indices] * self.scale[indices, None])
        values = self.counted * (values - values[:, :1])
        values -= self.counted * values.sum(1, keepdims=True) / self.counted.sum()
        squares = (values**2).sum(1, keepdims=True)
        return values * jnp.where(squares > 0, jax.lax.rsqrt(squares), 0)
