"""The exact lasso path, followed from knot to knot (Osborne et al. 2000; Efron et al. 2004).

The solution is linear in the penalty until a variable joins or leaves, so the work
depends on the number of such events, not on the grid or on how correlated X is.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Path(NamedTuple):
    """Solutions on a decreasing grid of penalties."""

    coef: jax.Array  # (grid, p)
    explained: jax.Array  # (grid,) the fall in mean squared error
    finished: jax.Array  # () whether the grid's end was reached


class _Active(NamedTuple):
    """The non-zero variables, each in a slot. A free slot has sign 0."""

    variable: jax.Array  # (slots,)
    sign: jax.Array  # (slots,)
    velocity: jax.Array  # (slots,) of their coefficients as the penalty falls: inverse · sign
    inverse: jax.Array  # (slots, slots) of their Gram matrix
    rows: jax.Array  # (slots, p) their rows of the full one


class _Knot(NamedTuple):
    penalty: jax.Array
    coef: jax.Array  # (p,)
    correlation: jax.Array  # (p,) with the residual
    barred: jax.Array  # (p,) lies in the span of the active variables
    active: _Active
    on_grid: jax.Array  # (grid, p)
    explained: jax.Array  # (grid,)
    steps: jax.Array


def lasso_path(
    gram_row: Callable[[jax.Array], jax.Array],
    xty: jax.Array,
    squares: jax.Array,
    grid: jax.Array,
    rank: int,
) -> Path:
    """Minimise ½ b'Gb − b'xty + λ‖b‖₁ for each λ in a decreasing grid.

    Args:
        gram_row: Gives a row of G.
        xty: Shape (p,).
        squares: diag(G).
        grid: The penalties.
        rank: An upper bound on the rank of G.
    """
    p, dtype = len(xty), xty.dtype
    variables, slots = jnp.arange(p, dtype=jnp.int32), jnp.arange(rank)
    tiny = jnp.finfo(dtype).eps ** (2 / 3)

    def advance(knot: _Knot) -> _Knot:
        penalty, coef, correlation, barred, active = knot[:5]
        velocity, occupied = active.velocity, active.sign != 0
        direction = jnp.zeros_like(coef).at[active.variable].add(velocity)
        drift = velocity @ active.rows
        is_active = jnp.zeros_like(coef).at[active.variable].add(active.sign) != 0

        def time_to_reach(side: int) -> jax.Array:
            closing = 1 - side * drift
            gap = jnp.maximum(penalty - side * correlation, 0)
            return jnp.where((closing > tiny) & ~is_active & ~barred, gap / closing, jnp.inf)

        up, down = time_to_reach(1), time_to_reach(-1)
        to_join = jnp.minimum(up, down)
        shrinking = velocity * active.sign < 0
        to_leave = jnp.where(shrinking, jnp.abs(coef[active.variable] / velocity), jnp.inf)
        step = jnp.minimum(jnp.minimum(to_join.min(), to_leave.min()), penalty)

        ahead = jnp.maximum(penalty - grid, 0)
        on_grid = jnp.where(ahead[:, None] > 0, coef + ahead[:, None] * direction, knot.on_grid)
        explained = coef @ (xty + correlation) + ahead * (
            (2 * penalty - ahead) * (velocity @ active.sign)
        )
        explained = jnp.where(ahead > 0, explained, knot.explained)

        # Joining and leaving are both rank-one changes of the inverse.
        leaving = to_leave.min() <= to_join.min()
        joiner = jnp.argmin(to_join).astype(jnp.int32)
        slot = jnp.where(leaving, jnp.argmin(to_leave), jnp.argmin(jnp.abs(active.sign)))
        here = slots == slot
        row = gram_row(joiner)
        overlap = jnp.where(leaving, here, row[active.variable] * occupied)
        regression = active.inverse @ overlap * occupied
        unexplained = squares[joiner] - overlap @ regression
        joining = ~leaving & (unexplained > tiny * squares[joiner]) & (active.sign[slot] == 0)
        vector = regression - (here & ~leaving)
        weight = jnp.where(leaving, -1 / vector[slot], jnp.where(joining, 1 / unexplained, 0))
        sign = jnp.where(up[joiner] <= down[joiner], 1, -1) * joining
        changed = here & (joining | leaving)
        signs = jnp.where(changed, sign, active.sign)
        pull = weight * (vector @ jnp.where(leaving, active.sign, signs))
        # The barrier keeps XLA from fusing scalar work into the large update.
        left_factor, right_factor = jax.lax.optimization_barrier((weight * vector, vector))
        updated = _Active(
            variable=jnp.where(changed, joiner, active.variable),
            sign=signs,
            velocity=jnp.where(signs != 0, velocity + pull * vector, 0),
            inverse=active.inverse + left_factor[:, None] * right_factor,
            rows=active.rows.at[jnp.where(joining, slot, rank)].set(row, mode="drop"),
        )
        left = leaving & (variables == active.variable[slot])
        return _Knot(
            penalty=penalty - step,
            coef=jnp.where(left, 0, coef + step * direction),
            correlation=correlation - step * drift,
            barred=~leaving & (barred | ~joining & (variables == joiner)) | (squares == 0),
            active=updated,
            on_grid=on_grid,
            explained=explained,
            steps=knot.steps + 1,
        )

    empty = _Active(
        jnp.zeros(rank, jnp.int32),
        jnp.zeros(rank, dtype),
        jnp.zeros(rank, dtype),
        jnp.zeros((rank, rank), dtype),
        jnp.zeros((rank, p), dtype),
    )
    start = _Knot(
        penalty=jnp.abs(xty).max(),
        coef=jnp.zeros_like(xty),
        correlation=xty,
        barred=squares == 0,
        active=empty,
        on_grid=jnp.zeros((len(grid), p), dtype),
        explained=jnp.zeros_like(grid),
        steps=jnp.int32(0),
    )
    end = jax.lax.while_loop(
        lambda knot: (knot.penalty > grid[-1]) & (knot.steps < 20 * (p + rank)), advance, start
    )
    return Path(end.on_grid, end.explained, end.penalty <= grid[-1])
