"""Series before and after half-sibling regression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from matplotlib.figure import Figure

_COLOURS = {"before": "#8a8a8a", "after": "#0b62a4"}


def before_and_after(
    time: Any,
    before: npt.NDArray[Any],
    after: npt.NDArray[Any],
    masked: npt.NDArray[Any],
    names: Sequence[str],
) -> Figure:
    """Draw a row for each series: both on one scale at the left, and the signal enlarged."""
    label = getattr(time, "name", None)
    time = np.asarray(time)
    if time.ndim != 1 or time.dtype.kind not in "iufM":
        time, label = np.arange(len(before)), "row"
    figure = Figure(figsize=(11, 0.8 + 2 * len(names)), layout="constrained")
    rows = figure.subplots(len(names), 2, sharex=True, squeeze=False)
    style: dict[str, Any] = {"marker": ".", "markersize": 3, "linewidth": 0.7 * (len(time) <= 200)}
    for index, (name, (both, enlarged)) in enumerate(zip(names, rows, strict=True)):
        both.plot(time, before[:, index], color=_COLOURS["before"], label="before", **style)
        both.set_ylabel(name, parse_math=False)
        for axes in (both, enlarged):
            axes.plot(time, after[:, index], color=_COLOURS["after"], label="after", **style)
            axes.spines[["top", "right"]].set_visible(False)
            if masked[:, index].any():
                band = axes.get_xaxis_transform()
                shade: dict[str, Any] = {"color": "#f2c14e", "alpha": 0.25, "linewidth": 0}
                axes.fill_between(
                    time, 0, 1, where=masked[:, index], transform=band, label="masked", **shade
                )
    rows[0, 0].set_title("Before and after")
    rows[0, 1].set_title("After")
    for axes in rows[-1]:
        axes.set_xlabel(str(label or "time"), parse_math=False)
    if time.dtype.kind == "M":
        figure.autofmt_xdate()
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure
