"""Matrix decompositions that are safe to batch on a CPU.

jaxlib splits a batch of LAPACK calls over XLA's thread pool and blocks until it is done.
When every thread of the pool does that at once, the process hangs. So on a CPU a batch
is decomposed one matrix at a time; callers get their parallelism from threads instead.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap


def _one_at_a_time(decompose: Callable[[jax.Array], Any]) -> Callable[[jax.Array], Any]:
    def run(matrix: jax.Array) -> Any:
        return jax.lax.platform_dependent(matrix, cpu=sequential_vmap(decompose), default=decompose)

    return run


eigh = _one_at_a_time(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
qr = _one_at_a_time(lambda matrix: tuple(jnp.linalg.qr(matrix)))
svd = _one_at_a_time(lambda matrix: tuple(jnp.linalg.svd(matrix, full_matrices=False)))
cholesky = _one_at_a_time(lambda matrix: jax.lax.linalg.cholesky(matrix, symmetrize_input=False))
