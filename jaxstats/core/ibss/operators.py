"""How IBSS sees G = X'X: as a stored matrix, through X, or through its eigenvectors."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.implicit import Push, with_rule
from jaxstats.core.numerics import divide, record, root
from jaxstats.core.products import combine_rows, map_rows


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

    matrix: jax.Array  # (p, p)
    scale: jax.Array  # (p,)
    inverse_norm: jax.Array  # (p,) turns the matrix into correlations; 0 for constant columns

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return G·b."""
        return self.scale * combine_rows(self.scale * b, self.matrix, sparse)

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Return the correlations between two lists of variables."""
        block = self.matrix[rows[:, None], columns]
        return self.inverse_norm[rows, None] * block * self.inverse_norm[columns]

    def spectrum(self) -> Spectral:
        """Decompose G, with negative eigenvalues set to 0."""
        values, vectors = _eigh(self.scale[:, None] * self.matrix * self.scale)
        return Spectral(jnp.maximum(values, 0), vectors)


@record
class Design:
    """G = X'X, for X = (I − basis'·basis) · variables' · diag(scale). G is never formed."""

    variables: jax.Array  # (p, n), floats or small integers
    basis: jax.Array  # (k, n) orthonormal rows: the intercept and covariates
    scale: jax.Array  # (p,)

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return G·b."""
        return self.cross(self.residual(combine_rows(self.scale * b, self.variables, sparse)))

    def residual(self, values: jax.Array) -> jax.Array:
        """Project the basis out of a vector of samples, or out of each row of a matrix."""
        return values - (values @ self.basis.T) @ self.basis

    def cross(self, residual: jax.Array) -> jax.Array:
        """Return X'r for a residual."""
        products = map_rows(lambda rows: rows @ residual, self.variables, residual.dtype)
        return jnp.multiply(self.scale, products)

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
        values, vectors = _eigh(rows @ rows.T if p <= n else rows.T @ rows)
        values = jnp.where(values > n * jnp.finfo(values.dtype).eps * values[-1], values, 0)
        return Spectral(
            values,
            vectors if p <= n else rows @ (vectors * (values > 0) / root(values, values > 0)),
        )

    def _unit(self, indices: jax.Array) -> jax.Array:
        values = self.residual(self.variables[indices] * self.scale[indices, None])
        values -= values[:, :1]
        values -= values.mean(1, keepdims=True)
        squares = (values**2).sum(1, keepdims=True)
        return values * jnp.where(squares > 0, jax.lax.rsqrt(squares), 0)


Operator = Gram | Design


def _eigh(matrix: jax.Array) -> Any:
    """Decompose a Gram matrix. Its null space has a derivative, other repeated values NaN."""

    def rule(found: Any, _: Any, push: Push) -> Any:
        values, vectors = found
        change = push(lambda matrix: (matrix + matrix.T) / 2)
        rotated, gap = vectors.T @ change @ vectors, values - values[:, None]
        rounding = 1000 * jnp.finfo(values.dtype).eps * values[-1]
        free = jnp.eye(len(values), dtype=bool) | (values < rounding) & (values[:, None] < rounding)
        gap = jnp.where(free, 0, jnp.where(jnp.abs(gap) < rounding, jnp.nan, gap))
        return jnp.diag(rotated), vectors @ (rotated * divide(1, gap))

    return with_rule(rule, linalg.eigh(jax.lax.stop_gradient(matrix)), matrix)
