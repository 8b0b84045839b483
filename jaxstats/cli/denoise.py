"""`jaxstats denoise`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxstats.cli.options import option
from jaxstats.pipelines.denoising.job import DenoiseJob, PixelOptions, StarOptions, TableOptions

_Method = Literal["crossfit", "ols", "ridge", "mean", "pca", "kernel"]


def denoise(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="A CSV, TSV, Parquet, expression BED or pixel FITS file, or many light curves.",
        ),
    ],
    out: Annotated[
        Path, option("PATH", "The same table or a light curve, corrected. For many, a folder.")
    ],
    plot: Annotated[Path | None, option("FILE", "Draw before and after: PNG, PDF or SVG.")] = None,
    diagnostics: Annotated[Path | None, option("FILE", "A table with a row per series.")] = None,
    effects: Annotated[
        Path | None, option("FILE", "A table of each --protect covariate's effects and tests.")
    ] = None,
    factors: Annotated[Path | None, option("FILE", "A table of the noise's factors.")] = None,
    target: Annotated[
        list[str] | None, option("COL", "Correct only this series. Repeatable.")
    ] = None,
    groups: Annotated[
        str | None,
        option("FILE", "Series and their groups, or a column. Siblings come from other groups."),
    ] = None,
    protect: Annotated[
        list[str] | None, option("COL", "A covariate whose effect must stay. Repeatable.")
    ] = None,
    shared: Annotated[
        list[str] | None, option("COL", "A cause that acts on many series, and stays. Repeatable.")
    ] = None,
    covariates: Annotated[
        Path | None, option("FILE", "Where --protect and --shared find them.")
    ] = None,
    mask: Annotated[
        list[str] | None, option("START:END", "Times to correct but not fit. Repeatable.")
    ] = None,
    errors: Annotated[str | None, option("COL", "Standard errors, to weight the fit.")] = None,
    layout: Annotated[
        Literal["wide", "long", "rows"] | None,
        typer.Option(help="A series in each column, a value in each row, or a series in each row."),
    ] = None,
    time: Annotated[str | None, option("COL", "The times or samples.")] = None,
    series: Annotated[str | None, option("COL", "The series' names in a long table.")] = None,
    value: Annotated[str | None, option("COL", "The measurements in a long table.")] = None,
    keep: Annotated[list[str] | None, option("COL", "Only carry it through. Repeatable.")] = None,
    use: Annotated[list[str] | None, option("COL", "Treat it as a series. Repeatable.")] = None,
    aperture: Annotated[
        str | None,
        option("ROW,COL[,SIZE]", "A square, from 0. Default: the file's own, or else 3 × 3."),
    ] = None,
    margin: Annotated[
        int | None, option("N", "Pixels between aperture and siblings. Default: 1.", min=0)
    ] = None,
    quality_mask: Annotated[
        int | None,
        option(
            "BITS", "Leave out cadences with these flags. Default: the mission's.", min=0, max=2**32
        ),
    ] = None,
    min_distance: Annotated[
        float | None, option("PIXELS", "Between a star and its siblings. Default: 20.", min=0)
    ] = None,
    family: Annotated[
        Literal["gaussian", "poisson"], typer.Option(help="Measurements, or counts.")
    ] = "gaussian",
    method: Annotated[_Method, typer.Option(help="How to predict the noise.")] = "crossfit",
    penalty: Annotated[float | None, option("X", "Default: chosen by held-out error.")] = None,
    components: Annotated[int | None, option("N", "For pca. Default: chosen likewise.")] = None,
    lags: Annotated[int, option("N", "Also use siblings this many points away.")] = 0,
    folds: Annotated[int | None, option("N", "Stretches of time to hold out in turn.")] = None,
    check_leak: Annotated[
        bool, typer.Option(help="Refuse siblings that carry the target's own signal.")
    ] = True,
) -> None:
    """Remove the noise that series share, and keep each one's own signal."""
    from jaxstats.pipelines.denoising import run

    table = TableOptions(
        layout, time, series, value, keep or (), use or (), target or (), groups, protect or (),
        covariates, errors, shared or (), effects, factors,
    )  # fmt: skip
    model: dict[str, object] = {
        "method": method,
        "family": family,
        "penalty": penalty,
        "components": components,
    }
    model |= {"lags": lags, "folds": folds, "check_leak": check_leak}
    job = DenoiseJob(
        files, out, plot, diagnostics, mask or (), table, PixelOptions(aperture, margin), model,
        StarOptions(min_distance), quality_mask,
    )  # fmt: skip
    run.denoise(job)
