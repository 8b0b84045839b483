"""A study's summary as text tables."""

import io
import math
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from jaxstats.api.failures import REASONS
from jaxstats.core import Status
from jaxstats.study.summary import Row

_COMMONEST = 10  # outcomes to print besides the published ones


def render(summary: dict[str, Any]) -> str:
    """Return all the tables of a study."""
    text = io.StringIO()
    console = Console(file=text, width=110, markup=False, highlight=False, force_jupyter=False)
    console.print(f"{summary['study']}: {summary['title']}")
    console.print(f"{summary['replicates']:,} replicates, seed {summary['seed']}")
    for condition in summary["conditions"]:
        if condition["label"]:
            console.print("\n" + ", ".join(f"{k} = {v}" for k, v in condition["label"].items()))
        for name, value in condition["facts"].items():
            console.print(f"{name.replace('_', ' ')}: {value:.3g}")
        for method in condition["methods"]:
            if "credible_sets" in method:
                console.print(_outcomes(method))
        console.print(_statistics(condition["methods"], summary["replicates"]))
        for method in condition["methods"]:
            for code, count in method["failures"].items():
                console.print(
                    f"{method['method']} failed {count:,} times: {REASONS[Status[code]]}."
                )
    methods = [method for each in summary["conditions"] for method in each["methods"]]
    for source in dict.fromkeys(m["published"]["source"] for m in methods if "published" in m):
        console.print(f"Published: {source}")
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _table(text_columns: list[str], number_columns: list[str], caption: str = "") -> Table:
    table = Table(*text_columns, box=box.SIMPLE_HEAD, caption=caption, caption_justify="left")
    for name in number_columns:
        table.add_column(name, justify="right")
    return table


def _outcomes(method: Row) -> Table:
    rows = method["credible_sets"]
    compared = rows[0]["published_count"] is not None
    table = _table(
        [f"{method['method']}: credible sets"],
        ["count", "rate", "MC se", *["published"] * compared],
        "  * holds no true effect" if any(row["false_sets"] for row in rows) else "",
    )
    rare = [row for row in rows[_COMMONEST:] if not row["published_count"]]
    for row in rows[:_COMMONEST] + [row for row in rows[_COMMONEST:] if row["published_count"]]:
        false = row["false_sets"].split()
        sets = " ".join(members + "*" * (members in false) for members in row["sets"].split())
        theirs = [_published(row, method)] * compared
        table.add_row(sets, f"{row['count']:,}", f"{row['rate']:.4f}", f"{row['se']:.4f}", *theirs)
    if rare:
        table.add_row(f"{len(rare)} others", f"{sum(row['count'] for row in rare):,}")
    return table


def _statistics(methods: list[Row], replicates: int) -> Table:
    compared = any("published" in method for method in methods)
    table = _table(["method", "statistic"], ["estimate", "MC se", *["published"] * compared])
    for method in methods:
        name = method["method"]
        if method["failed"] == replicates:
            table.add_row(name, "no answer: see below", f"{replicates:,} failed")
            continue
        for row in method["statistics"]:
            theirs = [_published(row, method)] * compared
            table.add_row(name, row["statistic"], *_rounded(row["estimate"], row["se"]), *theirs)
            name = ""
        table.add_row(name, "unconverged / failed", f"{method['unconverged']} / {method['failed']}")
    return table


def _published(row: Row, method: Row) -> str:
    if row["published_count"] is not None:
        return f"{row['published_count']:,} / {method['published']['replicates']:,}"
    return "" if row.get("published") is None else f"{row['published']:g}"


def _rounded(estimate: float | None, se: float | None) -> list[str]:
    """Show two digits of the standard error, and the estimate to the same place."""
    places = min(max(1 - math.floor(math.log10(se)), 0), 6) if se else 4
    return ["–" if value is None else f"{value:,.{places}f}" for value in (estimate, se)]
