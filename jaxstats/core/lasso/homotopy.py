"""The exact lasso path, followed from knot to knot (Osborne et al. 2000; Efron et al. 2004).

The solution is linear in the penalty until a variable joins or leaves, so the work
depends on the number of such events, not on the grid or on how correlated X is.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.products import combine_rows

# Beyond this rank a knot's cost is memory traffic. Then it reads only the rows that count,
# and leaves the inverse and the grid to be brought up to date after a batch of knots.
_LARGE, _BATCH = 64, 16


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
    rows: jax.Array  # (slots, p) their rows of the full Gram matrix


class _Inverse(NamedTuple):
    """Of the active variables' Gram matrix: settled + vectors' · diag(weights) · vectors."""

    settled: jax.Array  # (slots, slots)
    weights: jax.Array  # (batch,)
    vectors: jax.Array  # (batch, slots)


class _Knot(NamedTuple):
    penalty: jax.Array
    coef: jax.Array  # (p,)
    correlation: jax.Array  # (p,) with the residual
    barred: jax.Array  # (p,) lies in the span of the active variables
    active: _Active


class _Segment(NamedTuple):
    """The path from one knot to the next."""

    penalty: jax.Array
    coef: jax.Array  # (p,)
    direction: jax.Array  # (p,)
    explained: jax.Array
    curvature: jax.Array  # direction' · G · direction


class _Progress(NamedTuple):
    knot: _Knot
    inverse: jax.Array
    coef: jax.Array  # (grid, p)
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
    large = rank > _LARGE
    batch = _BATCH if large else 1

    def advance(
        state: tuple[_Knot, _Inverse], place: jax.Array
    ) -> tuple[tuple[_Knot, _Inverse], _Segment]:
        (penalty, coef, correlation, barred, active), inverse = state
        velocity, occupied = active.velocity, active.sign != 0
        direction = jnp.zeros_like(coef).at[active.variable].add(velocity)
        drift = combine_rows(velocity, active.rows, large)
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
        step = jnp.where(penalty > grid[-1], step, 0)  # a batch may outlast the path
        explained = coef @ (xty + correlation)
        segment = _Segment(penalty, coef, direction, explained, velocity @ active.sign)

        # Joining and leaving are both rank-one changes of the inverse.
        leaving = to_leave.min() <= to_join.min()
        joiner = _least(to_join)
        slot = _least(jnp.where(leaving, to_leave, jnp.abs(active.sign)))
        here = slots == slot
        row = gram_row(joiner)
        overlap = jnp.where(leaving, here, row[active.variable] * occupied)
        regression = combine_rows(overlap, inverse.settled, large)
        if large:
            regression += (inverse.weights * (inverse.vectors @ overlap)) @ inverse.vectors
        regression *= occupied
        unexplained = squares[joiner] - overlap @ regression
        joining = ~leaving & (unexplained > tiny * squares[joiner]) & (active.sign[slot] == 0)
        vector = regression - (here & ~leaving)
        weight = jnp.where(leaving, -1 / vector[slot], jnp.where(joining, 1 / unexplained, 0))
        sign = jnp.where(up[joiner] <= down[joiner], 1, -1) * joining
        changed = here & (joining | leaving)
        signs = jnp.where(changed, sign, active.sign)
        pull = weight * (vector @ jnp.where(leaving, active.sign, signs))
        updated = _Active(
            variable=jnp.where(changed, joiner, active.variable),
            sign=signs,
            velocity=jnp.where(signs != 0, velocity + pull * vector, 0),
            rows=active.rows.at[jnp.where(joining, slot, rank)].set(row, mode="drop"),
        )
        left = leaving & (variables == active.variable[slot])
        following = _Knot(
            penalty=penalty - step,
            coef=jnp.where(left, 0, coef + step * direction),
            correlation=correlation - step * drift,
            barred=~leaving & (barred | ~joining & (variables == joiner)) | (squares == 0),
            active=updated,
        )
        inverse = inverse._replace(
            weights=inverse.weights.at[place].set(weight),
            vectors=inverse.vectors.at[place].set(vector),
        )
        return (following, inverse), segment

    def run_batch(done: _Progress) -> _Progress:
        inverse = _Inverse(done.inverse, jnp.zeros(batch, dtype), jnp.zeros((batch, rank), dtype))
        (knot, inverse), segments = control.scan(
            advance, (done.knot, inverse), jnp.arange(batch), unroll=not large
        )
        passed = (segments.penalty > grid[:, None]).sum(1)
        on = jax.tree.map(
            lambda values: values[jnp.maximum(passed - 1, 0)] if large else values, segments
        )
        ahead = on.penalty - grid
        explained = on.explained + ahead * (2 * on.penalty - ahead) * on.curvature
        # The barrier makes XLA transpose first: its product of a transpose is far slower.
        weighted = jax.lax.optimization_barrier(inverse.weights * inverse.vectors.T)
        return _Progress(
            knot,
            inverse.settled + weighted @ inverse.vectors,
            jnp.where(passed[:, None] > 0, on.coef + ahead[:, None] * on.direction, done.coef),
            jnp.where(passed > 0, explained, done.explained),
            done.steps + batch,
        )

    zeros = jnp.zeros(rank, dtype)
    empty = _Active(jnp.zeros(rank, jnp.int32), zeros, zeros, jnp.zeros((rank, p), dtype))
    start = _Progress(
        _Knot(jnp.abs(xty).max(), jnp.zeros_like(xty), xty, squares == 0, empty),
        jnp.zeros((rank, rank), dtype),
        jnp.zeros((len(grid), p), dtype),
        jnp.zeros_like(grid),
        jnp.int32(0),
    )
    end = control.while_loop(
        lambda done: (done.knot.penalty > grid[-1]) & (done.steps < 20 * (p + rank)),
        run_batch,
        start,
    )
    return Path(end.coef, end.explained, end.knot.penalty <= grid[-1])


def _least(values: jax.Array) -> jax.Array:
    """Return `argmin`, by two reductions that XLA vectorises."""
    places = jnp.arange(len(values), dtype=jnp.int32)
    return jnp.where(values == values.min(), places, places[-1]).min()
