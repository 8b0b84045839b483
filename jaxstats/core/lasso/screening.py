"""The lasso path of many variables, a batch of knots at a time.

A batch runs on the few variables that are nearest to joining or leaving. Matrix products then
carry its knots over to all the others, and it is cut short where one of those would have arrived
first. So the path is exact, but X is read once for each batch and not once for each knot.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.lasso import knots
from jaxstats.core.lasso.knots import Knot, Turn
from jaxstats.core.linalg import cross_product
from jaxstats.core.numerics import select

Gram = Callable[
    [jax.Array | None, jax.Array | None], jax.Array
]  # at these rows and columns, or all
_BATCH = 32  # knots, and points of the grid
_SCREENED = 128
_BLOCK = 64  # rows of the history that are read at once
_LARGE_MIXTURE = 3


class _History(NamedTuple):
    """S = G − diag(G) − rows' · diag(weights) · rows, with a row for each knot so far."""

    rows: jax.Array  # (capacity, p)
    weights: jax.Array  # (capacity,) zero from `length` on
    length: jax.Array


class _Batch(NamedTuple):
    """Knots among the screened variables. Unused places are zero, at the batch's last penalty."""

    variable: jax.Array  # (batch,)
    penalty: jax.Array  # (batch,)
    turn: Turn  # (batch,)
    rows: jax.Array  # (batch, screened + batch) of S, and as mixtures of the rows it had at first
    length: jax.Array


class _Progress(NamedTuple):
    knot: Knot
    history: _History
    coef: jax.Array  # (grid + batch, p)
    span: jax.Array  # the share by which the last batch lowered the penalty
    steps: jax.Array


