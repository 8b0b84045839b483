"""A study's summary as tables, for the terminal and the report."""

import collections
import math
from collections.abc import Iterator

from jaxstats.api.failures import REASONS
from jaxstats.core import Status
from jaxstats.plots.page import Block, Heading, Table
from jaxstats.study.model import describe
from jaxstats.study.summary import Row, answered
from jaxstats.study.tidy import curves, plain_statistics

_COMMONEST = 10  # outcomes to print besides the published ones
_MOST_POINTS = 20  # of a curve


def opening(summary: Row) -> list[Block]:
    """Say what was run."""
    title = [summary["title"]] if summary["title"] else []
    return [*title, f"{summary['replicates']:,} replicates, seed {summary['seed']}"]


def tables(summary: Row, most: int) -> Iterator[Block]:
    """Yield the tables of the first conditions."""
    for condition in summary["conditions"][:most]:
        methods = condition["methods"]
        if condition["label"]:
            yield Heading(describe(condition["label"]))
        for name, value in condition["facts"].items():
            yield f"{name.replace('_', ' ')}: {value:.3g}"
        yield from (_outcomes(method) for method in methods if "credible_sets" in method)
        yield _statistics(methods, answered(summary, condition), summary["baseline"])
        for method in methods:
            yield from _curve_tables(method)
            yield from _failures(method)
    if rest := summary["conditions"][most:]:
        failed = sum(method["failed"] for each in rest for method in each["methods"])
        yield (
            f"{len(rest):,} more conditions, with {failed:,} failed fits, are in statistics.csv "
            "and in the result's statistics."
        )
    methods = [method for each in summary["conditions"] for method in each["methods"]]
    for source in dict.fromkeys(m["published"]["source"] for m in methods if "published" in m):
        yield f"Published: {source}"


def _failures(method: Row) -> Iterator[Block]:
    for code, count in method["failures"].items():
        reason = f"it raised {method['exception']}" if code == "RAISED" else REASONS[Status[code]]
        yield f"{method['method']} failed {count:,} times: {reason.rstrip('.')}."
    if count := method.get("left_out"):
        yield (
            f"{method['method']} lacks a finite score in {count:,} replicates. "
            "Each statistic leaves out those that lack its own."
        )


def _outcomes(method: Row) -> Table:
    outcomes, rows = method["credible_sets"], []
    compared = outcomes[0]["published_count"] is not None
    rare = [row for row in outcomes[_COMMONEST:] if not row["published_count"]]
    for row in outcomes[:_COMMONEST] + [r for r in outcomes[_COMMONEST:] if r["published_count"]]:
        false = row["false_sets"].split()
        sets = " ".join(members + "*" * (members in false) for members in row["sets"].split())
        theirs = [_published(row, method)] * compared
        rows.append([sets, f"{row['count']:,}", f"{row['rate']:.4f}", f"{row['se']:.4f}", *theirs])
    if rare:
        rows.append([f"{len(rare)} others", f"{sum(row['count'] for row in rare):,}"])
    header = [f"{method['method']}: credible sets", "count", "rate", "MC se"]
    caption = "* holds no true effect" if any(row["false_sets"] for row in outcomes) else ""
    return Table(header + ["published"] * compared, rows, 1, caption)


def _statistics(methods: list[Row], shown: list[Row], baseline: str | None) -> Table:
    compared = any("published" in method for method in methods)
    paired = any("differences" in method for method in methods)
    rows = []
    for method in methods:
        name = method["method"]
        if method not in shown:
            rows.append([name, "no answer: see below", f"{method['failed']:,} failed"])
            continue
        differences = {row["statistic"]: _rounded(row) for row in method.get("differences", [])}
        for row in plain_statistics(method):
            difference = differences.get(row["statistic"], ["", ""]) * paired
            theirs = [_published(row, method)] * compared
            rows.append([name, row["statistic"], *_rounded(row), *difference, *theirs])
            name = ""
        rows.append([name, "unconverged / failed", f"{method['unconverged']} / {method['failed']}"])
    header = ["method", "statistic", "estimate", "MC se", *["difference", "MC se"] * paired]
    caption = f"Differences are from {baseline}, on the same replicates." * paired
    return Table(header + ["published"] * compared, rows, 2, caption)


def _curve_tables(method: Row) -> Iterator[Table]:
    """Yield a table for the curves that share their points."""
    together = collections.defaultdict(list)
    found = curves(method)
    for what, points in found.items():
        together[tuple(points)].append(what)
    for places, names in together.items():
        step = 1 if len(places) <= _MOST_POINTS else len(places) // 10
        header = [method["method"], *(cell for what in names for cell in (what, "MC se"))]
        rows = [
            [where, *(cell for what in names for cell in _rounded(found[what][where]))]
            for where in places[len(places) % step // 2 :: step]
        ]
        yield Table(header, rows, 1, f"One point in {step}; statistics.csv has all." * (step > 1))


def _published(row: Row, method: Row) -> str:
    if row["published_count"] is not None:
        return f"{row['published_count']:,} / {method['published']['replicates']:,}"
    return "" if row.get("published") is None else f"{row['published']:g}"


def _rounded(row: Row) -> list[str]:
    """Show two digits of the standard error, and the estimate to the same place."""
    places = min(max(1 - math.floor(math.log10(row["se"])), 0), 6) if row["se"] else 4
    return ["–" if row[key] is None else f"{row[key]:,.{places}f}" for key in ("estimate", "se")]
