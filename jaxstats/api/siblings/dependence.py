"""Find columns that were computed from others: those that agree to within their rounding.

Measured series never do, since each has variation of its own.
"""

from collections.abc import Iterator

import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.siblings.exactness import (
    FINEST,
    LEAST_FREEDOM,
    UNLIKE,
    Dependence,
    beyond_chance,
    confirmed,
    evenly,
    most_from_rounding,
    standardised,
)

_SPARE_ROWS = 48  # beyond one for each column, in the search for a sum
_AMPLE_ROWS = 9  # beyond one for each column
_TOO_WIDE = 64  # so many siblings dilute a sum that too few rows cannot show
_SAMPLE, _BLOCK = 96, 256
_PROJECTION = np.random.default_rng(0).normal(size=_SAMPLE)
_FEW_TERMS, _MOST_TERMS = 6, 1000


def copies(values: Array) -> Iterator[Dependence]:
    """Yield pairs of which one is the other, in the same or other units."""
    rows = evenly(len(values), _SAMPLE)
    sample = values[rows]
    if len(rows) < LEAST_FREEDOM + 2:
        return
    Z = np.nan_to_num(standardised(sample)[0])
    # Copies lie side by side in any order by one projection, so only neighbours are compared.
    order = np.argsort(np.abs(_PROJECTION[: len(rows)] @ Z))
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
        bound = usual * beyond_chance(len(rows) - 2, values.shape[1] ** 2)
        alike = unexplained < np.maximum(bound, FINEST)[:, None]
        if not alike.any():
            continue
        rounding = most_from_rounding(sample[:, block])
        close = np.argwhere(np.triu(alike & (unexplained < FINEST + rounding + rounding[:, None])))
        for pair, typical in zip(np.sort(block[close], 1), usual[close[:, 0]], strict=True):
            if pair[1] not in seen and (found := confirmed(values, pair, typical / 2)):
                seen.add(pair[1])
                yield found


def first_sum(values: Array) -> Dependence | None:
    """Return a linear relation among several columns, if the rows are enough to show one."""
    missing = np.isnan(values)
    columns = np.flatnonzero(np.fmax.reduce(values) > np.fmin.reduce(values))
    # With hardly more rows than columns, anything is nearly a sum with free weights.
    if (
        2 < len(columns) <= _TOO_WIDE
        and len(values) < len(columns) + _AMPLE_ROWS
        and (found := _plain_sum(values, columns))
    ):
        return found
    if not 2 < len(columns) <= min(len(values) - LEAST_FREEDOM - 1, _MOST_TERMS):
        return None
    rows = evenly(len(values), len(columns) + _SPARE_ROWS)
    if missing.any():
        rows = np.argsort(missing[:, columns].sum(1), kind="stable")[: len(rows)]
    sample = values[rows][:, columns]
    Z = standardised(sample)[0]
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
    usual = np.interp(0.7 * (len(variance) - 1), np.arange(len(variance)), np.sort(variance))
    for last in np.flatnonzero(variance < UNLIKE * usual).tolist():
        errors = np.sqrt((weights[:last] ** 2).sum(0) / freedom[last])
        evidence = np.abs(weights[last, :last]) / errors[:last]
        order, clear = np.argsort(-evidence), int((evidence > 4).sum())

        def with_terms(count: int, last: int = last, order: Array = order) -> Dependence | None:
            chosen = np.sort([*order[:count], last])
            return confirmed(values, columns[chosen], usual * len(rows)) if count > 1 else None

        # Where gaps were filled the evidence is rough, so any number of terms may be right.
        if gaps.any() or with_terms(clear):
            tried = sorted({*range(2, min(last, _FEW_TERMS) + 1), max(clear - 1, 0), clear, last})
            if found := next(filter(None, map(with_terms, tried)), None):
                return _pruned(values, found, usual * len(rows))
    return None


def _plain_sum(values: Array, columns: Array) -> Dependence | None:
    """Look for the sum or mean of two columns, of adjacent ones, or of all the others."""
    known = values[:, columns]
    known = known[~np.isnan(known).any(1)]
    if len(known) < LEAST_FREEDOM + 2:
        return None
    place = np.arange(len(columns))[:, None]
    first, last = np.triu_indices(len(columns), 1)
    pairs, runs = (place == first) | (place == last), (first <= place) & (place <= last)
    members = np.hstack([pairs, runs, place != place.T])
    unexplained = 1 - (standardised(known)[0].T @ standardised(known @ members)[0]) ** 2
    unexplained[members] = 1
    made, best = divmod(int(unexplained.argmin()), members.shape[1])
    usual = np.median(unexplained[made][~members[made]]) if len(columns) > 3 else 1.0
    if unexplained[made, best] > usual * beyond_chance(len(known) - 2, unexplained.size):
        return None
    chosen = members[:, best] | (place[:, 0] == made)
    tied = np.column_stack([members[chosen, best], ~members[chosen, best]]).astype(float)
    return confirmed(values, columns[chosen], usual / 2, tied)


def _pruned(values: Array, found: Dependence, usual: float) -> Dependence:
    """Drop the terms that the relation holds without."""
    while len(found.columns) > 2:
        length = standardised(values[:, found.columns])[1]
        fewer = np.delete(found.columns, np.abs(found.weights * length).argmin())
        if (simpler := confirmed(values, fewer, usual)) is None:
            break
        found = simpler
    return found


def _varied(values: Array) -> Array:
    """Mark the columns that leave their least value often enough to be told from chance."""
    varied: Array = (values > np.fmin.reduce(values)).sum(0) > LEAST_FREEDOM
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
    shares: Array = np.where(count >= LEAST_FREEDOM + 2, 1 - explained, 1)
    return shares
