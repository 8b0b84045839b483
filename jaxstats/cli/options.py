"""Options that several commands share."""

from typing import Annotated, Any, Literal

import typer


def option(metavar: str, text: str, **limits: Any) -> Any:
    """Declare an option whose help says what its default is."""
    return typer.Option(metavar=metavar, help=text, show_default=False, **limits)


Device = Annotated[Literal["cpu", "gpu"] | None, typer.Option(help="Default: any GPUs there are.")]
Scheduler = Annotated[str | None, option("ADDRESS", "Work on the Dask cluster at this address.")]
