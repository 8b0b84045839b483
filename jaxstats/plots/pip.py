"""The PIP plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_pip(
    pip: Any, sets: Sequence[tuple[Any, float]], positions: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot inclusion probabilities. `sets` gives each credible set's variables and purity."""
    if positions is not None and len(positions) != len(pip):
        raise ValueError(f"Lengths differ: {len(positions)} positions for {len(pip)} variables.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(8, 3), layout="constrained").add_subplot()
    x = np.arange(len(pip)) if positions is None else positions
    ax.scatter(x, pip, s=8, color="0.6", linewidths=0)
    for number, (members, purity) in enumerate(sets):
        label = f"set {number}: size {len(members)}, purity {purity:.2f}"
        colour = f"C{number + (number >= 7)}"  # C7 is the grey of the rest
        ax.scatter(x[members], pip[members], s=36, color=colour, edgecolors="white", label=label)
    ax.set(xlabel="variable" if positions is None else "position", ylabel="PIP", ylim=(-0.04, 1.04))
    ax.spines[["top", "right"]].set_visible(False)
    if sets:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax
