"""Half-sibling regression against scikit-learn and, with the reference data, lightkurve."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from astropy.io import fits
from astropy.table import Table
from sklearn.linear_model import RidgeCV

from benchmarks import real_data
from benchmarks.harness import Row, cold, once, warm
from jaxstats import core, half_sibling

# lightkurve holds pandas back, so it has an environment of its own.
LIGHTKURVE = os.environ.get("LIGHTKURVE_PYTHON") or str(
    Path(__file__).parents[1] / ".peers/lightkurve/bin/python"
)
_DENOISE = sys.executable, "-m", "jaxstats", "denoise"
_PENALTIES = np.logspace(-2, 5, 12)
_GENES = """
import sys, numpy, jaxstats
jaxstats.half_sibling(numpy.load(sys.argv[1]), groups=numpy.load(sys.argv[2]))
"""
_PLD = """
import json, sys, timeit, numpy, lightkurve
pixels = lightkurve.read(sys.argv[1], quality_bitmask="hardest")
aperture = numpy.zeros(pixels.shape[1:], bool)
aperture[4:7, 6:9] = True
correct = lambda: lightkurve.PLDCorrector(pixels, aperture_mask=aperture).correct()
theirs = correct()
figures = [numpy.median(timeit.repeat(correct, number=1, repeat=3)), theirs.estimate_cdpp().value]
print(json.dumps(figures + [lightkurve.read(f).estimate_cdpp().value for f in sys.argv[2:]]))
"""


def _series(points: int, count: int) -> np.ndarray:
    rng = np.random.default_rng(1)
    shared = rng.normal(size=(points, 5)) @ rng.normal(size=(5, count))
    return shared + rng.normal(size=(points, count))


def _ridge_loop(Y: np.ndarray, groups: np.ndarray, most: int | None = None) -> float:
    """Time a fit for each group, or for the `most` first ones and scale up."""

    def fit(own: np.ndarray) -> np.ndarray:
        X = Y[:, ~own]
        return RidgeCV(_PENALTIES, alpha_per_target=True).fit(X, Y[:, own]).predict(X)

    fit(groups == 0)
    timed = np.unique(groups)[:most]
    seconds = once(lambda: [fit(groups == group) for group in timed])
    return seconds * (groups.max() + 1) / len(timed)


def _every_series(folder: Path) -> Iterator[Row]:
    for points, count, most in (
        (20, 10, None),
        (1000, 300, None),
        (10_000, 300, 5),
        (1000, 3000, 5),
    ):
        Y, size = _series(points, count), f"{points:,} points × {count:,} series"
        peer = {"RidgeCV loop": _ridge_loop(Y, np.arange(count), most)}
        first = f"first call {once(partial(half_sibling, Y)):.1f} s"
        scaled = f"; the loop is scaled up from {most} series" if most else ""
        yield Row(f"`half_sibling`, {size}", warm(partial(half_sibling, Y)), peer, first + scaled)
        if most:
            continue
        with jax.enable_x64(True):
            compiled = partial(jax.jit(core.half_sibling), jax.device_put(Y))
            first = f"first call {once(lambda f=compiled: jax.block_until_ready(f())):.1f} s"
            seconds = warm(lambda f=compiled: jax.block_until_ready(f()))
        yield Row(f"`core` under `jit`, {size}", seconds, peer, first)
        pd.DataFrame(Y).add_prefix("s").to_csv(folder / "wide.csv", float_format="%.5f")
        yield from _command(f"CSV of {size}", folder / "wide.csv", folder / "out.csv")


def _genes(folder: Path) -> Iterator[Row]:
    Y, rng = _series(500, 20_000), np.random.default_rng(2)
    chromosome = np.sort(rng.choice(22, Y.shape[1], p=np.linspace(5, 1, 22) / 66))
    np.save(folder / "groups.npy", chromosome)
    gappy = np.where(rng.random(Y.shape) < 0.01, np.nan, Y)
    peer = {"RidgeCV for each chromosome": _ridge_loop(Y, chromosome)}
    for name, values in (("complete", Y), ("1% missing", gappy)):
        np.save(folder / "Y.npy", values)
        fresh, peak = cold(sys.executable, "-c", _GENES, folder / "Y.npy", folder / "groups.npy")
        seconds = warm(partial(half_sibling, values, groups=chromosome), 3)
        note = f"a fresh process takes {fresh:.1f} s and {peak:,.0f} MB"
        note += "; the peer, which refuses NaN, had complete data" * (values is gappy)
        yield Row(f"500 samples × 20,000 genes, {name}", seconds, peer, note)
    index = np.arange(Y.shape[1])
    places = pd.DataFrame({"#chr": chromosome, "start": index, "end": index + 1, "id": index})
    bed = places.join(pd.DataFrame(gappy.T.round(4)).add_prefix("S"))
    bed.to_csv(folder / "genes.bed", sep="\t", index=False)
    yield from _command("BED of those genes, 1% missing", folder / "genes.bed", folder / "out.bed")


def _command(work: str, source: Path, out: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "cached"):
            out.unlink(missing_ok=True)
            seconds, peak = cold(*_DENOISE, source, "--out", out, cache=cache)
            yield Row(f"CLI, {work}, {state}", seconds, note=f"{peak:,.0f} MB")


def _stars(folder: Path, count: int = 1000, cadences: int = 18_000) -> Iterator[Row]:
    rng, rows = np.random.default_rng(3), np.arange(cadences)
    sources = np.c_[np.exp(-rows / 600), np.sin(rows / 2500), rows % 2000 / 2000]
    paths = [folder / f"star{star}.fits" for star in range(count)]
    for path in paths:
        flux = 1e4 + 30 * (sources @ rng.normal(1, 1, 3) + rng.normal(size=cadences))
        columns = {"TIME": 1500 + rows / 720, "CADENCENO": 1 + rows, "SAP_FLUX": flux.astype("f4")}
        columns["SAP_FLUX_ERR"] = rng.uniform(25, 35, cadences).astype("f4")
        columns["QUALITY"] = 32 * (rng.random(cadences) < 0.01).astype("i4")
        cards = {"TELESCOP": "TESS", "RA_OBJ": rng.uniform(0, 12), "DEC_OBJ": rng.uniform(0, 12)}
        units = [fits.PrimaryHDU(header=fits.Header(cards)), fits.table_to_hdu(Table(columns))]
        fits.HDUList(units).writeto(path)
    seconds, peak = cold(*_DENOISE, *paths, "--out", folder / "stars")
    work = f"CLI, {count:,} light curves of {cadences:,} cadences, cold"
    yield Row(work, seconds, note=f"{peak:,.0f} MB")


def _real(data: Path, folder: Path) -> Iterator[Row]:
    note = "depth {:.2f}%, scatter {:,.0f} ppm".format(*real_data.wasp43(data))
    yield Row("WASP-43b, r band", warm(partial(real_data.wasp43, data)), note=note)
    note = "by month {:.1%}; kept of chrY {:.1%}, of injected {:.1%}"
    note = note.format(*real_data.gse5859(data))
    yield Row(
        "GSE5859, read and fitted twice", warm(partial(real_data.gse5859, data), 1), note=note
    )

    source, plain, lagged = data / real_data.K2, folder / "k2.fits", folder / "lagged.fits"
    yield from _command("K2 pixel file", source, plain)
    cold(*_DENOISE, source, "--out", lagged, "--lags", 1)
    command = LIGHTKURVE, "-W", "ignore", "-c", _PLD, source, plain, lagged
    pld, theirs, *ours = json.loads(subprocess.check_output(command).splitlines()[-1])
    pixels = real_data.photometry(source, 5, 7)[1:]
    for lags, cdpp in enumerate(ours):
        fit = partial(half_sibling, *pixels, lags=lags)
        note = f"CDPP {cdpp:,.0f} ppm (PLD {theirs:,.0f}), "
        note += f"point to point {real_data.point_to_point(fit().signal):,.0f} ppm"
        for days in () if lags else (3 / 24, 2):
            kept = real_data.dips_kept(data, days, 10)
            note += f"; {24 * days:g} h dips {kept.mean():.1%} ({kept.min():.1%}–{kept.max():.1%})"
        yield Row(f"K2 pixels, lags={lags}", warm(fit, 3), {"lightkurve PLD": pld}, note)


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from _every_series(Path(name))
        yield from _genes(Path(name))
        yield from _stars(Path(name))
        if reference := os.environ.get("JAXSTATS_REFERENCE_DATA"):
            yield from _real(Path(reference, "halfsib/real"), Path(name))
