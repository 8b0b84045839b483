"""A study's report: its figures, its tables and how it was run."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxstats.plots import studies
from jaxstats.plots.page import Block, Heading, Picture, Table, as_html
from jaxstats.plots.studies import Points
from jaxstats.runner.ownership import output_path, require_ours
from jaxstats.study import figures
from jaxstats.study.figures import number
from jaxstats.study.model import describe
from jaxstats.study.summary import Row
from jaxstats.study.tables import opening, tables
from jaxstats.study.tidy import plain_statistics

_MOST_CONDITIONS, _MOST_LINES, _MOST_PANELS, _MOST_EXAMPLES = 40, 15, 4, 12
_MOST_FACETS, _MOST_STATISTICS, _MOST_TABLES = 20, 6, 200
_BARS = "Bars span two Monte Carlo standard errors each way."
_CAPTIONS = {
    "calibration": "Calibration: honest PIPs lie on the dashed line",
    "power_fdr": "Power against the false discovery rate, as the threshold or the penalty falls",
}
_Named = tuple[str, Picture]


def render_report(summary: Row, manifest: Row) -> str:
    """Return the page."""
    blocks = [*opening(summary), *(picture for _, picture in _pictures(summary, manifest))]
    blocks += [Heading("Results")] * (not summary["conditions"][0]["label"])
    blocks += [*tables(summary, _MOST_TABLES), *_provenance(manifest)]
    return as_html(summary["study"], blocks)


def write_figures(summary: Row, manifest: Row, folder: Path, suffix: str) -> None:
    """Write each of the report's figures as a file."""
    found: dict[Path, Any] = {}
    for name, picture in _pictures(summary, manifest):
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:80] or "figure"
        while (path := folder / f"{stem}.{suffix}") in found:
            stem += "-2"
        require_ours(path)
        found[path] = picture.figure
    folder.mkdir(exist_ok=True)
    for path, figure in found.items():
        with output_path(path) as scratch:
            figure.savefig(scratch, format=suffix)


def _pictures(summary: Row, manifest: Row) -> Iterator[_Named]:
    conditions = figures.drawn(summary)
    names = figures.curve_names(conditions)[:_MOST_STATISTICS]
    if figures.numeric_label(conditions):
        names = figures.plain_names(conditions)[:_MOST_STATISTICS] + names
    else:
        yield from _overview(conditions[:_MOST_CONDITIONS], len(conditions))
    for name in names:
        panels = figures.panels_of(conditions, name)
        shown = dict(list(panels.lines.items())[:_MOST_FACETS])
        caption = _CAPTIONS.get(name, _capital(name))
        caption += _part(len(shown), len(panels.lines), "panels")
        yield name, Picture(studies.faceted(panels._replace(lines=shown)), f"{caption}. {_BARS}")
    yield from _examples(conditions)
    yield from _heat_maps(manifest["correlations"])


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _part(shown: int, count: int, what: str) -> str:
    return f", in the first {shown} of {count:,} {what}" * (shown < count)


def _overview(conditions: list[Row], count: int) -> Iterator[_Named]:
    """Coverage, power and the like, for every condition and method."""
    panels: dict[str, dict[str, list[Any]]] = {}
    for place, condition in enumerate(conditions):
        for method in condition["methods"][:_MOST_LINES]:
            for row in plain_statistics(method):
                line = panels.setdefault(row["statistic"], {}).setdefault(method["method"], [])
                line.append((place, number(row["estimate"]), number(row["se"])))
    shown = {
        statistic: {method: Points(*zip(*line, strict=True)) for method, line in panel.items()}
        for statistic, panel in list(panels.items())[:_MOST_STATISTICS]
    }
    if shown:
        figure = studies.by_condition(shown, [describe(each["label"]) for each in conditions])
        caption = _capital(", ".join(shown)) + _part(len(conditions), count, "conditions")
        yield "overview", Picture(figure, f"{caption}. {_BARS}")


def _examples(conditions: list[Row]) -> Iterator[_Named]:
    for place, condition in enumerate(conditions[:_MOST_EXAMPLES], 1):
        examples = {m["method"]: m["example"] for m in condition["methods"] if m.get("example")}
        if examples:
            figure = studies.denoised(dict(list(examples.items())[:_MOST_PANELS]))
            caption = _about("The first series of the first replicate", condition)
            yield f"example {place}", Picture(figure, caption)


def _heat_maps(correlations: list[Row]) -> Iterator[_Named]:
    for place, each in enumerate(correlations, 1):
        matrix = np.array([row.split() for row in each["rows"]], int) / 100
        part = "" if len(matrix) == each["variables"] else f"first {len(matrix)} of the "
        caption = _about(f"Correlations of the {part}{each['variables']:,} variables", each)
        yield f"correlations {place}", Picture(studies.heat_map(matrix), caption)


def _provenance(manifest: Row) -> list[Block]:
    run = manifest["identity"]
    rows = [("device", f"{run['device']} ({manifest['device_model']})")]
    rows += [("precision", run["precision"]), *manifest["versions"].items()]
    rows += [(f"SHA-256 of {name}", digest) for name, digest in manifest["input_files"].items()]
    return [Heading("How it was run"), Table(["", ""], rows, 2)]


def _about(what: str, condition: Row) -> str:
    return f"{what}: {describe(condition['label'])}." if condition["label"] else f"{what}."
