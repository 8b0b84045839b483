"""Put the light curves of one detector on common cadences, and find each star's neighbours."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.spatial

from jaxstats.io.light_curves import LightCurve

_SAME_DETECTOR = (
    "SECTOR",
    "QUARTER",
    "CAMPAIGN",
    "CAMERA",
    "CCD",
    "CHANNEL",
    "MODULE",
    "OUTPUT",
    "OBSMODE",
)
_ARCSECONDS = {"Kepler": 3.98, "TESS": 21.0}  # across a pixel
_LIGHT_TIME = 0.012  # days: the most by which barycentric times of one moment can differ


def require_one_detector(curves: Sequence[LightCurve], paths: Sequence[Path]) -> None:
    """Refuse stars that cannot share their noise."""
    seen: dict[str, tuple[object, Path]] = {}
    for curve, path in zip(curves, paths, strict=True):
        facts = {card: curve.header.get(card) for card in _SAME_DETECTOR}
        for card, value in {"telescope": curve.telescope, **facts}.items():
            if value is not None and (first := seen.setdefault(card, (value, path)))[0] != value:
                raise ValueError(
                    f"{first[1]} has {card} {first[0]}, and {path} has {value}. Stars share their "
                    "noise only on one detector at one time, so denoise each such set by itself."
                )


def common_rows(curves: Sequence[LightCurve], paths: Sequence[Path]) -> list[np.ndarray]:
    """Return each cadence's row. Times differ between stars, so their numbers are matched."""
    numbered = all(curve.cadence[0] > 0 for curve in curves)
    longest = max(curves, key=lambda curve: len(curve.time))
    step = np.median(np.diff(np.sort(longest.time)))
    known: np.ndarray = np.empty(0, np.int32 if numbered else float)
    for curve in curves:
        own: np.ndarray = curve.cadence if numbered else curve.time
        if not np.array_equal(own, known):
            new = (
                own[np.abs(own - known[_nearest(known, own)]) > (0 if numbered else step / 2)]
                if len(known)
                else own
            )
            known = np.union1d(known, new)
    rows = [_nearest(known, curve.cadence if numbered else curve.time) for curve in curves]
    times = np.full(len(known), np.nan)
    for curve, own, path in zip(curves, rows, paths, strict=True):
        own_step = np.median(np.diff(np.sort(curve.time)))
        repeats = np.bincount(own).max() > 1
        if (
            repeats
            or abs(own_step / step - 1) > 0.25
            or (np.abs(times[own] - curve.time) > _LIGHT_TIME).any()
        ):
            raise ValueError(
                f"The cadences of {path} repeat, or don't match those of the other files. Pass "
                "light curves of one sector, quarter or campaign, with one exposure time."
            )
        times[own] = curve.time
    return rows


def _nearest(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered[:-1] + np.diff(ordered) / 2, values).astype(np.int32)


def neighbours(
    curves: Sequence[LightCurve], paths: Sequence[Path], pixels: float
) -> list[list[int]]:
    """Return for each star those within so many pixels, itself included."""
    sky = np.radians([curve.sky_position for curve in curves])
    places = np.array([curve.pixel_position for curve in curves])
    if np.isfinite(sky).all() and curves[0].telescope:
        ra, dec = sky.T
        places = np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
        places /= np.radians(_ARCSECONDS[curves[0].telescope] / 3600)
    elif not np.isfinite(places).all():
        raise ValueError(
            f"{paths[int(np.isfinite(sky).all(1).argmin())]} does not say where its star is, so "
            "its neighbours are unknown. It needs TELESCOP, RA_OBJ and DEC_OBJ in its first header."
        )
    near: list[list[int]] = list(scipy.spatial.KDTree(places).query_ball_point(places, pixels))
    for own, path in zip(near, paths, strict=True):
        if len(own) == len(curves):
            raise ValueError(
                f"No other star lies more than {pixels:g} pixels from that of {path}. "
                "Add distant stars, or lower --min-distance."
            )
    return near
