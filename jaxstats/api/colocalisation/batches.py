"""Run the kernel on every pair of signals, in calls of a few fixed shapes."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstats.api.arrays import Array, in_float64
from jaxstats.core.colocalisation import compare_pair, in_common
from jaxstats.core.compiling import kernel
from jaxstats.runner.pool import core_count, map_in_order

_FEW, _MANY = 4, 64  # separate pairs in one call
TILE = 16  # or so many signals of each trait, with all their pairs


class _Call(NamedTuple):
    rows1: Array
    rows2: Array
    pairs: Array  # where its results go


def compare_all(lbf: list[Array], weights: list[Array | None], priors: Array) -> dict[str, Array]:
    """Return the fields of `ColocResult` but `variant_h4`, with the first trait changing fastest.

    Args:
        lbf: Each trait's signals, shape (S, p).
        weights: Each trait's, shape (p,).
        priors: p1, p2 and p12.
    """
    first, second = lbf
    count = len(first) * len(second)
    if not count:  # even an empty table takes its types from a call
        found = compare_all([np.zeros((1, first.shape[1]))] * 2, weights, priors)
        return {name: values[:0] for name, values in found.items()}
    tiled = all(len(own) >= TILE and (np.isnan(own) == np.isnan(own[0])).all() for own in lbf)

    def run(call: _Call) -> tuple[Array, dict[str, Array]]:
        given = first[call.rows1], second[call.rows2], priors, *weights
        return call.pairs, in_float64(_compare, *given, tiled=tiled)

    calls = (_tiles if tiled else _batches)(len(first), len(second))
    done = map(run, calls) if count < _MANY else map_in_order(run, calls, core_count())
    found = {}
    for pairs, part in done:
        for name, values in part.items():
            if name not in found:
                found[name] = np.empty((count, *values.shape[pairs.ndim :]), values.dtype)
            found[name][pairs] = values
    return found


def _batches(count1: int, count2: int) -> Iterator[_Call]:
    for pairs in _ranges(count1 * count2, _FEW if count1 * count2 < _MANY else _MANY):
        yield _Call(pairs % count1, pairs // count1, pairs)


def _tiles(count1: int, count2: int) -> Iterator[_Call]:
    for rows2 in _ranges(count2, TILE):
        for rows1 in _ranges(count1, TILE):
            yield _Call(rows1, rows2, rows2[:, None] * count1 + rows1)


def _ranges(count: int, size: int) -> Iterator[Array]:
    """The last one is filled up with repeats."""
    return (np.minimum(np.arange(size) + start, count - 1) for start in range(0, count, size))


@kernel("tiled")
def _compare(
    first: jax.Array,
    second: jax.Array,
    priors: jax.Array,
    weights1: jax.Array | None,
    weights2: jax.Array | None,
    tiled: bool,
) -> dict[str, jax.Array]:
    """In a tile, all of a trait's signals have the same variants."""
    pair: Callable[..., Any] = functools.partial(
        compare_pair, priors=priors, weights1=weights1, weights2=weights2
    )
    if tiled:
        each = jax.vmap(jax.vmap(pair, (0, None, None)), (None, 0, None))
        found = each(first, second, in_common(first[0], second[0]))
    else:
        found = jax.vmap(pair)(first, second, in_common(first, second))
    return {name: values for name, values in vars(found).items() if name != "variant_h4"}
