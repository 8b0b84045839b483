"""A study's report: its figures, its tables and how it was run."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxstats.plots import studies
from jaxstats.plots.page import Block, Heading, Picture, Table, as_html
from jaxstats.plots.studies import Points
from jaxstats.study.model import describe
from jaxstats.study.summary import Row
from jaxstats.study.tables import curves, opening, plain_statistics, tables

_MOST_CONDITIONS, _MOST_LINES, _MOST_PANELS, _MOST_EXAMPLES = 40, 15, 4, 8
_BARS = "Bars span two Monte Carlo standard errors each way."
_CURVES = {
    ("mean PIP", "share causal"): "Calibration: honest PIPs lie on the dashed line.",
    ("FDR", "power"): "Power against the false discovery rate, as the PIP threshold falls.",
}


def render_report(summary: Row, manifest: Row) -> str:
    """Return the page."""
    conditions = summary["conditions"][:_MOST_CONDITIONS]
    blocks = opening(summary)
    if len(conditions) < len(summary["conditions"]):
        blocks.append(f"The figures show the first {len(conditions)} conditions.")
    blocks += [*_overview(conditions), *_curves(conditions), *_examples(conditions)]
    blocks += _heat_maps(manifest["correlations"])
    blocks += [Heading("Results")] * (not conditions[0]["label"])
    return as_html(summary["study"], [*blocks, *tables(summary), *_provenance(manifest)])


def _overview(conditions: list[Row]) -> Iterator[Block]:
    """Coverage, power and the like, for every condition and method."""
    panels: dict[str, dict[str, list[Any]]] = {}
    for place, condition in enumerate(conditions):
        for method in condition["methods"][:_MOST_LINES]:
            for row in plain_statistics(method):
                line = panels.setdefault(row["statistic"], {}).setdefault(method["method"], [])
                line.append((place, _number(row["estimate"]), _number(row["se"])))
    shown = {
        statistic: {method: Points(*zip(*line, strict=True)) for method, line in panel.items()}
        for statistic, panel in list(panels.items())[:_MOST_PANELS]
    }
    if shown:
        figure = studies.by_condition(shown, [describe(each["label"]) for each in conditions])
        yield Picture(figure, f"{', '.join(shown).capitalize()}. {_BARS}")


def _curves(conditions: list[Row]) -> Iterator[Block]:
    for (x, y), caption in _CURVES.items():
        lines = {}
        for condition in conditions:
            for method in condition["methods"]:
                found = curves(method)
                if x in found and found[x].keys() == found.get(y, {}).keys():
                    name = ", ".join(filter(None, [method["method"], describe(condition["label"])]))
                    parts = (x, "estimate"), (y, "estimate"), (y, "se")
                    columns = ([_number(row[k]) for row in found[c].values()] for c, k in parts)
                    lines[name] = Points(*columns)
        names = list(lines)
        for first in range(0, min(len(names), _MOST_CONDITIONS), _MOST_LINES):
            some = {name: lines[name] for name in names[first : first + _MOST_LINES]}
            yield Picture(studies.curves(some, x, y, x == "mean PIP"), f"{caption} {_BARS}")


def _examples(conditions: list[Row]) -> Iterator[Block]:
    for condition in conditions[:_MOST_EXAMPLES]:
        examples = {m["method"]: m["example"] for m in condition["methods"] if m.get("example")}
        if examples:
            figure = studies.denoised(dict(list(examples.items())[:_MOST_PANELS]))
            yield Picture(figure, _about("The first series of the first replicate", condition))


def _heat_maps(correlations: list[Row]) -> Iterator[Block]:
    for each in correlations:
        matrix = np.array([row.split() for row in each["rows"]], int) / 100
        part = "" if len(matrix) == each["variables"] else f"first {len(matrix)} of the "
        caption = _about(f"Correlations of the {part}{each['variables']:,} variables", each)
        yield Picture(studies.heat_map(matrix), caption)


def _provenance(manifest: Row) -> list[Block]:
    run = manifest["identity"]
    rows = [("device", f"{run['device']} ({manifest['device_model']})")]
    rows += [("precision", run["precision"]), *manifest["versions"].items()]
    rows += [(f"SHA-256 of {name}", digest) for name, digest in run["input file"].items()]
    return [Heading("How it was run"), Table(["", ""], rows, 2)]


def _about(what: str, condition: Row) -> str:
    return f"{what}: {describe(condition['label'])}." if condition["label"] else f"{what}."


def _number(value: float | None) -> float:
    return math.nan if value is None else value
