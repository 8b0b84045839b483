"""A locus plot, as SVG. Matplotlib would take longer to draw a locus than SuSiE takes to fit it."""

import html
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import log_ndtr

_LEFT, _RIGHT, _WIDTH, _HEIGHT = 60, 800, 900, 330
_PANELS = (15, 150), (175, 285)
_COLOURS = "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #bcbd22 #17becf".split()
_LD_COLOURS = "#3b4cc0 #56b4e9 #3aa655 #f0a020 #d62728".split()


def locus_plot(
    chrom: str,
    position: np.ndarray,
    z: np.ndarray,
    pip: np.ndarray,
    r2: np.ndarray,
    sets: Mapping[str, np.ndarray],
) -> str:
    """Draw −log10 p, coloured by r² with the lead, above the PIPs, coloured by set.

    A z or PIP of NaN is not drawn, and an r² of NaN is grey. Without a chromosome, the positions
    only count the variants.
    """
    first, last = position.min(), position.max()

    def across(at: Any) -> Any:
        return _LEFT + 8 + (at - first) / max(last - first, 1) * (_RIGHT - _LEFT - 16)

    x, evidence = across(position), -(log_ndtr(-np.abs(z)) + np.log(2)) / np.log(10)
    most = 2 * np.ceil(max(evidence[np.isfinite(evidence)].max(initial=0), 8) / 2)
    level = np.minimum(np.floor(r2 * len(_LD_COLOURS)), len(_LD_COLOURS) - 1)
    by_ld = [
        (f"r² {i / 5:g}–{(i + 1) / 5:g}", level == i, colour, 5)
        for i, colour in enumerate(_LD_COLOURS if np.isfinite(r2).any() else ())
    ]
    by_set = [(n, rows, _COLOURS[i % len(_COLOURS)], 8) for i, (n, rows) in enumerate(sets.items())]
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for (top, bottom), values, limit, name, groups in zip(
        _PANELS, (evidence, pip), (most, 1), ("−log10 p", "PIP"), (by_ld, by_set), strict=True
    ):
        y = bottom - 5 - values / limit * (bottom - 5 - top)
        grey = np.isnan(r2) if groups is by_ld else slice(None)
        parts += [*_axis(top, bottom, limit, name), _dots(x[grey], y[grey], "#a5adb5", 4)]
        for place, (label, rows, colour, size) in enumerate(groups):
            parts.append(_dots(x[rows], y[rows], colour, size))
            parts.append(_text(_RIGHT + 12, top + 8 + 14 * place, f"● {label}", f'fill="{colour}"'))
    step = _round_step(last - first)
    unit, title = (1e6, f"chromosome {chrom.removeprefix('chr')} (Mb)") if chrom else (1, "variant")
    decimals = max(-int(np.floor(np.log10(step / unit) + 1e-9)), 0)
    for tick in range(-(-first // step) * step, last + 1, step):
        parts.append(f'<path d="M{across(tick):.0f} {_PANELS[1][1]}v4" stroke="black"/>')
        parts.append(
            _text(across(tick), 303, f"{tick / unit:.{decimals}f}", 'text-anchor="middle"')
        )
    parts.append(_text((_LEFT + _RIGHT) / 2, 323, title, 'text-anchor="middle"'))
    extent = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    font = 'font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {extent} {font}>{"".join(parts)}</svg>'


def _round_step(span: int) -> int:
    """Return 1, 2 or 5 times a power of ten, for three to eight ticks."""
    return int(next(s for k in range(11) for m in (1, 2, 5) if span <= 7 * (s := m * 10**k)))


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
