"""Check where the results go, fit, and write all of them or none."""

import contextlib
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxstats.io.missions import is_fits
from jaxstats.io.tables import Table, check_table_name, write_table
from jaxstats.pipelines.denoising.job import DenoiseJob, given
from jaxstats.pipelines.denoising.tables import denoise_table
from jaxstats.runner.ownership import output_path, require_ours
from jaxstats.runner.progress import Say

_PICTURES = (".png", ".pdf", ".svg")
_FOR_MANY_STARS = {"method": "crossfit", "family": "gaussian", "lags": 0}


def denoise(job: DenoiseJob, say: Say = print) -> None:
    """Denoise a table, a pixel file or many light curves. `say` is told what was taken for what."""
    if len(job.sources) > 1:
        from jaxstats.pipelines.denoising.stars import denoise_stars

        _check_many(job)
        denoise_stars(job, say)
        return
    if is_fits(job.source):
        from jaxstats.pipelines.denoising.photometry import denoise_pixels

        counts = ["--family"] * (job.model.get("family", "gaussian") != "gaussian")
        _refuse_stray([*given(job.table), *given(job.stars), *counts], "a pixel file")
        _check_outputs(job)
        corrected = denoise_pixels(job, say)
    else:
        flags = ["--quality-mask"] * (job.quality_mask is not None)
        _refuse_stray([*given(job.pixels), *given(job.stars), *flags], "a table")
        _check_outputs(job)
        corrected = denoise_table(job, say)
    fit = corrected.fit
    with contextlib.ExitStack() as pending:

        def write(frame: pd.DataFrame, path: Path) -> None:
            table = Table(Path(), pa.Table.from_pandas(frame.reset_index()))
            write_table(table, pending.enter_context(output_path(path)))

        corrected.write(pending.enter_context(output_path(job.out)))
        if job.diagnostics:
            write(fit.diagnostics.rename_axis("series"), job.diagnostics)
        if job.table.effects:
            write(fit.effects, job.table.effects)
        if job.table.factors:
            factors = pd.DataFrame(fit.factors).set_axis(corrected.points)
            write(factors.rename_axis(corrected.points.name or "point"), job.table.factors)
        if job.plot:
            fit.plot(time=corrected.time).savefig(pending.enter_context(output_path(job.plot)))
    say(f"Wrote {', '.join(map(str, _outputs(job)))}")


def _refuse_stray(flags: list[str], kind: str) -> None:
    if flags:
        raise ValueError(f"{flags[0]} does not apply to {kind}. Leave it out.")


def _outputs(job: DenoiseJob) -> list[Path]:
    return [path for path in (job.out, *_tables(job), job.plot) if path]


def _tables(job: DenoiseJob) -> list[Path]:
    return [path for path in (job.diagnostics, job.table.effects, job.table.factors) if path]


def _claim(path: Path, taken: set[Path]) -> None:
    if path.resolve() in taken:
        raise ValueError(f"{path} is another file of this run, and would be lost. Rename it.")
    require_ours(path)
    taken.add(path.resolve())


def _check_outputs(job: DenoiseJob) -> None:
    inputs = (job.source, job.table.groups, job.table.covariates)
    taken = {Path(path).resolve() for path in inputs if path}
    for path in _outputs(job):
        _claim(path, taken)
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path} cannot be written. Name a file in a folder that exists.")
    for path in _tables(job):
        check_table_name(path)
    if job.table.effects and not job.table.protect:
        raise ValueError("--effects needs --protect, to name the covariates.")
    if job.plot and job.plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"{job.plot}: end the name of a plot in {', '.join(_PICTURES)}.")


def _check_many(job: DenoiseJob) -> None:
    if other := next((path for path in job.sources if not is_fits(path)), None):
        raise ValueError(f"{other} is not a FITS light curve. Pass one table at a time.")
    options: dict[str, Any] = {"plot": job.plot, "diagnostics": job.diagnostics, **job.model}
    usual = {
        **_FOR_MANY_STARS,
        "folds": options.get("folds"),
        "check_leak": options.get("check_leak"),
    }
    changed = [f"--{name}" for name, value in options.items() if value != usual.get(name)]
    _refuse_stray([*given(job.table), *given(job.pixels), *changed], "many light curves")
    if options.get("folds") is not None and not 2 <= options["folds"] <= 50:
        raise ValueError("--folds must be from 2 to 50 for many light curves.")
    if job.out.is_file() or not job.out.parent.is_dir():
        raise ValueError(f"{job.out} cannot be written. Name a folder, in one that exists.")
    taken = {path.resolve() for path in job.sources}
    for path in job.sources:
        _claim(job.out / path.name, taken)
        if (job.out / path.name).is_dir():
            raise ValueError(f"{job.out / path.name} is a folder. Choose another --out.")
