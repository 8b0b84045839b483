"""Check where the results go, fit, and write all of them or none."""

import contextlib
from pathlib import Path

import pyarrow as pa

from jaxstats.io.pixels import is_fits
from jaxstats.io.tables import Table, check_table_name, write_table
from jaxstats.pipelines.denoising.photometry import denoise_pixels
from jaxstats.pipelines.denoising.request import Request, given
from jaxstats.pipelines.denoising.tables import denoise_table
from jaxstats.runner.files import atomic_path
from jaxstats.runner.progress import Say

_PICTURES = (".png", ".pdf", ".svg")


def denoise(request: Request, say: Say = print) -> None:
    """Denoise a table or a pixel file. `say` is told what was taken for what."""
    pixels = is_fits(request.source)
    if stray := given(request.table if pixels else request.pixels):
        kind = "a pixel file" if pixels else "a table"
        raise ValueError(f"{stray[0]} does not apply to {kind}. Leave it out.")
    _check_outputs(request)
    corrected = (denoise_pixels if pixels else denoise_table)(request, say)
    with contextlib.ExitStack() as pending:
        corrected.write(pending.enter_context(atomic_path(request.out)))
        if request.diagnostics:
            frame = corrected.fit.diagnostics.rename_axis("series").reset_index()
            table = Table(Path(), pa.Table.from_pandas(frame))
            write_table(table, pending.enter_context(atomic_path(request.diagnostics)))
        if request.plot:
            figure = corrected.fit.plot(time=corrected.time)
            figure.savefig(pending.enter_context(atomic_path(request.plot)))
    say(f"Wrote {', '.join(map(str, _outputs(request)))}")


def _outputs(request: Request) -> list[Path]:
    return [path for path in (request.out, request.diagnostics, request.plot) if path]


def _check_outputs(request: Request) -> None:
    inputs = (request.source, request.table.groups, request.table.covariates)
    taken = {Path(path).resolve() for path in inputs if path}
    for path in _outputs(request):
        if path.resolve() in taken:
            raise ValueError(f"{path} is another file of this run, and would be lost. Rename it.")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path} cannot be written. Name a file in a folder that exists.")
        taken.add(path.resolve())
    if request.diagnostics:
        check_table_name(request.diagnostics)
    if request.plot and request.plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"{request.plot}: end the name of a plot in {', '.join(_PICTURES)}.")
