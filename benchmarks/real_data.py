"""How well the default does on real photometry and expression, for the tests and the benchmark."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from jaxstats import half_sibling
from jaxstats.io.pixels import read_pixel_file

K2 = "ktwo221312395-c92_lpd-targ.fits.gz"
TESS = "tess-s0019-1-3_65.489205_28.443210_10x10_astrocut.fits"


def wasp43(folder: Path) -> tuple[float, float]:
    """Return the transit's depth in per cent, and the scatter outside it in ppm."""
    stars = pd.read_csv(folder / "wasp43_r.csv")
    time, target = stars.pop("mjd"), stars.pop("star0")
    transit, floor = time.between(58168.058, 58168.113), time.between(58168.075, 58168.096)
    flux = half_sibling(target, stars, mask=transit).signal
    flux /= flux[~transit].mean()
    return 100 * (1 - flux[floor].mean()), 1e6 * flux[~transit].std()


def photometry(path: Path, row: int, column: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the times, a 3 × 3 aperture's flux, and the pixels outside the 5 × 5."""
    source = read_pixel_file(path)
    good = (source.quality == 0) & np.isfinite(source.flux).all((1, 2))
    flux, (rows, columns) = source.flux[good].astype(float), np.indices(source.flux.shape[1:])
    distance = np.maximum(abs(rows - row), abs(columns - column))
    return source.time[good], flux[:, distance <= 1].sum(1), flux[:, distance > 2]


def point_to_point(flux: np.ndarray) -> float:
    """Return the sd of successive differences over √2, in ppm."""
    return 1e6 * np.diff(flux).std() / 2**0.5 / flux.mean()


def dips_kept(folder: Path, days: float, places: int) -> np.ndarray:
    """Return the share kept of a 1% dip, put at each of some evenly spread times in K2's data."""
    time, flux, siblings = photometry(folder / K2, 5, 7)
    plain, kept = half_sibling(flux, siblings).signal, []
    for centre in np.quantile(time, (np.arange(places) + 0.5) / places):
        inside = abs(time - centre) < days / 2
        dip = -0.01 * flux * inside
        change = half_sibling(flux + dip, siblings).signal - plain
        kept.append((change[inside].mean() - change[~inside].mean()) / dip[inside].mean())
    return np.array(kept)


def gse5859(folder: Path) -> tuple[float, float, float]:
    """Return the share of autosomal probes that differ by month, and of two sex effects kept.

    Those are chrY's, and one of 0.5 that is added to 200 random probes.
    """
    raw, samples, probes = (
        pd.read_csv(folder / f"gse5859_{name}", index_col=0)
        for name in ("expression.csv.gz", "samples.csv", "probes.csv")
    )
    sex, on_y = samples.group, probes.chrom == "chrY"

    def corrected(values: pd.DataFrame) -> pd.DataFrame:
        return half_sibling(values, groups=probes.chrom, protect=sex).signal

    def by_sex(values: pd.DataFrame) -> pd.Series:
        return values[sex == 1].mean() - values[sex == 0].mean()

    signal = corrected(raw)
    design = np.c_[np.ones(len(sex)), sex, samples.date.str[5:7] == "10"]
    slopes, squares = np.linalg.lstsq(design, signal.loc[:, ~on_y & (probes.chrom != "chrX")])[:2]
    freedom = len(sex) - 3
    t = slopes[2] / np.sqrt(squares / freedom * np.linalg.inv(design.T @ design)[2, 2])
    chosen = np.random.default_rng(0).permutation(len(probes)) < 200
    injected = by_sex(corrected(raw + np.outer(sex, 0.5 * chosen)) - signal)[chosen].mean() / 0.5
    kept = by_sex(signal)[on_y] @ by_sex(raw)[on_y] / (by_sex(raw)[on_y] ** 2).sum()
    return (2 * stats.t.sf(abs(t), freedom) < 0.05).mean(), kept, injected
