"""A symmetric matrix of variables, in the three ways that it can be held.

Each gives its `diagonal`, one `row`, a `block` between two lists of variables, the `whole`, and
`combine(weights, sparse)` for weights @ matrix. Padding is finite, with a diagonal of 0.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide, floats, record, require_shape, root_or_zero
from jaxstats.core.products import add_rows, combine_rows, dot_rows

_KEPT = 128


@record
class Stored:
    """Every entry is in memory."""

    values: jax.Array

    def diagonal(self) -> jax.Array:
        return jnp.diag(self.values)

    def combine(self, weights: jax.Array, sparse: bool) -> jax.Array:
        return combine_rows(weights, self.values, sparse)

    def row(self, j: jax.Array) -> jax.Array:
        return self.values[j]

    def at(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return self.values[rows, columns]

    def block(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return self.at(rows[:, None], columns)

    def whole(self) -> jax.Array:
        return self.values


@record
class Borrowed:
    """The rows lie end to end in a caller's memory, and are read there without a copy.

    Two aligned views of a fixed length cover nearly all of them, so that one program serves
    matrices of many sizes. A row that is read runs on into the next, where the padding is.
    """

    views: tuple[jax.Array, jax.Array]
    starts: jax.Array  # (2,) the place in the matrix of each one's first entry
    edges: jax.Array  # (3, padded p) rows 0, p − 2 and p − 1, of which the views may lack a part
    diagonal_entries: jax.Array  # (padded p,)
    p: jax.Array

    def diagonal(self) -> jax.Array:
        return self.diagonal_entries

    def combine(self, weights: jax.Array, sparse: bool) -> jax.Array:
        source = self._source(jnp.arange(size := len(weights)))
        total = combine_rows(weights[jnp.stack([0 * self.p, self.p - 2, self.p - 1])], self.edges)
        for view in 0, 1:
            own = jnp.where(source == view, weights, 0)
            total += add_rows(own, functools.partial(self._read, view), size)
        return total

    def row(self, j: jax.Array) -> jax.Array:
        edge = self.edges[self._edge(j)]
        return jax.lax.select_n(self._source(j), self._read(0, j), self._read(1, j), edge)

    def at(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        rows, columns = jnp.broadcast_arrays(rows, columns)
        places = rows * self.p + columns
        seen = (
            view.at[places - self.starts[k]].get(mode="clip") for k, view in enumerate(self.views)
        )
        edge = self.edges[self._edge(rows), columns]
        return jax.lax.select_n(self._source(rows), *seen, edge)

    def block(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return self.at(rows[:, None], columns)

    def whole(self) -> jax.Array:
        every = jnp.arange(self.edges.shape[1])
        return self.block(every, every)

    def _edge(self, rows: jax.Array) -> jax.Array:
        return jnp.clip(rows - self.p + 3, 0, 2)

    def _source(self, rows: jax.Array) -> jax.Array:
        """Return 0 or 1 for a view, and 2 for the edges."""
        beyond = rows * self.p + self.edges.shape[1] > self.starts[0] + len(self.views[0])
        return jnp.where((rows == 0) | (rows >= self.p - 2), 2, beyond).astype(jnp.int32)

    def _read(self, view: int, j: jax.Array) -> jax.Array:
        start = j * self.p - self.starts[view]
        return jax.lax.dynamic_slice_in_dim(
            self.views[view], start, self.edges.shape[1], allow_negative_indices=False
        )


@record
class Factored:
    """The correlations of the rows of `variables`, each computed when it is read."""

    variables: jax.Array  # (p, n) small integers, or floats that lie near 0. Padding is 0
    level: jax.Array  # (p,) each one's sum, over the root of the number of samples
    inverse_norm: jax.Array  # (p,) once centred; 0 for one that is constant
    kept: Any = None  # (k,) the variables whose rows are at hand
    rows: Any = None  # (k, p)

    def diagonal(self) -> jax.Array:
        return (self.inverse_norm > 0).astype(self.level.dtype)

    def keeping(self, priority: jax.Array) -> "Factored":
        """Most of what a fit reads is the rows of the strongest variables, so get those at once."""
        kept = jax.lax.top_k(priority.astype(jnp.float32), min(_KEPT, len(priority)))[1]
        return dataclasses.replace(self, kept=kept, rows=self._block(kept, slice(None), False))

    def combine(self, weights: jax.Array, sparse: bool) -> jax.Array:
        def through_samples() -> jax.Array:
            scaled = weights * self.inverse_norm
            samples = combine_rows(scaled, self.variables, sparse)
            return self._against(samples, scaled @ self.level)

        if self.kept is None or not sparse:
            return through_samples()
        at_hand = ~weights.at[self.kept].set(0).any()
        return control.shortcut(at_hand, lambda: weights[self.kept] @ self.rows, through_samples)

    def row(self, j: jax.Array) -> jax.Array:
        def through_samples() -> jax.Array:
            own = self.inverse_norm[j]
            return self._against(own * self.variables[j], own * self.level[j])

        if self.kept is None:
            return through_samples()
        here = self.kept == j
        return control.shortcut(here.any(), lambda: self.rows[here.argmax()], through_samples)

    def block(self, rows: Any, columns: Any) -> jax.Array:
        return self._block(rows, columns, True)

    def whole(self) -> jax.Array:
        return self.block(slice(None), slice(None))

    def _against(self, samples: jax.Array, level: jax.Array) -> jax.Array:
        raw = dot_rows(self.variables, samples)
        return jnp.multiply(self.inverse_norm, raw - level * self.level)

    def _block(self, rows: Any, columns: Any, convert: bool) -> jax.Array:
        """Integers multiply exactly as they are. Converting all of the floats would cost memory."""
        first, second, level = self.variables[rows], self.variables[columns], self.level[rows, None]
        if jnp.issubdtype(first.dtype, jnp.integer):
            products = jnp.einsum("in,jn->ij", first, second, preferred_element_type=jnp.int32)
        else:
            products = first.astype(level.dtype if convert else first.dtype) @ second.T
        centred = products - level * self.level[columns]
        return self.inverse_norm[rows, None] * centred * self.inverse_norm[columns]


Symmetric = Stored | Borrowed | Factored


def as_symmetric(matrix: Any) -> Symmetric:
    """Take a plain array as the matrix that it stores."""
    return matrix if isinstance(matrix, Symmetric) else Stored(matrix)


def with_matrix(vector: Any, matrix: Any) -> tuple[jax.Array, Any]:
    """Give a vector and its matrix one floating type, and check their shapes."""
    if isinstance(matrix, Symmetric):
        return jnp.asarray(vector, matrix.diagonal().dtype), matrix
    vector, matrix = floats(vector, matrix)
    require_shape("The matrix", matrix, vector.shape[-1:] * 2)
    return vector, matrix


@kernel()
def measure_rows(variables: jax.Array, n: Any) -> tuple[jax.Array, jax.Array]:
    """Return the `level` and `inverse_norm` of a `Factored` matrix of n samples."""
    ones = jnp.ones(variables.shape[1], n.dtype)
    sums, raw = dot_rows(variables, ones), dot_rows(variables, ones, 2)
    squares = raw - sums**2 / n
    varies = squares > 1000 * jnp.finfo(n.dtype).eps * raw
    return sums / jnp.sqrt(n), divide(1, root_or_zero(squares * varies))
