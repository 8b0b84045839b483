"""Denoise many light curves of one detector, each with the distant stars as siblings."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstats.api.labels import listing
from jaxstats.api.memory import require_memory
from jaxstats.api.scope import everyday
from jaxstats.core.siblings.field import Field, correct_one, survey_field
from jaxstats.io.light_curves import (
    LightCurve,
    corrected_columns,
    read_light_curve,
    write_light_curve,
)
from jaxstats.pipelines.denoising import detector
from jaxstats.pipelines.denoising.job import DenoiseJob
from jaxstats.pipelines.denoising.timeline import masked
from jaxstats.runner.blas import blas_threads
from jaxstats.runner.ownership import output_path
from jaxstats.runner.progress import Say, progress_bar

_MIN_DISTANCE = 20  # pixels, as in Schölkopf et al. (2016)
_LEAST_CADENCES = 50
_BYTES_PER_CELL = 80


def denoise_stars(job: DenoiseJob, say: Say) -> None:
    """Write a light curve for each, under its own name, or none at all."""
    paths, curves = _read(job)
    detector.require_one_detector(curves, paths)
    rows = detector.common_rows(curves, paths)
    distance = _MIN_DISTANCE if job.stars.min_distance is None else job.stars.min_distance
    near = detector.neighbours(curves, paths, distance)
    count = max(own.max() for own in rows) + 1
    say(f"{len(curves):,} light curves on {count:,} cadences")
    say(f"Siblings: for each, the stars more than {distance:g} pixels away")
    require_memory(
        f"Denoising {len(curves):,} light curves of {count:,} cadences",
        _BYTES_PER_CELL * count * len(curves),
        "Denoise them in parts.",
    )
    changes, time = np.full((len(curves), count), np.nan, np.float32), np.zeros(count)
    for changed, curve, own in zip(changes, curves, rows, strict=True):
        changed[own], time[own] = curve.flux - np.median(curve.flux), curve.time
    mask = masked(pd.Index(time, name="TIME"), job.masks)
    if job.masks:
        say(f"Masked: {mask.sum():,} cadences, corrected but not fitted")
    if (~mask).sum() < _LEAST_CADENCES:
        raise ValueError(f"--mask leaves fewer than {_LEAST_CADENCES} cadences to fit. Mask fewer.")
    observed = ~np.isnan(changes)
    everyone = observed.sum(0)
    field = survey_field(jax.device_put(changes.T), jax.device_put(mask))
    del changes

    folds, widest, alone = job.model.get("folds") or 20, max(map(len, near)), 0
    with contextlib.ExitStack() as pending:
        pending.enter_context(_folder(job.out))
        advance = pending.enter_context(progress_bar("Correcting", len(curves), True))
        for star, (curve, own, path) in enumerate(zip(curves, rows, paths, strict=True)):
            kept = (everyone - observed[near[star]].sum(0))[own] > 0
            weights = np.zeros(count)
            weights[own] = _weights(curve.error) * kept * ~mask[own]
            if (weights > 0).sum() < _LEAST_CADENCES:
                raise ValueError(
                    f"{path} has too few cadences in common with distant stars. Leave it out."
                )
            padded = np.pad(near[star], (0, widest - len(near[star])), constant_values=len(curves))
            noise, error = (x[own[kept]] for x in _correct(field, star, padded, weights, folds))
            raw = curve.flux[kept]
            flux = (raw - noise + noise.mean()).astype(raw.dtype)
            columns = corrected_columns(
                curve, kept, raw, curve.error[kept], flux, error.astype(raw.dtype)
            )
            write_light_curve(
                columns, None, curve, pending.enter_context(output_path(job.out / path.name))
            )
            alone += (~kept).sum()
            advance(1)
    if alone:
        say(f"Left out: {alone:,} values at cadences that no distant star has")
    say(f"Wrote {len(curves):,} light curves to {job.out}")


def _read(job: DenoiseJob) -> tuple[list[Path], list[LightCurve]]:
    """Return the files that have enough usable cadences, and only those cadences."""
    found, empty = {}, []
    with progress_bar("Reading", len(job.sources), True) as advance:
        for path in job.sources:
            curve = read_light_curve(path)
            good = curve.usable(job.quality_mask) & np.isfinite(curve.flux)
            by_cadence: dict[str, Any] = {
                name: x[good] for name, x in vars(curve).items() if isinstance(x, np.ndarray)
            }
            if good.sum() < _LEAST_CADENCES:
                empty.append(path.name)
            else:
                found[path] = dataclasses.replace(curve, **by_cadence)
            advance(1)
    lacking = f"fewer than {_LEAST_CADENCES} usable cadences: {listing(empty)}"
    if len(found) < 2:
        raise ValueError(
            f"Too few light curves are left, since these have {lacking}. Try --quality-mask 0."
        )
    if empty:
        warnings.warn(f"Nothing is written for the files with {lacking}.", stacklevel=2)
    return list(found), list(found.values())


def _weights(errors: np.ndarray) -> np.ndarray:
    """A cadence without an error counts as a typical one."""
    stated = np.isfinite(errors) & (errors > 0)
    typical = np.median(errors[stated]) if stated.any() else 1
    weights: np.ndarray = (typical / np.where(stated, errors, typical).astype(float)) ** 2
    return weights


def _correct(
    field: Field, star: int, near: np.ndarray, weights: np.ndarray, folds: int
) -> list[np.ndarray]:
    with everyday(), blas_threads(1):
        return [np.asarray(x) for x in correct_one(field, np.int32(star), near, weights, folds)]


@contextlib.contextmanager
def _folder(path: Path) -> Iterator[None]:
    """Make a folder if there is none, and remove it again after a failure."""
    new = not path.exists()
    path.mkdir(exist_ok=True)
    try:
        yield
    except BaseException:
        if new:
            path.rmdir()
        raise
