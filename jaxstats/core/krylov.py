"""Solve a linear system from its products alone, in constant memory."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_MEMORY = 16
_MOST_STEPS = 1000


class _Search(NamedTuple):
    x: jax.Array
    residual: jax.Array
    squares: jax.Array
    directions: jax.Array  # (_MEMORY, size)
    images: jax.Array  # their products, which are orthonormal
    steps: jax.Array


def solve_linear(
    operator: Callable[[jax.Array], jax.Array], target: jax.Array, tolerance: ArrayLike
) -> jax.Array:
    """Return x with operator(x) = target to a relative `tolerance`, or NaN if none is found.

    The method is generalised conjugate residuals. It takes GMRES's steps, but touches only
    the directions found so far, and a few usually suffice.
    """
    tolerance = jnp.maximum(tolerance, 50 * jnp.finfo(target.dtype).eps)
    enough = (tolerance**2).astype(target.dtype) * (target @ target)

    def step(search: _Search) -> _Search:
        def deflate(i: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            overlap = search.images[i] @ pair[1]
            return pair[0] - overlap * search.directions[i], pair[1] - overlap * search.images[i]

        fresh = search.residual, operator(search.residual)
        direction, image = jax.lax.fori_loop(0, jnp.minimum(search.steps, _MEMORY), deflate, fresh)
        scale, slot = jax.lax.rsqrt(image @ image), search.steps % _MEMORY
        length = scale**2 * (image @ search.residual)
        residual = search.residual - length * image
        return _Search(
            search.x + length * direction,
            residual,
            residual @ residual,
            search.directions.at[slot].set(scale * direction),
            search.images.at[slot].set(scale * image),
            search.steps + 1,
        )

    unset = jnp.zeros((_MEMORY, len(target)), target.dtype)
    end = jax.lax.while_loop(
        lambda search: (search.squares > enough) & (search.steps < _MOST_STEPS),
        step,
        _Search(jnp.zeros_like(target), target, target @ target, unset, unset, jnp.int32(0)),
    )
    return jnp.where(end.squares <= enough, end.x, jnp.nan)
