"""Choose the panels and lines that show a study's statistics."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from jaxstats.plots import studies
from jaxstats.plots.studies import Panels, Points
from jaxstats.study.model import describe
from jaxstats.study.schema import suggest
from jaxstats.study.summary import Row, answered
from jaxstats.study.tidy import curves, place, plain_statistics

PAIRED_CURVES = {"calibration": ("mean PIP", "share causal"), "power_fdr": ("FDR", "power")}
_MOST_PANELS = 60


def plot(
    summary: Row,
    statistic: str | None,
    x: str | None = None,
    methods: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
) -> Figure:
    """Draw one statistic or curve. The arguments are those of `StudyResult.plot`."""
    conditions = _select(drawn(summary), methods, where or {})
    known = plain_names(conditions) + curve_names(conditions)
    statistic = next(iter(known), "") if statistic is None else statistic
    if statistic not in known:
        raise ValueError(f"There is no statistic {statistic!r}. {suggest(statistic, known)}")
    panels = panels_of(conditions, statistic, x)
    if len(panels.lines) > _MOST_PANELS:
        raise ValueError(
            f"That would take {len(panels.lines):,} panels. Choose some conditions with where=."
        )
    return studies.faceted(panels)


def drawn(summary: Row) -> list[Row]:
    """Return the conditions, with the methods that have something to draw."""
    return [each | {"methods": answered(summary, each)} for each in summary["conditions"]]


def plain_names(conditions: list[Row]) -> list[str]:
    """Name the statistics that are no part of a curve."""
    methods = (method for each in conditions for method in each["methods"])
    return list(dict.fromkeys(row["statistic"] for m in methods for row in plain_statistics(m)))


def curve_names(conditions: list[Row]) -> list[str]:
    """Name the curves: the pairs that go together, and any other against its points."""
    names: dict[str, None] = {}
    for found in (curves(method) for each in conditions for method in each["methods"]):
        paired = [name for name, pair in PAIRED_CURVES.items() if set(pair) <= found.keys()]
        used = {what for name in paired for what in PAIRED_CURVES[name]}
        names |= dict.fromkeys(paired + [what for what in found if what not in used])
    return list(names)


def numeric_label(conditions: list[Row]) -> str | None:
    """Return the label that takes the most numbers, if any takes two."""
    counts = {
        key: len({each["label"][key] for each in conditions})
        for key in conditions[0]["label"]
        if all(type(each["label"].get(key)) in (int, float) for each in conditions)
    }
    return max((key for key in counts if counts[key] > 1), key=counts.__getitem__, default=None)


def panels_of(conditions: list[Row], statistic: str, x: str | None = None) -> Panels:
    """Give a curve a panel for each condition, and a number one for each value of the labels."""
    if statistic not in plain_names(conditions):
        return _curve_panels(conditions, statistic)
    shared = [key for key in conditions[0]["label"] if all(key in c["label"] for c in conditions)]
    if x is not None and x not in shared:
        raise ValueError(f"x: not every condition has a label {x!r}. {suggest(x, shared)}")
    x = x or numeric_label(conditions)
    numeric = all(type(each["label"].get(x)) in (int, float) for each in conditions)
    found: dict[str, dict[str, list[Any]]] = {}
    for condition in conditions:
        label = condition["label"]
        title = describe({key: value for key, value in label.items() if x and key != x})
        at = label[x] if numeric else describe({x: label[x]} if x else label)
        for method in condition["methods"]:
            for row in plain_statistics(method):
                if row["statistic"] == statistic:
                    line = found.setdefault(title, {}).setdefault(method["method"], [])
                    line.append((at, number(row["estimate"]), number(row["se"])))
    lines = {
        title: {
            name: Points(*zip(*(sorted(line) if numeric else line), strict=True))
            for name, line in panel.items()
        }
        for title, panel in found.items()
    }
    return Panels(lines, _method_names(conditions), x if x and numeric else "", statistic)


def _curve_panels(conditions: list[Row], name: str) -> Panels:
    x, y = PAIRED_CURVES.get(name, ("", name))
    lines: dict[str, dict[str, Points]] = {}
    for condition in conditions:
        for method in condition["methods"]:
            found = curves(method)
            points = [at for at in found.get(y, ()) if not x or at in found.get(x, ())]
            if not points:
                continue
            ys, errors = ([number(found[y][at][k]) for at in points] for k in ("estimate", "se"))
            if x:
                xs, wide = ([number(found[x][at][k]) for at in points] for k in ("estimate", "se"))
                line = Points(xs, ys, errors, wide)
            else:
                places = [place(found[y][at]["statistic"])["threshold"] for at in points]
                line = Points(points if None in places else places, ys, errors)
            lines.setdefault(describe(condition["label"]), {})[method["method"]] = line
    return Panels(lines, _method_names(conditions), x, y, diagonal=name == "calibration")


def _select(
    conditions: list[Row], methods: Sequence[str] | None, where: Mapping[str, Any]
) -> list[Row]:
    kept = [c for c in conditions if all(c["label"].get(k) == v for k, v in where.items())]
    if not kept:
        example = conditions[0]["label"]
        raise ValueError(f"where: no condition has {dict(where)}. The first has {example}.")
    known = _method_names(kept)
    names = [methods] if isinstance(methods, str) else methods or known
    for name in names:
        if name not in known:
            raise ValueError(f"methods: none is called {name!r}. {suggest(name, known)}")
    return [c | {"methods": [m for m in c["methods"] if m["method"] in names]} for c in kept]


def _method_names(conditions: list[Row]) -> list[str]:
    return list(dict.fromkeys(m["method"] for each in conditions for m in each["methods"]))


def number(value: float | None) -> float:
    """Read a stored estimate."""
    return math.nan if value is None else value
