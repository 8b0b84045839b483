"""The `jaxstats` command."""

import errno
import gc
import io
import os
import sys
import warnings
from pathlib import Path

import typer

from jaxstats.cli import denoise, finemap, study

app = typer.Typer(
    help="SuSiE fine-mapping and half-sibling regression in JAX.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(study.app, name="study")
app.command()(finemap.finemap)
app.command()(denoise.denoise)


@app.command()
def info() -> None:
    """Print the versions, the devices and the precision."""
    from jaxstats.runner.hardware import describe_machine

    for name, value in describe_machine().items():
        print(f"{name:10} {value}")


def main() -> None:
    """Run a command, and report bad input without a traceback."""
    _keep_compiled_programs()
    gc.set_threshold(100_000)  # importing and tracing make many objects, and little garbage
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that it can't show is no reason to stop
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = " Free some space and repeat the command: finished work is kept." * full
        sys.exit(f"Error: {where}{error.strerror or error}.{remedy}")
    except (ValueError, MemoryError) as error:
        sys.exit(f"Error: {error}")


def _keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, through the variables that it reads on import."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxstats"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # a read-only or missing home only costs time
        return
    if not os.access(folder, os.W_OK):
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
