"""Solve a linear system from its products alone, in constant memory.

A vector is a pytree. Joining its leaves at every step would be slow on several cores.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core import control
from jaxstats.core.numerics import divide, select

_MEMORY = 16
_MOST_STEPS = 1000
_STALLED = 0.99  # of the squared residual


class _Search(NamedTuple):
    x: Any
    residual: Any
    squares: jax.Array
    earlier: Any  # _MEMORY directions, and their products, which are orthonormal
    steps: jax.Array
    stalled: jax.Array


def solve_linear[T](operator: Callable[[T], T], target: T, tolerance: ArrayLike) -> T:
    """Return x with operator(x) = target to a relative `tolerance`, or NaN if none is found.

    The method is generalised conjugate residuals. It takes GMRES's steps, but touches only
    the directions found so far, and a few usually suffice.
    """
    # Scaled to 1, the target's squares neither overflow nor vanish.
    size = jnp.stack([jnp.abs(leaf).max() for leaf in jax.tree.leaves(target)]).max()
    target = jax.tree.map(lambda leaf: divide(leaf, size), target)
    squares = _dot(target, target)
    tolerance = jnp.maximum(tolerance, 50 * jnp.finfo(size.dtype).eps)
    enough = (tolerance**2).astype(size.dtype) * squares

    def step(search: _Search) -> _Search:
        def deflate(i: jax.Array, pair: tuple[T, T]) -> tuple[T, T]:
            earlier = jax.tree.map(lambda rows: rows[i], search.earlier)
            return _add(pair, -_dot(earlier[1], pair[1]), earlier)

        # After a step that gained nothing, the residual would lead the same way for ever.
        last = jax.tree.map(lambda rows: rows[(search.steps - 1) % _MEMORY], search.earlier[1])
        guess = select(search.stalled, last, search.residual)
        fresh = guess, operator(guess)
        direction, image = control.fori_loop(0, jnp.minimum(search.steps, _MEMORY), deflate, fresh)
        scale, slot = jax.lax.rsqrt(_dot(image, image)), search.steps % _MEMORY
        length = scale**2 * _dot(image, search.residual)
        residual = _add(search.residual, -length, image)
        earlier = jax.tree.map(
            lambda rows, new: rows.at[slot].set(scale * new), search.earlier, (direction, image)
        )
        x = _add(search.x, length, direction)
        left = _dot(residual, residual)
        return _Search(
            x, residual, left, earlier, search.steps + 1, left > _STALLED * search.squares
        )

    unset = jax.tree.map(lambda leaf: jnp.zeros((_MEMORY, *leaf.shape), leaf.dtype), target)
    end = control.while_loop(
        lambda search: (search.squares > enough) & (search.steps < _MOST_STEPS),
        step,
        _Search(
            jax.tree.map(jnp.zeros_like, target),
            target,
            squares,
            (unset, unset),
            jnp.int32(0),
            jnp.array(False),
        ),
    )
    size = jnp.where(end.squares <= enough, size, jnp.nan)
    return cast(T, jax.tree.map(lambda leaf: size * leaf, end.x))


def _dot[T](first: T, second: T) -> jax.Array:
    return cast(jax.Array, sum(jax.tree.leaves(jax.tree.map(jnp.vdot, first, second))))


def _add[T](tree: T, factor: jax.Array, other: T) -> T:
    return cast(T, jax.tree.map(lambda leaf, more: leaf + factor * more, tree, other))
