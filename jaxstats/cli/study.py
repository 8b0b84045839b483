"""`jaxstats study`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxstats.cli.options import Device, Scheduler, option
from jaxstats.study.catalog import bundled, read_toml, write_template

app = typer.Typer(help="Run replicate studies.", no_args_is_help=True)
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The --out of a run.")]
Replicates = Annotated[int | None, option("N", "Default: the study's own.")]
Seed = Annotated[int | None, option("S", "Default: the study's own.")]
Out = Annotated[Path | None, option("DIR", "Keep the results here, or resume.")]
AllowCode = Annotated[
    bool, typer.Option("--allow-code", help="Run the Python files that the declaration names.")
]
Precision = Literal["float64", "float32"]


@app.command("list")
def list_studies() -> None:
    """List the bundled studies."""
    studies = bundled()
    width = max(map(len, studies))
    for name, path in studies.items():
        print(f"{name:{width}}  {read_toml(path)['title']}")


@app.command()
def new(file: Annotated[Path, typer.Argument(metavar="[FILE]")] = Path("study.toml")) -> None:
    """Write a commented declaration to start from."""
    print(f"Wrote {(path := write_template(file))}. Run it with: jaxstats study run {path}")


@app.command()
def run(
    study: Annotated[
        str, typer.Argument(metavar="NAME_OR_FILE", help="A bundled study or a TOML file.")
    ],
    replicates: Replicates = None,
    seed: Seed = None,
    out: Out = None,
    device: Device = None,
    precision: Precision = "float64",
    scheduler: Scheduler = None,
    chunk_size: Annotated[int | None, option("N", "The most replicates in a chunk.")] = None,
    allow_code: AllowCode = False,
) -> None:
    """Run a study and print its tables."""
    given = dict(locals())
    from jaxstats.study.engine import run_study

    print(run_study(**given), flush=True)


@app.command("all")
def run_all(
    replicates: Replicates = None,
    seed: Seed = None,
    out: Out = None,
    device: Device = None,
    precision: Precision = "float64",
    scheduler: Scheduler = None,
) -> None:
    """Run every bundled study, each into a folder of its name."""
    for name in bundled():
        run(name, replicates, seed, out and out / name, device, precision, scheduler)
        print()


@app.command()
def report(
    folder: Folder,
    baseline: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Compare the other methods with this one.")
    ] = None,
    figures: Annotated[
        Literal["svg", "pdf"] | None, typer.Option(help="Also write each figure to DIR/figures.")
    ] = None,
) -> None:
    """Summarise a stored study again, without refitting."""
    from jaxstats.study.revisit import report_study

    print(report_study(folder, baseline=baseline, figures=figures))


@app.command()
def replay(
    folder: Folder,
    index: Annotated[int, typer.Argument(help="The replicate, from 0.")],
    condition: Annotated[int, typer.Option(help="Its condition, from 1.")] = 1,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save every array in this .npz file.")
    ] = None,
    allow_code: AllowCode = False,
) -> None:
    """Show one replicate's data and fits."""
    from jaxstats.study.revisit import replay_study, save_replicate

    replicate = replay_study(folder, index, condition=condition, allow_code=allow_code)
    if out is not None:
        save_replicate(replicate, out)
    print(replicate)
