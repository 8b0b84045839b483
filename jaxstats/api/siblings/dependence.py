"""Find columns that were computed from others: those that agree to within their rounding.

Measured series never do, since each has variation of its own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxstats.api.arrays import Array

_SPARE_ROWS = 48  # beyond one for each column, in the search for a sum
_LEAST_FREEDOM = 3
_SLACK = 3  # times the variance of rounding
_FINEST = 1e-6  # of a column's sd: what arithmetic in single precision may leave
_UNLIKE = 0.1  # of the usual residual variance. If all agree within rounding, all are just coarse
_COARSE = 2  # steps of rounding in a column's typical deviation
_CHANCE = 1e-3
_SKETCH, _BLOCK = 24, 256
_FEW_TERMS, _MOST_TERMS = 6, 1000


class Dependence(NamedTuple):
    """`values[:, columns] @ weights` is constant."""

    columns: Array
    weights: Array


def copies(values: Array) -> Iterator[Dependence]:
    """Yield pairs of which one is the other, in the same or other units."""
    rows = np.unique(np.linspace(0, len(values) - 1, 4 * _SKETCH).astype(int))
    sample = values[rows]
    if len(rows) < _LEAST_FREEDOM + 2:
        return
    Z = np.nan_to_num(_standardised(sample)[0])
    sketch = np.random.default_rng(0).normal(size=(_SKETCH, len(rows))) @ Z
    # Copies lie side by side in any order by one projection, so only neighbours are compared.
    order = np.argsort(np.abs(sketch[0]))
    order, seen = order[_varied(sample)[order]], set()
    for start in range(0, max(len(order) - _BLOCK, 1), _BLOCK):
        block = order[start : start + 2 * _BLOCK]
        if len(block) < 2:
            return
        unexplained = _unexplained(sample[:, block], Z[:, block])
        np.fill_diagonal(unexplained, np.inf)
        usual = np.ones(len(block))
        if len(block) > 2:
            some = np.sort(unexplained[:, :: max(len(block) // 32, 1)], 1)
            usual = some[:, max(2 * (some.shape[1] - 1) // 3, 1)]
        bound = usual * _beyond_chance(len(rows) - 2, values.shape[1] ** 2)
        close = np.argwhere(np.triu(unexplained < np.maximum(bound, _FINEST)[:, None]))
        for pair, typical in zip(np.sort(block[close], 1), usual[close[:, 0]], strict=True):
            if pair[1] not in seen and (found := _confirmed(values, pair, typical / 2)):
                seen.add(pair[1])
                yield found


def first_sum(values: Array) -> Dependence | None:
    """Return a linear relation among several columns, if the rows are enough to show one."""
    missing = np.isnan(values)
    columns = np.flatnonzero(np.fmax.reduce(values) > np.fmin.reduce(values))
    if not 2 < len(columns) <= min(len(values) - _LEAST_FREEDOM - 1, _MOST_TERMS):
        return None
    rows = np.argsort(missing[:, columns].sum(1), kind="stable")[: len(columns) + _SPARE_ROWS]
    if not missing.any():
        rows = np.unique(np.linspace(0, len(values) - 1, len(rows)).astype(int))
    sample = values[rows][:, columns]
    Z = _standardised(sample)[0]
    gaps = np.isnan(Z)
    Z[gaps] = 0
    # Gaps would hide a relation, so they take the values that the other columns give them.
    for ridge in np.geomspace(1e-1, 1e-4, 12) if gaps.any() else ():
        inverse = np.linalg.inv(Z.T @ Z + ridge * np.eye(len(columns)))
        for row in np.flatnonzero(gaps.any(1)):
            where = gaps[row]
            Z[row, where] -= np.linalg.solve(inverse[where][:, where], inverse[where] @ Z[row])
        Z -= Z.mean(0)
    # Each row of this inverse holds the weights that leave one column's residual on those before.
    from scipy.linalg import lapack

    root = np.linalg.cholesky(Z.T @ Z + 1e-13 * np.eye(len(columns)))
    weights = lapack.dtrtri(root, lower=True)[0]
    freedom = len(rows) - 1 - np.arange(len(columns))
    variance = 1 / (weights**2).sum(1) / freedom
    usual = np.quantile(variance, 0.7)
    for last in np.flatnonzero(variance < _UNLIKE * usual).tolist():
        errors = np.sqrt((weights[:last] ** 2).sum(0) / freedom[last])
        evidence = np.abs(weights[last, :last]) / errors[:last]
        order, clear = np.argsort(-evidence), int((evidence > 4).sum())

        def with_terms(count: int, last: int = last, order: Array = order) -> Dependence | None:
            chosen = np.sort([*order[:count], last])
            return _confirmed(values, columns[chosen], usual * len(rows)) if count > 1 else None

        # Where gaps were filled the evidence is rough, so any number of terms may be right.
        if gaps.any() or with_terms(clear):
            tried = sorted({*range(2, min(last, _FEW_TERMS) + 1), max(clear - 1, 0), clear, last})
            if found := next(filter(None, map(with_terms, tried)), None):
                return _pruned(values, found, usual * len(rows))
    return None


def _pruned(values: Array, found: Dependence, usual: float) -> Dependence:
    """Drop the terms that the relation holds without."""
    while len(found.columns) > 2:
        length = _standardised(values[:, found.columns])[1]
        fewer = np.delete(found.columns, np.abs(found.weights * length).argmin())
        if (simpler := _confirmed(values, fewer, usual)) is None:
            break
        found = simpler
    return found


def _varied(values: Array) -> Array:
    """Mark the columns that leave their least value often enough to be told from chance."""
    varied: Array = (values > np.fmin.reduce(values)).sum(0) > _LEAST_FREEDOM
    return varied


def _unexplained(sample: Array, Z: Array) -> Array:
    """Return 1 - r² of every pair, each on the rows that both have."""
    known = ~np.isnan(sample)
    if known.all():
        unexplained: Array = 1 - (Z.T @ Z) ** 2
        return unexplained
    present = known.astype(float)
    count = np.maximum(present.T @ present, 1)
    sums = Z.T @ present
    squares = (Z**2).T @ present - sums**2 / count
    explained = (Z.T @ Z - sums * sums.T / count) ** 2 / np.maximum(squares * squares.T, 1e-12)
    return np.where(count >= _LEAST_FREEDOM + 2, 1 - explained, 1)


def _beyond_chance(freedom: int, tries: int) -> float:
    return float(min(_UNLIKE, (_CHANCE / tries) ** (2 / freedom)))


def _confirmed(values: Array, columns: Array, usual: float) -> Dependence | None:
    """Test a relation on every row that has all its columns.

    `usual` is the share of their variance that a like sum of unrelated columns would keep.
    """
    known = values[:, columns]
    known = known[~np.isnan(known).any(1)]
    freedom = len(known) - len(columns)
    if freedom < _LEAST_FREEDOM:
        return None
    Z, length = _standardised(known)
    typical = np.median(known, 0)
    if ((known != typical).sum(0) <= _LEAST_FREEDOM).any():  # so few values agree by chance
        return None
    _, singular, vectors = np.linalg.svd(Z, full_matrices=False)
    weights = vectors[-1] / length
    resolution = _resolution(known)
    rounding = ((weights * resolution) ** 2).sum() / 12
    # In few rows, coarse columns may agree exactly by chance.
    agreeing = min(2 * rounding * len(known) / max(usual, 1e-300), 0.7)
    if agreeing ** (freedom / 2) * values.shape[1] ** 2 > _CHANCE:
        return None
    # Small counts with one outlier in common are alike, but not because either was computed.
    rounding *= (np.median(np.abs(known - typical), 0) > _COARSE * resolution).all()
    allowed = min(_SLACK * rounding * freedom, _beyond_chance(freedom, values.shape[1] ** 2))
    exact = singular[-1] ** 2 <= max(allowed, _FINEST**2)
    return Dependence(columns, weights / np.abs(weights).max()) if exact else None


def _standardised(values: Array) -> tuple[Array, Array]:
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
    sizes = np.abs(values[np.unique(np.linspace(0, len(values) - 1, 24).astype(int))])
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
