"""Split the training rows into stretches, and decompose the siblings without each."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.siblings import spectra
from jaxstats.core.siblings.inputs import SiblingSettings
from jaxstats.core.siblings.least_squares import beyond

_GAP = 20  # the gap on each side of a fold is one row in this many
_ORDERED = 0.2  # the lag-1 autocorrelation above which a fold's neighbours would give it away


class Fold(NamedTuple):
    """One stretch of time. Row lists are padded with an index past the end."""

    held_out: jax.Array  # (rows,) indices
    omitted: jax.Array  # (rows,) indices: those and the gap around them
    kept: jax.Array  # (time,) 1 for the rows that its fit learns from
    share: jax.Array  # (time,) its fit's weight in the prediction of each row


def split(
    training: jax.Array, settings: SiblingSettings, persistence: jax.Array, pinned: jax.Array | None
) -> Fold:
    """Return all folds, stacked. A row outside the training is predicted by their average.

    Every fold learns from the `pinned` rows.
    """
    time, used = len(training), training > 0
    (order,) = jnp.nonzero(used, size=time)
    rank = jnp.cumsum(used) - 1
    points = rank[-1] + 1
    edges = (jnp.arange(settings.folds + 1) * points // settings.folds)[:, None]
    chance = 2 / jnp.sqrt(jnp.maximum(points, 1))
    gap = jnp.where(persistence.max() > jnp.maximum(_ORDERED, chance), points // _GAP, 0)
    start, stop = edges[:-1], edges[1:]
    low, high = jnp.maximum(start - gap, 0), jnp.minimum(stop + gap, points)
    if settings.folds == 1:
        high = low

    def listed(first: jax.Array, end: jax.Array, most: int) -> jax.Array:
        ranks = first + jnp.arange(most)
        return jnp.where(ranks < end, order[jnp.minimum(ranks, time - 1)], time)

    size = -(-time // settings.folds)
    omitted = listed(low, high, 1 if settings.folds == 1 else size + 2 * (time // _GAP))
    kept = (rank < low) | (rank >= high)
    if pinned is not None:
        omitted, kept = jnp.where(take(pinned, omitted), time, omitted), kept | pinned
    return Fold(
        listed(start, stop, size),
        omitted,
        (used & kept).astype(training.dtype),
        jnp.where(used, (start <= rank) & (rank < stop), 1 / settings.folds).astype(training.dtype),
    )


def take(values: jax.Array, rows: jax.Array) -> jax.Array:
    """Return the listed rows, with zeros for padding."""
    return values.at[rows].get(mode="fill", fill_value=0)


def trained(values: jax.Array, basis: jax.Array, fold: Fold) -> jax.Array:
    """Return a fold's training rows beyond `basis`, and zeros for the other rows."""
    return beyond(values * fold.kept[:, None], basis * fold.kept[:, None])


def decomposer(
    A: jax.Array, basis: jax.Array, settings: SiblingSettings
) -> Callable[[Fold], spectra.Spectrum]:
    """Return a function for the spectrum of a fold's training rows of `A`, beyond `basis`.

    `A` must be orthogonal to `basis`. The products over all rows are formed once, here.
    """
    time, columns = A.shape

    precise = settings.method == "ols"
    wide = columns > time
    if precise or A.dtype != jnp.float64:
        return lambda fold: spectra.of_rows(trained(A, basis, fold), settings.rank, precise)

    probes = None if settings.rank is None else spectra.probes(time, settings.rank, A.dtype)
    if wide:
        inner = A @ A.T

        def by_rows(fold: Fold) -> spectra.Spectrum:
            left = spectra.of_gram(trained(trained(inner, basis, fold).T, basis, fold), probes)
            return spectra.from_row_side(left, trained(left.vectors.T, basis, fold).T @ A)

        return by_rows

    gram = linalg.cross_product(A, A)
    start = 0 if probes is None else probes @ A

    def by_columns(fold: Fold) -> spectra.Spectrum:
        omitted = take(A, fold.omitted)
        kept = gram - linalg.cross_product(omitted, omitted)
        overlap = take(basis, fold.omitted).T @ omitted
        explained = overlap.T @ linalg.invert_small(basis.T * fold.kept @ basis) @ overlap
        own = None if probes is None else start - take(probes.T, fold.omitted).T @ omitted
        return spectra.of_gram(kept - explained, own)

    return by_columns
