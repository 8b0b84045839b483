"""Credible sets with their purity, in fixed shapes."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core import control
from jaxstats.core.ibss.protocols import Variables
from jaxstats.core.numerics import result_record

_TILE = 16


@result_record
class CredibleSets:
    """One row for each effect. Rows that are not `valid` are empty."""

    members: jax.Array  # (L, p) bool
    valid: jax.Array  # (L,) False for a null effect, an impure set or a repeat of an earlier one
    coverage: jax.Array  # (L,) the members' summed alpha
    purity: jax.Array  # (L,) least absolute correlation between members; 1 for a single one
    mean_purity: jax.Array  # (L,) mean absolute correlation between them
    correlation: jax.Array  # (L, L) between the most probable variables of two effects


class _Growth(NamedTuple):
    remaining: jax.Array  # (p,) alpha, with members struck out
    order: jax.Array  # (p,) the members so far, most probable first
    size: jax.Array
    mass: jax.Array
    viable: jax.Array


class Candidate(NamedTuple):
    """One effect's set, before it is compared with the others'."""

    members: jax.Array  # (p,) bool
    lead: jax.Array
    coverage: jax.Array  # 0 if the set would hold the null, or was given up as impure
    purity: jax.Array
    mean_purity: jax.Array


@runtime_checkable
class FindsSets(Protocol):
    """`Variables` whose structure gives a quicker way to a set."""

    def smallest_set(self, alpha: jax.Array, null_alpha: jax.Array, coverage: Any) -> Candidate:
        """Return the fewest variables that reach `coverage`."""


def credible_sets(
    alpha: jax.Array,
    null_alpha: jax.Array,
    active: jax.Array,
    variables: Variables,
    coverage: ArrayLike,
    min_abs_corr: ArrayLike,
) -> CredibleSets:
    """Find each active effect's smallest set that reaches `coverage`."""

    def one_set(effect: tuple[jax.Array, jax.Array, jax.Array]) -> Candidate:
        if isinstance(variables, FindsSets):
            return variables.smallest_set(*effect[:2], coverage)
        return _grow(variables, *effect, coverage, min_abs_corr)

    members, leads, *measures = jax.lax.map(one_set, (alpha, null_alpha, active))
    reached = (measures[0] >= coverage) | (null_alpha == 0) & (measures[0] > 0)
    valid = active & reached & (measures[1] >= min_abs_corr)
    valid &= ~(jnp.tril(_identical(members), -1) & valid).any(1)
    mass, least, mean = (jnp.where(valid, measure, 0) for measure in measures)
    correlation = jnp.where(valid & valid[:, None], variables.correlation(leads, leads), 0)
    return CredibleSets(members & valid[:, None], valid, mass, least, mean, correlation)


def _grow(
    variables: Variables,
    alpha: jax.Array,
    null_alpha: jax.Array,
    active: jax.Array,
    coverage: ArrayLike,
    min_abs_corr: ArrayLike,
) -> Candidate:
    """Taking maxima beats sorting: sets are small, and a diffuse one is impure at once."""
    p = len(alpha)

    def add(state: _Growth) -> _Growth:
        chosen = jnp.argmax(state.remaining).astype(jnp.int32)
        probability = state.remaining.max()
        order = jnp.where(jnp.arange(p) == state.size, chosen, state.order)
        viable = probability >= null_alpha  # or else the set would hold the null
        if p > _TILE:
            with_lead = variables.correlation(order[:1], chosen[None])[0, 0]
            viable &= (state.size == 0) | (jnp.abs(with_lead) >= min_abs_corr)
        remaining = jnp.where(jnp.arange(p) == chosen, -1, state.remaining)
        return _Growth(remaining, order, state.size + 1, state.mass + probability, viable)

    grown = control.while_loop(
        lambda state: state.viable & (state.mass < coverage) & (state.remaining.max() > 0),
        add,
        _Growth(alpha, jnp.zeros(p, jnp.int32), jnp.int32(0), jnp.zeros_like(alpha[0]), active),
    )
    purity = _purity(variables, grown.order, jnp.where(grown.viable, grown.size, 0), alpha.dtype)
    return Candidate(grown.remaining < 0, grown.order[0], grown.viable * grown.mass, *purity)


def _identical(members: jax.Array) -> jax.Array:
    """Return whether each pair of rows is the same."""
    if members.shape[1] <= _TILE:
        return (members[:, None] == members).all(2)
    indicators = members.astype(jnp.float32)
    shared = indicators @ indicators.T
    return (shared == jnp.diag(shared)) & (shared == jnp.diag(shared)[:, None])


def _purity(
    variables: Variables, order: jax.Array, size: jax.Array, dtype: jnp.dtype
) -> tuple[jax.Array, jax.Array]:
    """Return the least and mean |correlation| among `order[:size]`, tile by tile."""
    width = min(_TILE, len(order))
    offsets = jnp.arange(width, dtype=jnp.int32)
    Totals = tuple[jax.Array, jax.Array]

    def add_tile(rows: jax.Array, columns: jax.Array, totals: Totals) -> Totals:
        block = jnp.abs(variables.correlation(order[rows], order[columns]))
        pair = (columns < rows[:, None]) & (rows[:, None] < size)
        least = jnp.minimum(totals[0], jnp.where(pair, block, 1).min())
        return least, totals[1] + jnp.where(pair, block, 0).sum()

    def add_row_of_tiles(i: jax.Array, totals: Totals) -> Totals:
        result: Totals = control.fori_loop(
            0, i + 1, lambda j, t: add_tile(i * width + offsets, j * width + offsets, t), totals
        )
        return result

    start = jnp.ones((), dtype), jnp.zeros((), dtype)
    if len(order) == width:
        least, total = add_tile(offsets, offsets, start)
    else:
        least, total = control.fori_loop(0, -(-size // width), add_row_of_tiles, start)
    pairs = size.astype(dtype) * (size - 1) / 2
    return least, jnp.where(pairs > 0, total / jnp.maximum(pairs, 1), 1)
