"""The figures of a study's report."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

_MARKERS = "osD^v"
_MOST_LINES, _MOST_BARS, _COLUMNS = 6, 14, 4  # in a panel, on a line, and of panels
_LABEL = 44  # characters in a line of a row's label
_FEW_POINTS = 100  # of a series, beyond which its lines are thin
_NUMBERED = 12  # the most variables of a heat map whose cells show their values


class Points(NamedTuple):
    """One line of a plot. The bars span two standard errors each way."""

    x: Sequence[Any]
    y: Sequence[float]
    se: Sequence[float]
    x_se: Sequence[float] | None = None


class Panels(NamedTuple):
    """Named lines in titled panels, which share their axes."""

    lines: Mapping[str, Mapping[str, Points]]
    names: Sequence[str]  # of all lines in any figure, so that each keeps its colour
    x: str
    y: str
    diagonal: bool = False


def heat_map(correlation: np.ndarray) -> Figure:
    """Draw a correlation matrix."""
    figure, p = Figure(figsize=(5.6, 4.2), layout="compressed"), len(correlation)
    axes, extent = figure.subplots(), (0.5, p + 0.5, p + 0.5, 0.5)
    image = axes.imshow(correlation, "RdBu_r", vmin=-1, vmax=1, extent=extent)
    figure.colorbar(image, label="correlation")
    axes.set_xlabel("variable")
    axes.locator_params(integer=True, steps=[1, 2, 5, 10])
    if p <= _NUMBERED:
        axes.set(xticks=range(1, p + 1), yticks=range(1, p + 1))
        for (row, column), r in np.ndenumerate(correlation):
            style: dict[str, Any] = {"color": "white" if abs(r) > 0.6 else "black"}
            axes.text(column + 1, row + 1, f"{r:.2f}", ha="center", va="center", size=8, **style)
    return figure


def faceted(panels: Panels) -> Figure:
    """Draw a grid of panels. One with more lines than can be read is spread over several."""
    names = list(dict.fromkeys(name for lines in panels.lines.values() for name in lines))
    parts = -(-len(names) // _MOST_LINES)
    groups = [names[i * len(names) // parts : (i + 1) * len(names) // parts] for i in range(parts)]
    cells = [(title, group) for title in panels.lines for group in groups]
    columns = next((c for c in (5, 4, 3) if len(cells) % c == 0), min(len(cells), _COLUMNS))
    rows, side = -(-len(cells) // columns), 2.3 if columns > 2 else 3.4
    legend = 0.6 + 0.075 * max(map(len, names))
    height = max(0.6 + 0.9 * side * rows, 0.4 + 0.22 * len(names))
    figure = Figure(figsize=(0.6 + side * columns + legend, height), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    places = dict.fromkeys(
        x for lines in panels.lines.values() for p in lines.values() for x in p.x
    )
    categories = [x for x in places if isinstance(x, str)]
    handles = {}
    for axes, (title, group) in zip(grid, cells, strict=False):
        if panels.diagonal:
            axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
        for place, name in enumerate(group):
            if points := panels.lines[title].get(name):
                shift = 0.6 * ((place + 0.5) / len(group) - 0.5)
                style = _style(panels.names.index(name))
                handles[name] = _draw_line(axes, points, categories, shift, style)
        axes.set_title(textwrap.fill(title, int(13 * side)), size=9, parse_math=False)
        axes.grid(color="0.93")
        axes.spines[["top", "right"]].set_visible(False)
        if categories:
            slant: dict[str, Any] = {"rotation": 30, "ha": "right", "parse_math": False}
            axes.set_xticks(range(len(categories)), categories, **slant)
            axes.set_xlim(-0.5, len(categories) - 0.5)
        elif len(places) <= _MOST_LINES and all(isinstance(x, int) for x in places):
            axes.set_xticks(sorted(places))
    for index in range(len(cells), len(grid)):
        grid[index].remove()
        grid[index - columns].tick_params(labelbottom=True)
    figure.supxlabel(panels.x, size="medium", parse_math=False)
    figure.supylabel(panels.y, size="medium", parse_math=False)
    _legend(figure, [handles[name] for name in names], names)
    return figure


def _draw_line(
    axes: Any, points: Points, categories: list[str], shift: float, style: dict[str, Any]
) -> Any:
    x = [categories.index(x) + shift for x in points.x] if categories else points.x
    if not categories and points.x_se is None and 1 < len(x) <= _MOST_LINES:
        x = np.add(x, 0.3 * shift * np.diff(x).min()).tolist()  # so that no line hides another
    every = 1 if len(x) <= _MOST_BARS else len(x) // 6
    return axes.errorbar(
        x,
        points.y,
        2 * np.array(points.se),
        None if points.x_se is None else 2 * np.array(points.x_se),
        linewidth=1,
        linestyle="none" if categories else "-",
        errorevery=1 if categories else every,
        markevery=1 if categories else every,
        **style,
    )


def by_condition(panels: Mapping[str, Mapping[str, Points]], conditions: Sequence[str]) -> Figure:
    """Draw a panel for each statistic, with a row for each condition and a mark for each method.

    With one condition, each method has a row.
    """
    methods = list(dict.fromkeys(method for panel in panels.values() for method in panel))
    alone = len(conditions) == 1
    labels = [textwrap.fill(label, _LABEL) for label in (methods if alone else conditions)]
    height = 0.9 + len(labels) * (0.3 if alone else 0.2 + 0.1 * len(methods))
    figure = Figure(figsize=(10, max(height, 0.6 + 0.25 * len(methods))), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (statistic, panel) in zip(row, panels.items(), strict=True):
        for place, method in enumerate(methods):
            x, y, se = (np.array(part, float) for part in panel.get(method, ([], [], []))[:3])
            shift = place if alone else 0.7 * ((place + 0.5) / len(methods) - 0.5)
            axes.errorbar(y, x + shift, xerr=2 * se, linestyle="none", **_style(place))
        axes.set_xlabel(textwrap.fill(statistic, 100 // len(panels)), parse_math=False)
        if _spans_decades([y for points in panel.values() for y in points.y]):
            axes.set_xscale("log")
        else:
            axes.locator_params("x", nbins=3 if len(panels) <= _COLUMNS else 2)
            if len(panels) > _COLUMNS:  # a narrow panel has room for two long numbers
                low, high = axes.get_xlim()
                ticks = [tick for tick in axes.get_xticks() if low <= tick <= high]
                axes.set_xticks(ticks[:: max(len(ticks) - 1, 1)])
        for stripe in range(1, len(labels), 2):
            axes.axhspan(stripe - 0.5, stripe + 0.5, color="0.96", linewidth=0, zorder=0)
        axes.grid(axis="x", color="0.88")
        axes.tick_params(labelsize=9, left=False)
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_yticks(range(len(labels)), labels, parse_math=False)
    row[0].set_ylim(len(labels) - 0.5, -0.5)
    if not alone:
        _legend(figure, list(row[0].containers), methods)
    return figure


def _spans_decades(values: Sequence[float]) -> bool:
    """Whether a linear axis would crowd most of these values against zero."""
    finite = np.compress(np.isfinite(values), values)
    return bool(finite.size and 0 < 30 * finite.min() < finite.max() and finite.max() > 1)


def denoised(examples: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Draw a panel for each method: one series as measured, in truth, and as estimated."""
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    row = figure.subplots(1, len(examples), sharey=True, squeeze=False)[0]
    for axes, (method, example) in zip(row, examples.items(), strict=True):
        for name, colour in (("measured", "0.7"), ("truth", "black"), ("estimate", "C1")):
            points = np.arange(len(example[name])) + 1
            width = 1.2 if len(points) <= _FEW_POINTS else 0.6
            axes.plot(points, example[name], color=colour, linewidth=width, label=name)
        axes.locator_params("x", integer=True)
        axes.set_title(method, parse_math=False, size="medium")
        axes.set_xlabel("point")
        axes.spines[["top", "right"]].set_visible(False)
    # A glitch in the measurements would flatten all else, so it may run off the panel.
    shown = [
        np.r_[each["truth"], each["estimate"], np.quantile(each["measured"], [0.1, 0.9])]
        for each in examples.values()
    ]
    low, high, (bottom, top) = np.min(shown), np.max(shown), row[0].get_ylim()
    if low < high:
        row[0].set_ylim(max(bottom, 2 * low - high), min(top, 2 * high - low))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _style(place: int) -> dict[str, Any]:
    return {"color": f"C{place % 10}", "marker": _MARKERS[place // 10 % 5], "markersize": 4}


def _legend(figure: Figure, handles: list[Any], names: list[str]) -> None:
    legend = figure.legend(handles, names, loc="outside right upper", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
