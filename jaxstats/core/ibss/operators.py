"""The two ways IBSS sees G = X'X: as a stored matrix, or through X without forming G."""

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import divide, record

# Up to this many variables, fused elementwise code beats a batch of tiny matrix products.
_TINY = 16


@record
class Gram:
    """G = diag(scale) · matrix · diag(scale), so that scaling copies nothing."""

    matrix: jax.Array  # (p, p)
    scale: jax.Array  # (p,)
    inverse_norm: jax.Array  # (p,) turns the matrix into correlations; 0 for constant columns

    def times(self, b: jax.Array) -> jax.Array:
        """Return G·b."""
        scaled = self.scale * b
        if len(b) <= _TINY:
            return self.scale * (self.matrix * scaled).sum(1)
        return self.scale * (scaled @ self.matrix)

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Return the correlations between two lists of variables."""
        block = self.matrix[rows[:, None], columns]
        return self.inverse_norm[rows, None] * block * self.inverse_norm[columns]


@record
class Design:
    """G = X'X for the working X, stored with a variable in each row."""

    variables: jax.Array  # (p, n)

    def times(self, b: jax.Array) -> jax.Array:
        """Return G·b."""
        return self.variables @ (b @ self.variables)

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Return Pearson's correlations between two lists of variables."""
        return self._unit(rows) @ self._unit(columns).T

    def _unit(self, indices: jax.Array) -> jax.Array:
        values = self.variables[indices]
        values -= values[:, :1]
        values -= values.mean(1, keepdims=True)
        return values * divide(1, jnp.linalg.norm(values, axis=1, keepdims=True))


Operator = Gram | Design
