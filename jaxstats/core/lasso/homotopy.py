"""The exact lasso path, followed from knot to knot.

The work depends on the number of knots, not on the grid or on how correlated X is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.lasso import knots
from jaxstats.core.lasso.screening import Gram, path_in_batches

# Up to this many variables S is kept whole, and the folds advance together within the cache.
FEW = 64
_KNOTS_EACH = 40  # for each variable, after which a path is taken to cycle


class Path(NamedTuple):
    """Solutions on a decreasing grid of penalties."""

    coef: jax.Array  # (grid, p)
    explained: jax.Array  # (grid,) the fall in mean squared error
    finished: jax.Array  # () whether the grid's end was reached


class _Progress(NamedTuple):
    knot: knots.Knot
    swept: jax.Array  # (p, p) S
    coef: jax.Array  # (grid, p)
    steps: jax.Array


def lasso_path(gram: Gram, xty: jax.Array, squares: jax.Array, grid: jax.Array, rank: int) -> Path:
    """Minimise ½ b'Gb − b'xty + λ‖b‖₁ for each λ in a decreasing grid.

    Args:
        gram: Gives parts of G.
        xty: Shape (p,).
        squares: diag(G).
        grid: The penalties.
        rank: An upper bound on the rank of G.
    """
    start, most = knots.first_knot(xty, squares), _KNOTS_EACH * len(xty)
    if len(xty) <= FEW:
        coef, penalty = _path_by_knots(gram(None, None), start, grid, most)
    else:
        coef, penalty = path_in_batches(gram, start, grid, most, rank)
    explained = (coef * xty + grid[:, None] * jnp.abs(coef)).sum(1)
    return Path(coef, explained, penalty <= grid[-1])


def _path_by_knots(
    gram: jax.Array, start: knots.Knot, grid: jax.Array, most: int
) -> tuple[jax.Array, jax.Array]:
    def advance(done: _Progress) -> _Progress:
        knot = done.knot
        ahead = (knot.penalty - grid)[:, None]
        coef = knots.coefficients(
            knot.level - ahead * knot.slope, knot.sign != 0, knot.squares, grid
        )
        variable = knots.earliest(knots.approach(knot).time)
        row = done.swept[variable]
        following, turn = knots.turn(knot, variable, row)
        swept = done.swept - turn.weight * row * row[:, None]
        return _Progress(following, swept, jnp.where(ahead > 0, coef, done.coef), done.steps + 1)

    p = len(gram)
    hollow = jnp.where(jnp.eye(p, dtype=bool), 0, gram)
    end = control.while_loop(
        lambda done: (done.knot.penalty > grid[-1]) & (done.steps < most),
        advance,
        _Progress(start, hollow, jnp.zeros((len(grid), p), gram.dtype), jnp.int32(0)),
    )
    return end.coef, end.knot.penalty
