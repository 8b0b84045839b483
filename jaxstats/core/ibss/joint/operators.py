"""G for effects of shape (K, p): a matrix for each ancestry, or one for all traits."""

import functools

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.operators import Gram
from jaxstats.core.numerics import record


@record
class SeparateGrams:
    """Each column has its own G."""

    grams: tuple[Gram, ...]

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return each G times its row of b."""
        return jnp.stack([gram.times(row, sparse) for gram, row in zip(self.grams, b, strict=True)])

    def correlations(self, j: jax.Array, columns: jax.Array) -> jax.Array:
        """Return one variable's correlations with others, in each column."""
        return jnp.concatenate([gram.correlation(j[None], columns) for gram in self.grams])

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Return each pair's correlation where it is strongest."""
        each = (gram.correlation(rows, columns) for gram in self.grams)
        return functools.reduce(lambda a, b: jnp.where(jnp.abs(b) > jnp.abs(a), b, a), each)


@record
class SharedGram:
    """Each column's G is a multiple of one matrix."""

    gram: Gram
    multiples: jax.Array  # (K, 1)

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return each G times its row of b."""

        def together() -> jax.Array:
            return jax.vmap(self.gram.times)(b)

        def in_turn() -> jax.Array:
            return jnp.asarray(jax.lax.map(lambda row: self.gram.times(row, sparse=True), b))

        few = (b != 0).sum() < b.shape[1]  # then they read less than the whole matrix
        return self.multiples * (control.cond(few, in_turn, together) if sparse else together())

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Return the correlations between two lists of variables."""
        return self.gram.correlation(rows, columns)
