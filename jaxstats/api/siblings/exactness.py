"""Test whether columns are linearly related to within their rounding, and not by chance."""

from typing import NamedTuple

import numpy as np

from jaxstats.api.arrays import Array

LEAST_FREEDOM = 3
FINEST = 1e-6  # of a column's sd: what arithmetic in single precision may leave
UNLIKE = 0.1  # of the usual residual variance. If all agree within rounding, all are just coarse
_SLACK = 3  # times the variance of rounding
_COARSE = 2  # steps of rounding in a column's typical deviation
_CHANCE = 1e-3


class Dependence(NamedTuple):
    """`values[:, columns] @ weights` is constant."""

    columns: Array
    weights: Array


def evenly(rows: int, most: int) -> Array:
    """Return all rows' numbers, or `most` that are evenly spread from the first to the last."""
    return np.arange(rows) if rows <= most else np.arange(most) * (rows - 1) // (most - 1)


def beyond_chance(freedom: int, tries: int) -> float:
    """Return the share of the usual variance below which so many tries should find none."""
    return float(min(UNLIKE, (_CHANCE / tries) ** (2 / freedom)))


def confirmed(
    values: Array, columns: Array, usual: float, tied: Array | None = None
) -> Dependence | None:
    """Test a relation on every row that has all its columns.

    `usual` is the share of their variance that a like sum of unrelated columns would keep.
    `tied`, shape (columns, terms), first adds up those that must have equal weights.
    """
    known = values[:, columns]
    known = known[~np.isnan(known).any(1)]
    tied = np.eye(len(columns)) if tied is None else tied
    freedom = len(known) - tied.shape[1]
    if freedom < LEAST_FREEDOM:
        return None
    Z, length = standardised(known @ tied)
    typical = np.median(known, 0)
    if ((known != typical).sum(0) <= LEAST_FREEDOM).any():  # so few values agree by chance
        return None
    if not length.all():
        return None
    _, singular, vectors = np.linalg.svd(Z, full_matrices=False)
    weights = tied @ (vectors[-1] / length)
    resolution = _resolution(known)
    rounding = ((weights * resolution) ** 2).sum() / 12
    # In few rows, coarse columns may agree exactly by chance.
    agreeing = min(2 * rounding * len(known) / max(usual, 1e-300), 0.7)
    if agreeing ** (freedom / 2) * values.shape[1] ** 2 > _CHANCE:
        return None
    # Small counts with one outlier in common are alike, but not because either was computed.
    rounding *= (np.median(np.abs(known - typical), 0) > _COARSE * resolution).all()
    allowed = min(_SLACK * rounding * freedom, beyond_chance(freedom, values.shape[1] ** 2))
    exact = singular[-1] ** 2 <= max(allowed, FINEST**2)
    return Dependence(columns, weights / np.abs(weights).max()) if exact else None


def most_from_rounding(values: Array) -> Array:
    """Bound, generously, the share of each column's variance that `confirmed` may excuse."""
    resolution = _resolution(np.where(np.isnan(values), np.fmax.reduce(values), values))
    # In other rows, a column may seem to have one decimal place less.
    bound: Array = _SLACK * len(values) * (10 * resolution / standardised(values)[1]) ** 2 / 12
    return bound


def standardised(values: Array) -> tuple[Array, Array]:
    """Return centred columns of unit length, and the lengths. NaN stays."""
    known = ~np.isnan(values)
    largest = np.fmax.reduce(np.abs(values))
    unit = np.where(largest > 0, largest, 1)
    scaled = (values - np.fmax.reduce(values)) / unit
    scaled -= np.where(known, scaled, 0).sum(0) / np.maximum(known.sum(0), 1)
    length = np.linalg.norm(np.where(known, scaled, 0), axis=0)
    return scaled / np.where(length > 0, length, 1), length * unit


def _resolution(values: Array) -> Array:
    """Return the step to which each column was rounded: its last decimal place, or last bit."""
    sizes = np.abs(values[evenly(len(values), 24)])
    largest = np.abs(values).max(0)
    with np.errstate(over="ignore"):
        single = (values.astype(np.float32) == values).all(0)
    bit = np.where(single, np.finfo(np.float32).eps, 4 * np.finfo(float).eps)
    steps = 10.0 ** (np.floor(np.log10(largest)) - np.arange(13)[:, None, None])
    multiples = sizes / steps
    whole = np.abs(multiples - multiples.round()) <= np.minimum(bit * multiples, 0.02)
    places = np.where(whole, steps, 0).max(0)
    # A quantile, because some values end in zeros and small ones may have more decimals.
    decimal = np.where(sizes.all(0), np.quantile(places, 0.25, 0, method="lower"), places.min(0))
    resolution: Array = np.maximum(decimal, bit * largest)
    return resolution
