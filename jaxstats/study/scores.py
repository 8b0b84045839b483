"""The kinds of score a replicate can give, and the statistics that follow from them.

A batch of scores reduces to a tally, and tallies add, so memory does not grow with
the number of replicates.
"""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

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
    """Σ numerator / Σ denominator over replicates. With denominator 1, a mean or a rate.

    A vector gives one statistic for each entry; `{}` in its name becomes 1, 2, ….
    """

    numerator: Any
    denominator: Any = 1

    def tally(self) -> Array:
        """Return, for each entry, the sums of products of (1, numerator, denominator)."""
        top, bottom = (np.reshape(part, (len(part), -1)).T for part in self)
        terms = np.stack(np.broadcast_arrays(1.0, top, bottom), axis=1, dtype=np.float64)
        return np.einsum("kab,kcb->kac", terms, terms)  # type: ignore[no-any-return]

    @staticmethod
    def estimates(name: str, tally: Array) -> Iterator[Estimate]:
        """Replicates are the independent units, so the error is the delta method's over them."""
        for entry, sums in enumerate(tally, 1):
            count, top, bottom = sums[0]
            ratio = top / bottom if bottom else np.nan
            contrast = np.array([0, 1, -ratio])
            squares = np.maximum(contrast @ sums @ contrast, 0)
            defined = count > 1 and bottom
            se = np.sqrt(squares * count / (count - 1)) / abs(bottom) if defined else np.nan
            yield Estimate(name.replace("{}", str(entry)), float(ratio), float(se))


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
        for entry, histogram in enumerate(tally, 1):
            count = histogram.sum()
            ranks = count / 2 + np.array([-1, 0, 1]) * np.sqrt(count) / 2
            found = np.searchsorted(histogram.cumsum(), np.clip(ranks, 0.5, count))
            low, middle, high = (found + 0.5) / _BINS if count else np.full(3, np.nan)
            se = (high - low) / 2 if count > 1 else np.nan
            yield Estimate(name.replace("{}", str(entry)), float(middle), float(se))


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


Score = Ratio | Median | SetOutcome


def as_score(value: Any) -> Score:
    """Read a plain array as a mean, and make every part of a score an array."""
    score = value if isinstance(value, Score) else Ratio(value)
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
