"""Denoise the light in an aperture, with the pixels well outside it as siblings."""

import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.ndimage

from jaxstats.api.siblings.half_sibling import fit_series
from jaxstats.api.siblings.leak import refuse_leak
from jaxstats.io.light_curves import corrected_columns, write_light_curve
from jaxstats.io.missions import is_fits
from jaxstats.io.pixels import PixelFile, read_pixel_file
from jaxstats.io.tables import Table, check_table_name, write_table
from jaxstats.pipelines.denoising.job import Corrected, DenoiseJob
from jaxstats.pipelines.denoising.sky import sky_in_aperture
from jaxstats.pipelines.denoising.timeline import masked
from jaxstats.runner.progress import Say

_MARGIN = 1
_OFF_CENTRE = 2.5  # pixels within which a cutout's own star is sought


def denoise_pixels(job: DenoiseJob, say: Say) -> Corrected:
    """Correct the aperture's summed flux."""
    if not is_fits(job.out):
        check_table_name(job.out)
    options, source = job.pixels, read_pixel_file(job.source)
    good = source.usable(job.quality_mask) & (np.nan_to_num(source.flux) != 0).any((1, 2))
    if not good.any():
        raise ValueError(f"{job.source} has no unflagged images. Try --quality-mask 0.")
    say(f"{job.source}: {good.sum():,} cadences; {(~good).sum():,} flagged or empty left out")
    flux = source.flux[good]
    collected = np.isfinite(flux).any(0)
    aperture = _aperture(source, flux, options.aperture, say) & collected
    margin = _MARGIN if options.margin is None else options.margin
    distance = scipy.ndimage.distance_transform_cdt(~aperture, "chessboard")
    outside = collected & (distance > margin)
    if not aperture.any() or not outside.any():
        raise ValueError(
            f"The aperture holds {aperture.sum()} pixels with data, and {outside.sum()} lie more "
            f"than {margin} outside it. Both need some: change --aperture or --margin."
        )
    say(f"Siblings: the {outside.sum():,} pixels more than {margin} outside the aperture")

    time, model = pd.Index(source.time[good], name="TIME"), dict(job.model)
    raw, siblings = flux[:, aperture].sum(1, np.float64), flux[:, outside].astype(np.float64)
    if job.masks:
        model["mask"] = masked(time, job.masks)
        say(f"Masked: {model['mask'].sum():,} cadences, corrected but not fitted")
    sky = _sky(source, flux, aperture, outside, say)
    if model.get("method") == "mean":  # the background of one pixel, for each in the aperture
        siblings *= aperture.sum()
    check_leak = model.pop("check_leak", True)
    # The siblings predict the sky's changes, so only its level need come off.
    target = pd.Series(raw - sky[np.isfinite(raw)].mean(), name="flux")
    fit = fit_series(target, siblings, check_leak=False, extras=["signal_se"], **model)
    if check_leak:
        refuse_leak(raw, fit.noise.to_numpy(), siblings, pixels=True)

    error = np.linalg.norm(source.error[good][:, aperture].astype(np.float64), axis=1)
    columns = corrected_columns(
        source, good, raw - sky, error, fit.signal.to_numpy(), fit.signal_se.to_numpy()
    )
    if is_fits(job.out):
        return Corrected(
            fit, time, time, functools.partial(write_light_curve, columns, aperture, source)
        )
    table = Table(Path(), pa.table({name.lower(): values for name, values in columns.items()}))
    return Corrected(fit, time, time, functools.partial(write_table, table))


def _sky(
    source: PixelFile, flux: np.ndarray, aperture: np.ndarray, outside: np.ndarray, say: Say
) -> np.ndarray:
    if not source.holds_sky:
        return np.zeros(len(flux))
    sky, crowded = sky_in_aperture(flux, aperture, outside)
    if crowded and source.telescope == "Kepler":  # which is why the mission took none off either
        say("Sky: left in, since stars fill the image. Depths are shares of all the light")
        return np.zeros(len(flux))
    say(f"Sky: subtracted, {sky.mean():,.4g} {source.unit or 'counts'} in the aperture")
    return sky


def _aperture(source: PixelFile, flux: np.ndarray, wanted: str | None, say: Say) -> np.ndarray:
    if wanted is None and source.pipeline_aperture.any() and not source.pipeline_aperture.all():
        say(f"Aperture: the file's own, of {source.pipeline_aperture.sum()} pixels")
        return source.pipeline_aperture
    height, width = flux.shape[1:]
    rows, columns = np.indices((height, width))
    if wanted is None:
        offset = np.maximum(abs(rows - (height - 1) / 2), abs(columns - (width - 1) / 2))
        brightness = np.where(offset <= _OFF_CENTRE, np.median(np.nan_to_num(flux), 0), -np.inf)
        (row, column), size = divmod(int(brightness.argmax()), width), 3
    else:
        parts = re.fullmatch(r"(\d+),(\d+)(?:,(\d*[13579]))?", wanted.replace(" ", ""))
        if not parts or int(parts[1]) >= height or int(parts[2]) >= width:
            raise ValueError(
                f"--aperture {wanted} must be ROW,COLUMN or ROW,COLUMN,SIZE, with an odd size "
                f"and a centre inside the image of {height} rows and {width} columns, from 0."
            )
        row, column, size = map(int, parts.groups("3"))
    reason = ", the brightest pixel near the centre" * (wanted is None)
    say(f"Aperture: {size} × {size} at row {row}, column {column} (from 0){reason}")
    square: np.ndarray = np.maximum(abs(rows - row), abs(columns - column)) <= size // 2
    return square
