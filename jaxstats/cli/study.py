"""`jaxstats study`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxstats.study.catalog import bundled, read_toml

app = typer.Typer(help="Run replicate studies.", no_args_is_help=True)


@app.command("list")
def list_studies() -> None:
    """List the bundled studies."""
    studies = bundled()
    width = max(map(len, studies))
    for name, path in studies.items():
        print(f"{name:{width}}  {read_toml(path)['title']}")


@app.command()
def run(
    study: Annotated[
        str, typer.Argument(metavar="NAME_OR_FILE", help="A bundled study or a TOML file.")
    ],
    replicates: Annotated[int | None, typer.Option(help="Default: the study's own.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: the study's own.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the results here.")] = None,
) -> None:
    """Run a study and print its tables."""
    from jaxstats.study.engine import run_study

    print(run_study(study, replicates=replicates, seed=seed, out=out))
