"""The figures of a study's report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

_MARKERS = "osD^v"
_NUMBERED = 12  # the most variables of a heat map whose cells show their values


class Points(NamedTuple):
    """One line of a plot. The bars span two standard errors each way."""

    x: Sequence[Any]
    y: Sequence[float]
    se: Sequence[float]


def heat_map(correlation: np.ndarray) -> Figure:
    """Draw a correlation matrix."""
    figure, p = Figure(figsize=(5.2, 4.2), layout="constrained"), len(correlation)
    axes, extent = figure.subplots(), (0.5, p + 0.5, p + 0.5, 0.5)
    image = axes.imshow(correlation, "RdBu_r", vmin=-1, vmax=1, extent=extent)
    figure.colorbar(image, label="correlation")
    axes.set_xlabel("variable")
    if p <= _NUMBERED:
        axes.set(xticks=range(1, p + 1), yticks=range(1, p + 1))
        for (row, column), r in np.ndenumerate(correlation):
            style: dict[str, Any] = {"color": "white" if abs(r) > 0.6 else "black"}
            axes.text(column + 1, row + 1, f"{r:.2f}", ha="center", va="center", size=8, **style)
    return figure


def curves(lines: Mapping[str, Points], x: str, y: str, diagonal: bool) -> Figure:
    """Draw y against x for each named line."""
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    if diagonal:
        axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
    for place, points in enumerate(lines.values()):
        axes.errorbar(points.x, points.y, 2 * np.array(points.se), linewidth=1, **_style(place))
    axes.set(xlabel=x, ylabel=y)
    _finish(figure, list(lines))
    return figure


def by_condition(panels: Mapping[str, Mapping[str, Points]], conditions: Sequence[str]) -> Figure:
    """Draw a panel for each statistic, with a row for each condition and a mark for each method."""
    methods = list(dict.fromkeys(method for panel in panels.values() for method in panel))
    height = 1.3 + len(conditions) * (0.2 + 0.1 * len(methods))
    figure = Figure(figsize=(10, max(height, 0.6 + 0.25 * len(methods))), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (statistic, panel) in zip(row, panels.items(), strict=True):
        for place, method in enumerate(methods):
            x, y, se = (np.array(part, float) for part in panel.get(method, ([], [], [])))
            shift = 0.7 * ((place + 0.5) / len(methods) - 0.5)
            axes.errorbar(y, x + shift, xerr=2 * se, linestyle="none", **_style(place))
        axes.set_xlabel(statistic, parse_math=False)
        axes.locator_params("x", nbins=3)
        axes.grid(axis="x", color="0.9")
    row[0].set_yticks(range(len(conditions)), conditions, parse_math=False)
    row[0].set_ylim(len(conditions) - 0.5, -0.5)
    _finish(figure, methods)
    return figure


def denoised(examples: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Draw a panel for each method: one series as measured, in truth, and as estimated."""
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    row = figure.subplots(1, len(examples), sharey=True, squeeze=False)[0]
    for axes, (method, example) in zip(row, examples.items(), strict=True):
        for name, colour in (("measured", "0.7"), ("truth", "black"), ("estimate", "C1")):
            axes.plot(example[name], color=colour, linewidth=1.2, label=name)
        axes.set_title(method, parse_math=False, size="medium")
        axes.set_xlabel("point")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _style(place: int) -> dict[str, Any]:
    return {"color": f"C{place % 10}", "marker": _MARKERS[place // 10 % 5], "markersize": 4}


def _finish(figure: Figure, names: list[str]) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    handles: Any = figure.axes[0].containers
    legend = figure.legend(handles, names, loc="outside right upper", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
