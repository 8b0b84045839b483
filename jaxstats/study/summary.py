"""Reduce records to tallies, and tallies to the rows of a study's tables."""

import collections
import math
from typing import Any

import numpy as np

from jaxstats.core import Status
from jaxstats.study.model import Published
from jaxstats.study.program import Record
from jaxstats.study.scores import SetOutcome, read_outcome, write_outcome

Row = dict[str, Any]
Tallies = dict[tuple[str, str | None], Any]  # by method and score; None holds the statuses


def tally(records: dict[str, Record]) -> Tallies:
    """Reduce a batch of replicates."""
    tallies: Tallies = {}
    for method, record in records.items():
        tallies[method, None] = np.bincount(record.status, minlength=len(Status))
        tallies.update({(method, name): score.tally() for name, score in record.scores.items()})
    return tallies


def merge(total: Tallies, more: Tallies) -> None:
    """Add the tallies of further replicates."""
    for key, value in more.items():
        if key in total:
            total[key] += value
        else:
            total[key] = value


def summarise(method: str, scores: dict[str, Any], tallies: Tallies, published: Published) -> Row:
    """Return one method's counts, statistics and outcomes. `scores` gives their order and kinds."""
    statuses = tallies[method, None].tolist()
    failures = {code.name: statuses[code] for code in list(Status)[2:] if statuses[code]}
    summary: Row = {
        "method": method,
        "unconverged": statuses[Status.NOT_CONVERGED],
        "failed": sum(failures.values()),
        "failures": failures,
        "statistics": [],
    }
    if published.source:
        summary["published"] = {"source": published.source, "replicates": published.replicates}
    for name, score in scores.items():
        if isinstance(score, SetOutcome):
            summary["credible_sets"] = _outcome_rows(tallies[method, name], published)
            continue
        for label, estimate, se in score.estimates(name, tallies[method, name]):
            count = published.counts.get(label)
            rate = published.values.get(label) if count is None else count / published.replicates
            summary["statistics"].append(
                {
                    "statistic": label,
                    "estimate": estimate if math.isfinite(estimate) else None,
                    "se": se if math.isfinite(se) else None,
                    "published": rate,
                    "published_count": count,
                }
            )
    known = [row["statistic"] for row in summary["statistics"]]
    for key in [*published.counts, *published.values]:
        if key not in known and not (key.startswith("(") and "credible_sets" in summary):
            raise ValueError(
                f"methods.{method}.published: no declared statistic is called {key!r}. "
                f"They are: {'; '.join(known)}."
            )
    return summary


def _outcome_rows(counts: collections.Counter[Any], published: Published) -> list[Row]:
    theirs = {read_outcome(key): n for key, n in published.counts.items() if key.startswith("(")}
    replicates = counts.total()
    seen = {outcome for outcome, _ in counts}
    unseen = {(outcome, None): 0 for outcome in theirs if outcome not in seen}
    rows = []
    for (outcome, false), count in {**counts, **unseen}.items():
        rate = count / replicates
        rows.append(
            {
                "sets": write_outcome(outcome),
                "count": count,
                "rate": rate,
                "se": math.sqrt(rate * (1 - rate) / replicates),
                "false_sets": write_outcome(false) if false else "",
                "published_count": theirs.get(outcome, 0 if theirs else None),
            }
        )
    return sorted(rows, key=lambda row: (-row["count"], row["sets"], row["false_sets"]))
