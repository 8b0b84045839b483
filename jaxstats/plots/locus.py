"""A locus plot, as SVG. Matplotlib would take longer to draw a locus than SuSiE takes to fit it."""

import html
from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import log_ndtr

_LEFT, _RIGHT, _WIDTH, _HEIGHT = 60, 800, 900, 330
_PANELS = (15, 150), (175, 285)
_COLOURS = "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #bcbd22 #17becf".split()


def locus_plot(
    position: np.ndarray, z: np.ndarray, pip: np.ndarray, sets: Mapping[str, np.ndarray]
) -> str:
    """Draw −log10 p above the PIPs, with each set's variants in a colour. NaN is not drawn."""
    first, last = position.min(), position.max()
    x = _LEFT + 8 + (position - first) / max(last - first, 1) * (_RIGHT - _LEFT - 16)
    evidence = -(log_ndtr(-np.abs(z)) + np.log(2)) / np.log(10)
    most = 2 * np.ceil(max(evidence[np.isfinite(evidence)].max(initial=0), 8) / 2)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for (top, bottom), values, limit, name in zip(
        _PANELS, (evidence, pip), (most, 1), ("−log10 p", "PIP"), strict=True
    ):
        y = bottom - 5 - values / limit * (bottom - 5 - top)
        parts += [*_axis(top, bottom, limit, name), _dots(x, y, "#a5adb5", 4)]
        for place, rows in enumerate(sets.values()):
            parts.append(_dots(x[rows], y[rows], _COLOURS[place % len(_COLOURS)], 8))
    for share in np.linspace(0, 1, 5):
        at = _LEFT + 8 + share * (_RIGHT - _LEFT - 16)
        parts.append(
            _text(at, 303, f"{first + share * (last - first):,.0f}", 'text-anchor="middle"')
        )
    parts.append(_text((_LEFT + _RIGHT) / 2, 323, "position", 'text-anchor="middle"'))
    for place, name in enumerate(sets):
        colour = f'fill="{_COLOURS[place % len(_COLOURS)]}"'
        parts.append(_text(_RIGHT + 20, 25 + 18 * place, f"● {name}", colour))
    size = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    font = 'font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(parts)}</svg>'


def _axis(top: int, bottom: int, limit: float, name: str) -> Iterator[str]:
    yield f'<path d="M{_LEFT} {top - 5}V{bottom}H{_RIGHT}" fill="none" stroke="black"/>'
    for share in (0, 0.5, 1):
        y = bottom - 1 - share * (bottom - 5 - top)
        yield _text(_LEFT - 6, y, f"{share * limit:g}", 'text-anchor="end"')
    yield _text(-(top + bottom) / 2, 16, name, 'text-anchor="middle" transform="rotate(-90)"')


def _dots(x: np.ndarray, y: np.ndarray, colour: str, size: int) -> str:
    """Each pixel is drawn once, so a dense locus costs little more than a sparse one."""
    shown = np.isfinite(y)
    pixels = np.unique(np.rint(x[shown]).astype(int) * _HEIGHT + np.rint(y[shown]).astype(int))
    path = "".join(f"M{pixel // _HEIGHT} {pixel % _HEIGHT}h0" for pixel in pixels.tolist())
    return f'<path d="{path}" stroke="{colour}" stroke-width="{size}" stroke-linecap="round"/>'


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{html.escape(text)}</text>'
