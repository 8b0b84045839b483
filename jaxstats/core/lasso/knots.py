"""One knot of the lasso's path, where a variable joins or leaves (Osborne et al. 2000).

Between knots the solution is linear in the penalty. Each knot is a step of the sweep operator:
with S = G − diag(G) at first, it takes the variable's row v of S, and subtracts vv' / pivot.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_COLLINEAR = 1e-8  # a variable of which the active ones leave a smaller share cannot join


class Knot(NamedTuple):
    """A point on the path. All but `penalty` have an entry for each variable."""

    penalty: jax.Array
    level: jax.Array  # correlation with the residual + squares × coef: beyond ±penalty if active
    slope: jax.Array  # of the level in the penalty
    sign: jax.Array  # of the coefficient
    squares: jax.Array  # diag(G)
    diagonal: jax.Array  # diag(S)
    unswept: jax.Array  # active, but not yet taken out of S


class Approach(NamedTuple):
    """How each variable nears the penalty, from within or beyond."""

    side: jax.Array  # ±1
    gap: jax.Array
    speed: jax.Array  # at which the gap closes as the penalty falls
    pivot: jax.Array
    free: jax.Array  # not in the span of the other active variables
    time: jax.Array  # the fall in penalty until it arrives, or −1 if it waits to be swept


class Turn(NamedTuple):
    """What a knot did, in multiples of its row v."""

    weight: jax.Array  # S fell by weight × vv'
    pull: jax.Array  # the slopes rose by pull × v
    jump: jax.Array  # and the levels by jump × v
    change: jax.Array  # of the variable's sign


def first_knot(xty: jax.Array, squares: jax.Array) -> Knot:
    """Return the start of the path, where every coefficient is zero."""
    zeros = jnp.zeros_like(xty)
    return Knot(jnp.abs(xty).max(), xty, zeros, zeros, squares, zeros, zeros > 0)


def slack(knot: Knot) -> float:
    """Return the relative size of what may be rounding error."""
    return float(jnp.finfo(knot.level.dtype).eps ** (2 / 3))


def approach(knot: Knot) -> Approach:
    """Find when each variable would join or leave, if no other did."""
    active = knot.sign != 0
    side = jnp.where(active, knot.sign, jnp.where(knot.level < knot.penalty * knot.slope, -1, 1))
    way = jnp.where(active & ~knot.unswept, -1, 1)
    gap = jnp.maximum(way * (knot.penalty - side * knot.level), 0)
    speed, pivot = way * (1 - side * knot.slope), knot.diagonal + way * knot.squares
    free = active | (pivot > max(slack(knot), _COLLINEAR) * knot.squares)
    time = jnp.where(free & (speed > slack(knot)), gap / speed, jnp.inf)
    return Approach(side, gap, speed, pivot, free, jnp.where(knot.unswept, -1, time))


def earliest(time: jax.Array) -> jax.Array:
    """Return `argmin`, by two reductions that XLA vectorises."""
    places = jnp.arange(len(time), dtype=jnp.int32)
    return jnp.where(time == time.min(), places, places[-1]).min()


def turn(knot: Knot, variable: jax.Array, row: jax.Array) -> tuple[Knot, Turn]:
    """Move on until a variable arrives, and let it join or leave. `row` is its row of S."""
    own = Knot(knot.penalty, *(values[variable] for values in knot[1:]))
    near = approach(own)
    step = jnp.clip(near.time, 0, knot.penalty)
    arrives = near.time < knot.penalty
    weight = jnp.where(arrives, 1 / near.pivot, 0)
    pull = weight * (near.side - own.slope)
    jump = own.unswept * weight * (near.side * own.penalty - own.level)
    change = (arrives & ~own.unswept) * (near.side - 2 * own.sign)
    here = jnp.arange(len(row)) == variable
    following = Knot(
        knot.penalty - step,
        knot.level - step * knot.slope + jump * row,
        knot.slope + pull * row,
        knot.sign + here * change,
        knot.squares,
        knot.diagonal - weight * row**2,
        knot.unswept & ~here,
    )
    return following, Turn(weight, pull, jump, change)


def coefficients(
    level: jax.Array, joined: jax.Array, squares: jax.Array, grid: jax.Array
) -> jax.Array:
    """Return the solutions, shape (grid, p). Rounding gives none to a variable not `joined`."""
    beyond = level - jnp.clip(level, -grid[:, None], grid[:, None])
    return beyond * jnp.where(joined, 1 / squares, 0)
