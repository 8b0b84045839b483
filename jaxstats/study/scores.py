"""The kinds of score a replicate can give, and the statistics that follow from them.

A batch of scores reduces to a tally, and tallies add, so memory does not grow with
the number of replicates.
"""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.api.arrays import Array

_BINS = 20_000


class Estimate(NamedTuple):
    """A statistic with its Monte Carlo standard error. NaN where there is nothing to count."""

    name: str
    estimate: float
    se: float


class Ratio(NamedTuple):
    """Σ numerator / Σ denominator over replicates.

    A vector gives a statistic for each entry. In its name, `{}` becomes 1, 2, …, and
    `{a|b}` becomes a and b.
    """

    numerator: Any
    denominator: Any

    def tally(self) -> Array:
        """Return, for each entry, the sums of products of (1, numerator, denominator)."""
        return _products(self)

    @staticmethod
    def estimates(name: str, tally: Array) -> Iterator[Estimate]:
        """Return each entry's ratio."""
        return _contrasts(name, tally, [1])


class Mean(NamedTuple):
    """A mean or a rate over replicates: what a plain array among the scores stands for."""

    value: Any

    def tally(self) -> Array:
        """Tally as a ratio over 1."""
        return _products(self)

    @staticmethod
    def estimates(name: str, tally: Array) -> Iterator[Estimate]:
        """Return each entry's mean."""
        return _contrasts(name, tally, [1])


class Difference(NamedTuple):
    """One method's statistic less another's, on the same replicates."""

    first: Ratio | Mean
    second: Ratio | Mean

    def tally(self) -> Array:
        """Return the sums of products of both methods' numerators and denominators."""
        return _products(*self)

    @staticmethod
    def estimates(name: str, tally: Array) -> Iterator[Estimate]:
        """Return each entry's difference."""
        return _contrasts(name, tally, [1, -1])


def _products(*scores: Ratio | Mean) -> Array:
    parts = [part for score in scores for part in (*score, [1])[:2]]
    columns = (np.reshape(part, (len(part), -1)).T for part in parts)
    terms = np.stack(np.broadcast_arrays(1.0, *columns), axis=1, dtype=np.float64)
    return np.asarray(np.einsum("kab,kcb->kac", terms, terms))


def _contrasts(name: str, tally: Array, signs: list[int]) -> Iterator[Estimate]:
    """Replicates are the independent units, so the error is the delta method's over them."""
    for label, sums in zip(entry_names(name, len(tally)), tally, strict=True):
        count, tops, bottoms = sums[0, 0], sums[0, 1::2], sums[0, 2::2]
        with np.errstate(all="ignore"):
            ratios = np.where(bottoms == 0, np.nan, tops / bottoms)
            slopes = np.r_[0, np.ravel([signs / bottoms, -ratios * signs / bottoms], "F")]
            se = np.sqrt(np.maximum(slopes @ sums @ slopes, 0) * count / (count - 1))
        yield Estimate(label, float(ratios @ signs), float(se if count > 1 else np.nan))


def entry_names(name: str, count: int) -> list[str]:
    """Name each entry of a score."""
    if not (slot := re.search(r"\{([^{}]*\|[^{}]*)?\}", name)):
        return [name] if count == 1 else entry_names(name + " {}", count)
    labels = slot[1].split("|") if slot[1] else range(1, count + 1)
    if len(labels) != count:
        raise ValueError(f"The score {name!r} names {len(labels)} entries, but it has {count}.")
    return [f"{name[: slot.start()]}{label}{name[slot.end() :]}" for label in labels]


class Median(NamedTuple):
    """The median of probabilities, over the replicates `where` something holds."""

    probability: Any
    where: Any = True

    def tally(self) -> Array:
        """Return a fine histogram for each entry."""
        values = np.reshape(self.probability, (len(self.where), -1))[self.where]
        bins = np.clip((values * _BINS).astype(int), 0, _BINS - 1)
        return np.array([np.bincount(column, minlength=_BINS) for column in bins.T])

    @staticmethod
    def estimates(name: str, tally: Array) -> Iterator[Estimate]:
        """The median's rank has standard deviation √count / 2, which gives its error."""
        for label, histogram in zip(entry_names(name, len(tally)), tally, strict=True):
            count = histogram.sum()
            ranks = count / 2 + np.array([-1, 0, 1]) * np.sqrt(count) / 2
            found = np.searchsorted(histogram.cumsum(), np.clip(ranks, 0.5, count))
            low, middle, high = (found + 0.5) / _BINS if count else np.full(3, np.nan)
            se = (high - low) / 2 if count > 1 else np.nan
            yield Estimate(label, float(middle), float(se))


Outcome = tuple[tuple[int, ...], ...]  # sorted credible sets, of variables numbered from 1
FAILED = "failed"


class SetOutcome(NamedTuple):
    """Which credible sets a replicate gave, to count how often each combination occurs."""

    members: Any  # (L, p) bool
    truth: Any  # (p,) bool
    failed: Any

    def tally(self) -> collections.Counter[tuple[Outcome | str, Outcome]]:
        """Count pairs of an outcome and its sets that hold no true effect."""
        count = len(self.members)
        bits = np.packbits(np.hstack([np.reshape(part, (count, -1)) for part in self]), axis=1)
        bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8)))
        # Sorting integers is many times faster than sorting bytes.
        codes = bits.view(np.uint64 if bits.shape[1] == 8 else f"V{bits.shape[1]}")[:, 0]
        _, examples, counts = np.unique(codes, return_index=True, return_counts=True)
        tally: collections.Counter[tuple[Outcome | str, Outcome]] = collections.Counter()
        for example, times in zip(examples, counts.tolist(), strict=True):
            rows = [row.nonzero()[0] for row in self.members[example]]
            sets = sorted(tuple((row + 1).tolist()) for row in rows if len(row))
            true = set((self.truth[example].nonzero()[0] + 1).tolist())
            false = tuple(members for members in sets if true.isdisjoint(members))
            tally[FAILED if self.failed[example] else tuple(sets), false] += times
        return tally


class Example(NamedTuple):
    """A series before and after denoising. Only the first replicate's is kept, for the report."""

    measured: Any
    truth: Any
    estimate: Any

    def tally(self) -> list[dict[str, list[float]]]:
        """Return the examples there are."""
        rounded = (np.nan_to_num(part).astype(np.float32).tolist() for part in self)
        return [dict(zip(self._fields, parts, strict=True)) for parts in zip(*rounded, strict=True)]


Score = Mean | Ratio | Median | SetOutcome | Example
KINDS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Score)}


def as_score(value: Any) -> Score:
    """Read a plain array as a mean, and make every part of a score an array."""
    score = value if isinstance(value, Score) else Mean(value)
    converted: Score = jax.tree.map(jnp.asarray, score)
    return converted


def write_outcome(outcome: Outcome | str) -> str:
    """Write sets like `(2) (3,4)`."""
    if isinstance(outcome, str):
        return outcome
    return " ".join(f"({','.join(map(str, members))})" for members in outcome) or "none"


def read_outcome(text: str) -> Outcome:
    """Read what `write_outcome` writes, in any order and spacing."""
    compact = "".join(text.split())
    if compact == "none":
        return ()
    try:
        if compact[:1] + compact[-1:] != "()":
            raise ValueError
        groups = compact[1:-1].split(")(")
        return tuple(sorted(tuple(sorted(map(int, group.split(",")))) for group in groups))
    except ValueError:
        raise ValueError(f"{text!r} is not a list of sets. Write it like (2) (3,4).") from None