def path_in_batches(
    gram: Gram, start: Knot, grid: jax.Array, most: int, rank: int
) -> tuple[jax.Array, jax.Array]:
    """Return the solutions on the grid, and the penalty that was reached within `most` batches."""
    p, dtype = len(start.level), start.level.dtype
    capacity = (3 * rank // 2 // _BLOCK + 2) * _BLOCK
    padded = jnp.pad(grid, (0, _BATCH), mode="edge")

    def advance(done: _Progress) -> _Progress:
        knot, history = _with_room(done.knot, done.history, start)
        passed = (grid >= knot.penalty).sum()
        points = jax.lax.dynamic_slice_in_dim(padded, passed, _BATCH)
        screened = _screen(knot, done.span)
        few = Knot(knot.penalty, *(values[screened] for values in knot[1:]))
        floor = jnp.where(knot.unswept.any(), knot.penalty, points[-1])
        batch = _run_batch(few, _swept(gram, history, screened, screened), floor)
        rows = _in_turn(batch, _swept(gram, history, screened[batch.variable], None))
        batch = batch._replace(variable=screened[batch.variable])

        def levels(penalties: jax.Array) -> jax.Array:
            bends = jnp.maximum(batch.penalty - penalties[:, None], 0) * batch.turn.pull
            return knot.level - (knot.penalty - penalties[:, None]) * knot.slope - bends @ rows

        level = levels(batch.penalty)
        last = _last_sound(knot, screened, batch, level)
        count = jnp.minimum(last + 1, batch.length)
        kept = jnp.arange(_BATCH) < count
        weight, pull, jump, change = (jnp.where(kept, values, 0) for values in batch.turn)
        moved = jnp.stack([jump, pull]) @ rows
        following = Knot(
            batch.penalty[last],
            level[last] + moved[0],
            knot.slope + moved[1],
            knot.sign.at[batch.variable].add(change),
            knot.squares,
            knot.diagonal - weight @ rows**2,
            knot.unswept.at[jnp.where(kept, batch.variable, p)].set(False, mode="drop"),
        )
        involved = jnp.abs(knot.sign).at[batch.variable].add(jnp.abs(change)) > 0
        coef = knots.coefficients(levels(points), involved, knot.squares, points)
        history = _History(
            jax.lax.dynamic_update_slice_in_dim(history.rows, rows, history.length, 0),
            jax.lax.dynamic_update_slice_in_dim(history.weights, weight, history.length, 0),
            history.length + count,
        )
        coef = jax.lax.dynamic_update_slice_in_dim(done.coef, coef, passed, 0)
        span = 1 - batch.penalty[-1] / knot.penalty
        return _Progress(following, history, coef, span, done.steps + 1)

    empty = _History(jnp.zeros((capacity, p), dtype), jnp.zeros(capacity, dtype), jnp.int32(0))
    zeros = jnp.zeros((len(padded), p), dtype)
    end = control.while_loop(
        lambda done: (done.knot.penalty > grid[-1]) & (done.steps < most),
        advance,
        _Progress(start, empty, zeros, jnp.zeros((), dtype), jnp.int32(0)),
    )
    return end.coef[: len(grid)], end.knot.penalty


def _with_room(knot: Knot, history: _History, start: Knot) -> tuple[Knot, _History]:
    """Start a full history afresh from the active variables, which also sheds rounding error."""
    full = history.length + _BATCH > len(history.weights)
    afresh = start._replace(penalty=knot.penalty, sign=knot.sign, unswept=knot.sign != 0)
    knot = select(full, afresh, knot)
    return knot, _History(history.rows, ~full * history.weights, ~full * history.length)


def _screen(knot: Knot, span: jax.Array) -> jax.Array:
    """Return the next variable to arrive, and those likeliest to by the middle of such a span."""
    near, ahead = knots.approach(knot), span * knot.penalty / 2
    expected = _overshoot(knot, knot.level - ahead * knot.slope, knot.penalty - ahead)
    # Other knots disturb a variable's slope in proportion to the root of its pivot.
    urgency = expected / knot.penalty * jnp.sqrt(knot.squares.max() / jnp.abs(near.pivot))
    urgency = jnp.where(near.free, urgency, -jnp.inf)
    urgency = jnp.where(near.time == near.time.min(), jnp.inf, urgency)
    return jax.lax.top_k(urgency.astype(jnp.float32), min(_SCREENED, len(urgency)))[1]


def _overshoot(start: Knot, level: jax.Array, penalty: jax.Array) -> jax.Array:
    """Return how far each variable has gone past the point at which it joins or leaves."""
    return jnp.where(start.sign != 0, penalty - start.sign * level, jnp.abs(level) - penalty)


def _swept(gram: Gram, history: _History, rows: jax.Array, columns: jax.Array | None) -> jax.Array:
    """Return some rows of S, whole or in some columns."""
    wanted = slice(None) if columns is None else columns
    variables = jnp.arange(history.rows.shape[1])

    def subtract(block: jax.Array, total: jax.Array) -> jax.Array:
        past, weights = (
            jax.lax.dynamic_slice_in_dim(values, block * _BLOCK, _BLOCK) for values in history[:2]
        )
        return total - cross_product(past[:, rows] * weights[:, None], past[:, wanted])

    hollow = jnp.where(rows[:, None] == variables[wanted], 0, gram(rows, columns))
    return control.fori_loop(0, -(-history.length // _BLOCK), subtract, hollow)


def _run_batch(start: Knot, swept: jax.Array, floor: jax.Array) -> _Batch:
    """Follow the path as if there were no other variables, down to `floor` at most."""
    size = len(swept)

    def advance(state: tuple[Knot, jax.Array, _Batch]) -> tuple[Knot, jax.Array, _Batch]:
        knot, time, batch = state
        variable, here = knots.earliest(time), jnp.arange(_BATCH) == batch.length
        row = jnp.concatenate([swept[variable], here])
        row -= (batch.turn.weight * batch.rows[:, variable]) @ batch.rows
        knot, turn = knots.turn(knot, variable, row[:size])
        new = variable, knot.penalty, turn, row
        noted = jax.tree.map(
            lambda old, entry: jax.lax.dynamic_update_index_in_dim(old, entry, batch.length, 0),
            batch[:-1],
            new,
        )
        return knot, knots.approach(knot).time, _Batch._make([*noted, batch.length + 1])

    zeros, rows = jnp.zeros(_BATCH, swept.dtype), jnp.zeros((_BATCH, size + _BATCH), swept.dtype)
    empty = _Batch(zeros.astype(jnp.int32), zeros + floor, Turn(*[zeros] * 4), rows, jnp.int32(0))
    return control.while_loop(
        lambda state: (state[1].min() < state[0].penalty - floor) & (state[2].length < _BATCH),
        advance,
        (start, knots.approach(start).time, empty),
    )[2]


def _in_turn(batch: _Batch, first: jax.Array) -> jax.Array:
    """Turn the rows that S had before a batch into those that each knot met."""
    mixtures = batch.rows[:, -_BATCH:]
    rows = mixtures @ first

    def refined() -> jax.Array:
        earlier = jnp.tril(batch.rows[:, batch.variable].T * batch.turn.weight, -1)
        return rows + mixtures @ (first - rows - earlier @ rows)

    # The mixtures invert a triangle. Large ones lose digits, unless the residual is solved for too.
    return control.cond(jnp.abs(mixtures).max() > _LARGE_MIXTURE, refined, lambda: rows)


def _last_sound(start: Knot, screened: jax.Array, batch: _Batch, level: jax.Array) -> jax.Array:
    """Return the last of a batch's knots at which no other variable is yet overdue."""
    allowed = jnp.maximum(_overshoot(start, start.level, start.penalty), 0)
    allowed = (allowed + knots.slack(start) * start.penalty).at[screened].set(jnp.inf)
    overdue = (_overshoot(start, level, batch.penalty[:, None]) > allowed).any(1)
    return jnp.maximum(jnp.append(overdue, True).argmax() - 1, 0).astype(jnp.int32)
