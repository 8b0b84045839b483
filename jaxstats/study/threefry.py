"""JAX's own random bits, as straight-line code. On a CPU JAX loops over the rounds instead."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def is_default(key: jax.Array) -> bool:
    """Whether JAX draws from this key by hashing each place's number, as `words` does."""
    return bool(jax.random.key_impl(key) == "threefry2x32" and jax.threefry_partitionable.value)


@jax.jit
def words(keys: jax.Array, counts: jax.Array) -> Any:
    """Return both words of Threefry-2x32-20 for 32-bit counts, with the keys broadcast to them."""
    first, second = jnp.unstack(jax.random.key_data(keys), axis=-1)
    schedule = first, second, first ^ second ^ _PARITY
    left, right = jnp.broadcast_arrays(first, counts + second)
    for group in range(1, 6):
        for bits in _ROTATIONS[1 - group % 2]:
            left += right
            right = left ^ (right << np.uint32(bits) | right >> np.uint32(32 - bits))
        left += schedule[group % 3]
        right += schedule[(group + 1) % 3] + np.uint32(group)
    # Fused into each of its users, a chain of keys would be hashed again and again.
    return jax.lax.optimization_barrier((left, right))
