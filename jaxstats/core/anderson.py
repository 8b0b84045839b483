"""Anderson's (1965) acceleration of an iteration x ← x + residual(x) that never expands."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.numerics import select

_MEMORY = 10
_SETBACK = 4  # the growth of the squared residual at which a step is taken back


class Anderson(NamedTuple):
    """Where to evaluate the residual next, and what earlier points showed."""

    point: jax.Array  # (p,)
    plain: jax.Array  # (p,) the plain step from the last point that was accepted
    residual: jax.Array  # (p,) at that point
    moves: jax.Array  # (memory, p) differences between plain steps
    changes: jax.Array  # (memory, p) and between their residuals
    started: jax.Array


def start(point: jax.Array) -> Anderson:
    """Return the state before any step."""
    zeros, past = jnp.zeros_like(point), jnp.zeros((_MEMORY, len(point)), point.dtype)
    return Anderson(point, point, zeros, past, past, jnp.array(False))


def step(state: Anderson, residual: jax.Array) -> Anderson:
    """Move to the mixture of recent steps whose residuals cancel best."""
    plain = state.point + residual
    moves = jnp.vstack([state.started * (plain - state.plain), state.moves[:-1]])
    changes = jnp.vstack([state.started * (residual - state.residual), state.changes[:-1]])
    mixture = linalg.invert_small(changes @ changes.T) @ (changes @ residual)
    onward = Anderson(plain - mixture @ moves, plain, residual, moves, changes, jnp.array(True))
    worse = residual @ residual > _SETBACK * (state.residual @ state.residual)
    back = state._replace(point=state.plain, moves=moves, changes=changes)
    return select(worse & (state.point != state.plain).any(), back, onward)
