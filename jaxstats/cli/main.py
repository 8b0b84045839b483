"""The `jaxstats` command."""

import collections
import errno
import gc
import io
import os
import sys
import warnings
from typing import Any

import typer
import typer.core

from jaxstats.cli import coloc, denoise, finemap, study
from jaxstats.runner.cluster import share_gpus
from jaxstats.runner.compile_cache import use_jax_cache
from jaxstats.runner.pool import core_count, visible_cores

app = typer.Typer(
    help="SuSiE fine-mapping and half-sibling regression in JAX.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(study.app, name="study", callback=use_jax_cache)
app.command()(finemap.finemap)
app.command()(coloc.coloc)
app.command()(denoise.denoise)


@app.command()
def info() -> None:
    """Print the versions, the devices and the precision."""
    from jaxstats.runner.hardware import describe_machine

    for name, value in describe_machine().items():
        print(f"{name:10} {value}")


class _Command(typer.core.TyperCommand):
    """Refuses a repeated option that takes one value, where the parser would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = collections.Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, times in given.items():
            if times > 1 and not option.multiple:
                ctx.fail(f"{option.opts[0]} is given {times} times, but takes one value. Keep one.")
        return super().parse_args(ctx, args)


for _command in (*app.registered_commands, *study.app.registered_commands):
    _command.cls = _Command


def main() -> None:
    """Run a command, and report bad input without a traceback."""
    _keep_within_quota()
    share_gpus()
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


def _keep_within_quota() -> None:
    """XLA, BLAS and Arrow start a thread for each core that they see, unless told on import."""
    if core_count() < visible_cores():
        for name in ("PJRT_NPROC", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, str(core_count()))
