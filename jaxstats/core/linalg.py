"""Matrix decompositions that are safe to batch on a CPU.

jaxlib splits a batch of LAPACK calls over XLA's thread pool and blocks until it is done.
When every thread of the pool does that at once, the process hangs. So on a CPU a batch
is decomposed one matrix at a time; callers get their parallelism from threads instead.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from jaxstats.core import control
from jaxstats.core.numerics import divide, root_or_zero


def may_hang_in_threads(lowered: jax.stages.Lowered) -> bool:
    """Whether a program batches LAPACK calls all the same, so that copies must take turns."""
    return bool(re.search(r'@lapack_.*num_batch_dims = "[1-9]', lowered.as_text()))


def _one_at_a_time(decompose: Callable[[jax.Array], Any]) -> Callable[[jax.Array], Any]:
    def run(matrix: jax.Array) -> Any:
        return jax.lax.platform_dependent(matrix, cpu=sequential_vmap(decompose), default=decompose)

    return run


eigh = _one_at_a_time(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
qr = _one_at_a_time(lambda matrix: tuple(jnp.linalg.qr(matrix)))
svd = _one_at_a_time(lambda matrix: tuple(jnp.linalg.svd(matrix, full_matrices=False)))
cholesky = _one_at_a_time(lambda matrix: jax.lax.linalg.cholesky(matrix, symmetrize_input=False))
invert_upper = _one_at_a_time(
    lambda matrix: jax.lax.linalg.triangular_solve(matrix, jnp.eye(len(matrix), dtype=matrix.dtype))
)


def cross_product(left: jax.Array, right: jax.Array) -> jax.Array:
    """Return left' · right. XLA is made to transpose first: its product of a transpose is slow."""
    return jnp.matmul(jax.lax.optimization_barrier(left.T), right)


def invert_small(matrices: jax.Array) -> jax.Array:
    """Invert many small positive semi-definite matrices at once, by the sweep operator.

    The matrices fill the first two axes. A variable that earlier ones determine gets a row and
    column of zeros, which is a generalised inverse.
    """
    size = len(matrices)
    identity = jnp.eye(size, dtype=matrices.dtype).reshape(size, size, *[1] * (matrices.ndim - 2))
    diagonal = jnp.moveaxis(jnp.diagonal(matrices), -1, 0)
    scale = divide(1, root_or_zero(diagonal))
    if size == 1:
        return scale[None] ** 2
    least = 100 * size * jnp.finfo(matrices.dtype).eps

    # With a unit diagonal, a sweep is one rank-one update, which leaves 2 too much on the pivot.
    def sweep(swept: jax.Array, unit: jax.Array) -> tuple[jax.Array, jax.Array]:
        row = swept[unit.argmax()]
        pivot = row[unit.argmax()]
        free = pivot > least
        update = (row - unit) * divide(1, root_or_zero(pivot * free))
        return swept - update * update[:, None], free

    swept, free = control.scan(sweep, matrices * scale * scale[:, None], identity)
    return jnp.multiply((2 * identity - swept) * (scale * free), (scale * free)[:, None])
