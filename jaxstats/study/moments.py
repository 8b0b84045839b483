"""Ratios of sums over replicates and their standard errors, from sums that add across chunks."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array

_ROUNDING = 1e-14


@dataclasses.dataclass(frozen=True)
class Moments:
    """Of one or two ratios, for each entry. Replicates with a non-finite part are left out.

    Squares are taken of numerator − pivot × denominator, so that no offset can swamp them.
    """

    count: Array  # (entries,)
    sums: Array  # (entries, 2 × ratios): numerator, denominator, and so on
    pivots: Array  # (entries, ratios)
    products: Array  # (entries, 2 × ratios, 2 × ratios)

    @classmethod
    def of(cls, parts: Sequence[Any]) -> "Moments":
        """Reduce numerators and denominators, each with a row for every replicate."""
        columns = (np.reshape(part, (len(part), -1)).T for part in parts)
        terms = np.stack(np.broadcast_arrays(*columns), axis=1, dtype=np.float64)
        with np.errstate(all="ignore"):
            count, sums = np.full(len(terms), terms.shape[2]), terms.sum(2)
            if not np.isfinite(sums).all():
                finite = np.isfinite(terms).all(1, keepdims=True)
                terms = np.where(finite, terms, 0)
                count, sums = finite.sum((1, 2)), terms.sum(2)
            tops, bottoms = terms[:, ::2], terms[:, 1::2]
            weights = np.einsum("krb,krb->kr", bottoms, bottoms)
            pivots = _divide(np.einsum("krb,krb->kr", tops, bottoms), weights)
            tops -= pivots[..., None] * bottoms
            return cls(count, sums, pivots, np.einsum("kab,kcb->kac", terms, terms))

    def __add__(self, other: "Moments") -> "Moments":
        if self.sums.shape != other.sums.shape:
            raise ValueError("A score's length differs between replicates. Pad it to one length.")
        own, others = (np.einsum("kii->ki", each.products)[:, 1::2] for each in (self, other))
        with np.errstate(all="ignore"):
            pivots = self.pivots + (other.pivots - self.pivots) * _divide(others, own + others)
            products = self._about(pivots) + other._about(pivots)
        return Moments(self.count + other.count, self.sums + other.sums, pivots, products)

    def contrast(self, signs: Sequence[int]) -> tuple[Array, Array]:
        """Return the signed sum of the ratios, and its error by the delta method."""
        tops, bottoms, count = self.sums[:, ::2], self.sums[:, 1::2], self.count
        with np.errstate(all="ignore"):
            ratios, slopes = np.where(bottoms == 0, np.nan, tops / bottoms), signs / bottoms
            terms = self._about(ratios)[:, ::2, ::2] * slopes[:, None] * slopes[..., None]
            variance = terms.sum((1, 2))
            noise = _ROUNDING * np.abs(terms).sum((1, 2))
            noise += (_ROUNDING * np.abs(ratios).sum(1)) ** 2 / count
            se = np.sqrt(np.where(variance < noise, 0, variance) * count / (count - 1))
        return (ratios * signs).sum(1), np.where(count > 1, se, np.nan)

    def _about(self, pivots: Array) -> Array:
        change = np.tile(np.eye(self.products.shape[1]), (len(pivots), 1, 1))
        tops = np.arange(0, change.shape[1], 2)
        change[:, tops, tops + 1] = self.pivots - pivots
        return np.asarray(np.einsum("kab,kbc,kdc->kad", change, self.products, change))


def _divide(top: Array, bottom: Array) -> Array:
    return np.asarray(np.where(bottom == 0, 0, top / bottom))


def quantile(values: Array, level: float) -> tuple[float, float]:
    """Return a quantile and its standard error. A row holds a replicate's values, and NaN.

    The error is half the distance between the values one standard deviation of rank away.
    """
    present = ~np.isnan(values)
    ordered = np.sort(values[present])
    if not (count := len(ordered)):
        return np.nan, np.nan

    def at(share: float) -> float:
        rank = min(max(share, 0), 1) * (count - 1)
        low, high = float(ordered[int(rank)]), float(ordered[int(np.ceil(rank))])
        return low if low == high else low + (high - low) * (rank % 1)

    # Values of one replicate are dependent, which widens the rank's distribution.
    side = np.sign(np.where(present, values > (middle := at(level)), 0) - 1.0 * (values < middle))
    side = np.where(present, side - side[present].mean(), 0)
    widening = (side.sum(1) ** 2).sum() / (side**2).sum() if side.any() else 1
    spread = float(np.sqrt(widening * level * (1 - level) / count))
    se = (at(level + spread) - at(level - spread)) / 2
    return middle, se if present.any(1).sum() > 1 else np.nan
