"""Two signals on one stretch of the genome, and against each other, as SVG like a locus plot."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.special import log_ndtr

from jaxstats.plots.locus import _COLOURS, _HEIGHT, _WIDTH, _dots, _text

_GREY, _PALE, _BOTH = "#98a1aa", "#dde1e5", "#9467bd"
_TRACKS = (60, 540, 22, 138), (60, 540, 172, 288)  # left, right, top, bottom
_SCATTER = 620, 886, 22, 288
_MARGIN = 8
_LONGEST_TITLE = 60


class Track(NamedTuple):
    """One signal, on the variants of its locus."""

    title: str
    position: np.ndarray
    z: np.ndarray  # marginal. Where all are NaN, the Bayes factors are drawn instead
    lbf: np.ndarray
    members: np.ndarray  # the rows of its credible set


class _Panel:
    def __init__(self, box: tuple[int, int, int, int], x: np.ndarray, y: np.ndarray) -> None:
        self.left, self.right, self.top, self.bottom = box
        self._limits = [(v.min(), max(v.max(), v.min() + 1)) for v in (x, y[np.isfinite(y)])]

    def x(self, values: np.ndarray) -> Any:
        return np.interp(values, self._limits[0], (self.left + _MARGIN, self.right - _MARGIN))

    def y(self, values: np.ndarray) -> Any:
        return np.interp(values, self._limits[1], (self.bottom - _MARGIN, self.top + _MARGIN))

    def axes(self, across: str, up: str) -> Iterator[str]:
        """Draw both, with numbers on each that has a name."""
        corner = f"M{self.left} {self.top}V{self.bottom}H{self.right}"
        yield f'<path d="{corner}" fill="none" stroke="black"/>'
        middle = 'text-anchor="middle"'
        for tick in _ticks(*self._limits[0]) if across else ():
            yield _text(float(self.x(tick)), self.bottom + 16, f"{tick:,.10g}", middle)
        for tick in _ticks(*self._limits[1]):
            yield _text(self.left - 6, float(self.y(tick)) + 4, f"{tick:g}", 'text-anchor="end"')
        yield _text((self.left + self.right) / 2, self.bottom + 35, across, middle)
        turned = f'{middle} transform="rotate(-90)"'
        yield _text(-(self.top + self.bottom) / 2, self.left - 42, up, turned)

    def marks(
        self, x: np.ndarray, y: np.ndarray, layers: list[tuple[np.ndarray, str]], ringed: np.ndarray
    ) -> Iterator[str]:
        """Draw each layer's rows in its colour, and then the rings."""
        x, y = self.x(x), self.y(y)
        for rows, colour in layers:
            yield _dots(x[rows], y[rows], colour, 4 if colour in (_GREY, _PALE) else 8)
        for cx, cy in zip(x[ringed], y[ringed], strict=True):
            yield f'<circle cx="{cx:.0f}" cy="{cy:.0f}" r="7" fill="none" stroke="black"/>'


def paired_plot(first: Track, second: Track, place: np.ndarray, shared: int) -> str:
    """Draw the tracks one above the other, and their Bayes factors against each other.

    Args:
        first: The upper track.
        second: The lower one.
        place: For each of the second's variants, its row in the first, or −1.
        shared: The row in the first of the variant to ring, or −1.
    """
    rows2 = np.flatnonzero(place >= 0)
    rows1, span = place[rows2], np.concatenate([first.position, second.position])
    parts, in_set = ['<rect width="100%" height="100%" fill="white"/>'], []
    for side, (track, common) in enumerate([(first, rows1), (second, rows2)]):
        values, name = -(log_ndtr(-np.abs(track.z)) + np.log(2)) / np.log(10), "−log10 p"
        if not np.isfinite(values).any():
            values, name = track.lbf / np.log(10), "log10 BF"
        panel = _Panel(_TRACKS[side], span, np.append(values, 0))
        layers = [(np.arange(len(values)), _PALE), (common, _GREY), (track.members, _COLOURS[side])]
        title = track.title[:_LONGEST_TITLE] + "…" * (len(track.title) > _LONGEST_TITLE)
        parts += panel.axes("position" * side, name)
        parts += panel.marks(track.position, values, layers, common[rows1 == shared])
        parts.append(_text(panel.left, panel.top - 7, f"● {title}", f'fill="{_COLOURS[side]}"'))
        in_set.append(np.isin(common, track.members))
    if len(rows1):
        x, y = first.lbf[rows1] / np.log(10), second.lbf[rows2] / np.log(10)
        panel, both = _Panel(_SCATTER, x, y), in_set[0] & in_set[1]
        layers = [(np.arange(len(x)), _GREY), *zip(in_set, _COLOURS, strict=False), (both, _BOTH)]
        parts += panel.axes("log10 BF of the upper signal", "log10 BF of the lower signal")
        parts += panel.marks(x, y, layers, rows1 == shared)
        parts.append(_text(panel.left, panel.top - 7, "● in both sets", f'fill="{_BOTH}"'))
    size = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    font = 'font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(parts)}</svg>'


def _ticks(low: float, high: float) -> np.ndarray:
    ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high))
    return np.asarray(ticks[(low <= ticks) & (ticks <= high)] + 0.0)  # adding 0 turns −0 into 0
