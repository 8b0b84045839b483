"""The kinds of score a replicate can give, and the statistics that follow from them.

A batch of scores reduces to a tally, and tallies add. Only those of quantiles grow with
the number of replicates.
"""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.study.moments import Moments, quantile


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

    def tally(self) -> Moments:
        """Return each entry's sums and sums of products."""
        return _moments(self)


class Mean(NamedTuple):
    """A mean or a rate over replicates: what a plain array among the scores stands for."""

    value: Any

    def tally(self) -> Moments:
        """Tally as a ratio over 1."""
        return _moments(self)


class Difference(NamedTuple):
    """One method's statistic less another's, on the same replicates."""

    first: Ratio | Mean
    second: Ratio | Mean

    def tally(self) -> Moments:
        """Return the sums of products of both methods' numerators and denominators."""
        return _moments(*self)


def _moments(*scores: Ratio | Mean) -> Moments:
    return Moments.of([part for score in scores for part in (*score, [1])[:2]])


def _contrasts(name: str, tally: Moments, signs: list[int]) -> Iterator[Estimate]:
    estimates, errors = tally.contrast(signs)
    return map(Estimate, entry_names(name, len(errors)), estimates.tolist(), errors.tolist())


def entry_names(name: str, count: int) -> list[str]:
    """Name each entry of a score."""
    if not (slot := re.search(r"\{([^{}]*\|[^{}]*)?\}", name)):
        return [name] if count == 1 else entry_names(name + " {}", count)
    labels = slot[1].split("|") if slot[1] else range(1, count + 1)
    if len(labels) != count:
        raise ValueError(f"The score {name!r} names {len(labels)} entries, but it has {count}.")
    return [f"{name[: slot.start()]}{label}{name[slot.end() :]}" for label in labels]


_Kept = list[tuple[float, Array]]  # for each chunk, a level and (entries, replicates, values)


def _quantiles(name: str, tally: _Kept) -> Iterator[Estimate]:
    (level, first), widest = tally[0], max(kept.shape[2] for _, kept in tally)
    for entry, label in enumerate(entry_names(name, len(first))):
        rows = [
            np.pad(kept[entry], ((0, 0), (0, widest - kept.shape[2])), constant_values=np.nan)
            for _, kept in tally
        ]
        yield Estimate(label, *quantile(np.concatenate(rows), level))


def _counted(values: Any, where: Any) -> tuple[Array, Array]:
    """Return a row of values for each replicate, and whether each counts."""
    rows = np.reshape(values, (len(values), -1))
    return rows, np.broadcast_to(np.reshape(where, (len(rows), -1)).astype(bool), rows.shape)


def _keep(values: Any, where: Any, level: float, pooled: bool = False) -> _Kept:
    if not 0 <= level <= 1:
        raise ValueError(f"A quantile's level must be from 0 to 1, got {level:g}.")
    rows, counts = _counted(values, where)
    kept = np.where(counts, rows.astype(np.float64), np.nan)[counts.any(1)]
    return [(level, kept[None] if pooled else kept.T[..., None])]


class Median(NamedTuple):
    """The median over the replicates `where` something holds. A vector gives one for each entry.

    The first field may hold any numbers, and not only probabilities.
    """

    probability: Any
    where: Any = True

    def tally(self) -> _Kept:
        """Keep the values that count."""
        return _keep(*self, 0.5)


class Quantile(NamedTuple):
    """Like `Median`, at any `level` from 0 to 1."""

    value: Any
    level: Any
    where: Any = True

    def tally(self) -> _Kept:
        """Keep the values that count."""
        return _keep(self.value, self.where, np.ravel(self.level)[0].item())


class PooledMedian(NamedTuple):
    """The median of all replicates' entries together, such as the sizes of all credible sets.

    `where` says which entries of the vector `value` count.
    """

    value: Any
    where: Any = True

    def tally(self) -> _Kept:
        """Keep the values that count."""
        return _keep(*self, 0.5, pooled=True)


class Raised(NamedTuple):
    """The message of the exception that ended a fit, or nothing."""

    message: Any

    def tally(self) -> list[str]:
        """Keep one message, chosen so that the chunks' order does not matter."""
        return sorted(set(self.message.tolist()) - {""})[:1]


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


Ranked = Median | Quantile | PooledMedian
Score = Mean | Ratio | Ranked | SetOutcome | Example | Raised
KINDS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Score)}
EXCEPTION = "(exception)"  # the name of a `Raised`


def as_score(value: Any, xp: Any) -> Score:
    """Read a plain array as a mean, and make every part of a score an array of that library."""
    score = value if isinstance(value, Score) else Mean(value)
    return type(score)(*map(xp.asarray, score))


def estimates(kind: str, name: str, tally: Any) -> Iterator[Estimate]:
    """Return the statistics of a tally of some kind of score, or of a `Difference`."""
    if isinstance(tally, Moments):
        return _contrasts(name, tally, [1, -1] if kind == "Difference" else [1])
    return _quantiles(name, tally)


def unusable(score: Score) -> Any:
    """Return, for each replicate or for all, whether a score has no value that can count."""
    if isinstance(score, Ranked):
        values, counts = _counted(score[0], score.where)
        return (np.isnan(values) & counts).any(1)
    found = False
    for part in score if isinstance(score, Mean | Ratio) else ():
        if part.dtype.kind == "f":
            found = found | ~np.isfinite(part).reshape(len(part), -1).all(1)
    return found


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
