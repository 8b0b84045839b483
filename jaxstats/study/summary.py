"""Reduce records to tallies, and tallies to the rows of a study's tables."""

import collections
import copy
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxstats.core import Status
from jaxstats.study.model import Published
from jaxstats.study.records import RAISED, Record, Records
from jaxstats.study.schema import suggest
from jaxstats.study.scores import (
    EXCEPTION,
    Difference,
    Estimate,
    Mean,
    Ratio,
    estimates,
    read_outcome,
    unusable,
    write_outcome,
)

Row = dict[str, Any]
Tallies = dict[tuple[str, str, str], Any]  # by method, kind of score and its name
_POOLED = "conditions pooled"


def tally(records: Records, baseline: str | None) -> Tallies:
    """Reduce a batch of replicates."""
    tallies: Tallies = {}
    for method, record in records.items():
        tallies[method, "Status", ""] = _count_statuses(record)
        paired = records[baseline].scores if baseline in records and baseline != method else {}
        for name, score in record.scores.items():
            tallies[method, type(score).__name__, name] = score.tally()
            if isinstance(score, Mean | Ratio) and isinstance(
                other := paired.get(name), Mean | Ratio
            ):
                tallies[method, "Difference", name] = Difference(score, other).tally()
    return tallies


def _count_statuses(record: Record) -> Any:
    """Count each status, and last the replicates that some statistic has to leave out."""
    lacking = np.full(len(record.status), record.scores.keys() == {EXCEPTION})
    for score in record.scores.values():
        lacking |= unusable(score)
    answered = record.status <= Status.NOT_CONVERGED
    codes = np.where(lacking & answered, np.int8(Status.NONFINITE), record.status)
    return np.r_[np.bincount(codes, minlength=RAISED + 1), lacking.sum()]


def require_baseline(outline: Row) -> None:
    """Refuse a baseline that some condition lacks."""
    baseline = outline["baseline"]
    for methods in (condition["published"] for condition in outline["conditions"]):
        if baseline is not None and baseline not in methods:
            remedy = suggest(baseline, methods)
            raise ValueError(f"baseline: no method is called {baseline!r}. {remedy}")


def merge(total: Tallies, more: Tallies) -> None:
    """Add the tallies of further replicates."""
    for key, value in more.items():
        if key in total:
            total[key] += value
        else:
            total[key] = value


def summarise(outline: Row, replicates: int, tallies: list[Tallies]) -> Row:
    """Return what summary.json holds."""
    conditions = map(summarise_condition, outline["conditions"], tallies)
    return outline | {"replicates": replicates, "conditions": list(conditions)}


def pool(summary: Row, tallies: list[Tallies], labels: Sequence[str]) -> tuple[Row, list[Tallies]]:
    """Summarise as one the conditions that differ only in these labels."""
    known = dict.fromkeys(key for each in summary["conditions"] for key in each["label"])
    for label in labels:
        if label not in known:
            raise ValueError(f"No condition has a label {label!r}. {suggest(label, known)}")
    groups: dict[str, tuple[Row, Tallies]] = {}
    for condition, own in zip(summary["conditions"], tallies, strict=True):
        kept = {key: value for key, value in condition["label"].items() if key not in labels}
        empty = {"label": kept, "facts": {_POOLED: 0}, "published": {}}
        outline, total = groups.setdefault(json.dumps(kept, sort_keys=True), (empty, {}))
        outline["facts"][_POOLED] += condition["facts"].get(_POOLED, 1)
        outline["published"] |= {method["method"]: {} for method in condition["methods"]}
        merge(total, {key: copy.copy(value) for key, value in own.items()})
    conditions = [summarise_condition(*group) for group in groups.values()]
    return summary | {"conditions": conditions}, [total for _, total in groups.values()]


def answered(summary: Row, condition: Row) -> list[Row]:
    """Leave out the methods whose every fit failed, as their scores say nothing about them."""
    every = summary["replicates"] * condition["facts"].get(_POOLED, 1)
    return [m for m in condition["methods"] if m["failed"] < every or m.get("left_out")]


def summarise_condition(outline: Row, tallies: Tallies) -> Row:
    """Return one condition's label, facts and methods."""
    methods = [
        _summarise_method(name, tallies, Published(**published))
        for name, published in outline["published"].items()
        if (name, "Status", "") in tallies
    ]
    return {"label": outline["label"], "facts": outline["facts"], "methods": methods}


def _summarise_method(method: str, tallies: Tallies, published: Published) -> Row:
    statuses = tallies[method, "Status", ""].tolist()
    failures = {code.name: statuses[code] for code in list(Status)[2:] if statuses[code]}
    failures |= {"RAISED": statuses[RAISED]} if statuses[RAISED] else {}
    summary: Row = {
        "method": method,
        "unconverged": statuses[Status.NOT_CONVERGED],
        "failed": sum(failures.values()),
        "failures": failures,
        "statistics": [],
    }
    if statuses[-1]:
        summary["left_out"] = statuses[-1]
    if published.source:
        summary["published"] = {"source": published.source, "replicates": published.replicates}
    for (owner, kind, name), sums in tallies.items():
        if owner != method or kind == "Status":
            continue
        if kind == "SetOutcome":
            summary["credible_sets"] = _outcome_rows(sums, published)
        elif kind == "Example":
            summary["example"] = sums[0] if sums else None
        elif kind == "Raised":
            summary["exception"] = min(sums, default="")
        elif kind == "Difference":
            summary.setdefault("differences", []).extend(_rows(estimates(kind, name, sums)))
        else:
            summary["statistics"] += _rows(estimates(kind, name, sums))
    if summary["statistics"] or "exception" not in summary:
        _add_published(summary, published)
    return summary


def _rows(found: Iterable[Estimate]) -> list[Row]:
    def stored(value: float) -> float | None:
        """Ten digits, so that the order in which chunks were added leaves no trace."""
        return float(f"{value:.10g}") if math.isfinite(value) else None

    return [{"statistic": n, "estimate": stored(x), "se": stored(se)} for n, x, se in found]


def _add_published(summary: Row, published: Published) -> None:
    for row in summary["statistics"]:
        count = published.counts.get(row["statistic"])
        rate = (
            published.values.get(row["statistic"])
            if count is None
            else count / published.replicates
        )
        row |= {"published": rate, "published_count": count}
    known = [row["statistic"] for row in summary["statistics"]]
    for key in [*published.counts, *published.values]:
        if key not in known and not (key.startswith("(") and "credible_sets" in summary):
            raise ValueError(
                f"methods.{summary['method']}.published: no declared statistic is called {key!r}. "
                f"They are: {'; '.join(known)}."
            )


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
