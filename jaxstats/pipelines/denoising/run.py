"""Check where the results go, fit, and write all of them or none."""

import contextlib
from pathlib import Path

import pyarrow as pa

from jaxstats.io.pixels import is_fits
from jaxstats.io.tables import Table, check_table_name, write_table
from jaxstats.pipelines.denoising.job import DenoiseJob, given
from jaxstats.pipelines.denoising.photometry import denoise_pixels
from jaxstats.pipelines.denoising.tables import denoise_table
from jaxstats.runner.files import atomic_path
from jaxstats.runner.progress import Say

_PICTURES = (".png", ".pdf", ".svg")


def denoise(job: DenoiseJob, say: Say = print) -> None:
    """Denoise a table or a pixel file. `say` is told what was taken for what."""
    pixels = is_fits(job.source)
    if stray := given(job.table if pixels else job.pixels):
        kind = "a pixel file" if pixels else "a table"
        raise ValueError(f"{stray[0]} does not apply to {kind}. Leave it out.")
    _check_outputs(job)
    corrected = (denoise_pixels if pixels else denoise_table)(job, say)
    with contextlib.ExitStack() as pending:
        corrected.write(pending.enter_context(atomic_path(job.out)))
        if job.diagnostics:
            frame = corrected.fit.diagnostics.rename_axis("series").reset_index()
            table = Table(Path(), pa.Table.from_pandas(frame))
            write_table(table, pending.enter_context(atomic_path(job.diagnostics)))
        if job.plot:
            figure = corrected.fit.plot(time=corrected.time)
            figure.savefig(pending.enter_context(atomic_path(job.plot)))
    say(f"Wrote {', '.join(map(str, _outputs(job)))}")


def _outputs(job: DenoiseJob) -> list[Path]:
    return [path for path in (job.out, job.diagnostics, job.plot) if path]


def _check_outputs(job: DenoiseJob) -> None:
    inputs = (job.source, job.table.groups, job.table.covariates)
    taken = {Path(path).resolve() for path in inputs if path}
    for path in _outputs(job):
        if path.resolve() in taken:
            raise ValueError(f"{path} is another file of this run, and would be lost. Rename it.")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path} cannot be written. Name a file in a folder that exists.")
        taken.add(path.resolve())
    if job.diagnostics:
        check_table_name(job.diagnostics)
    if job.plot and job.plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"{job.plot}: end the name of a plot in {', '.join(_PICTURES)}.")
