"""Run the core on a few lengths only, so that series of many lengths share their programs."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxstats import core
from jaxstats.api.arrays import Array, in_float64
from jaxstats.runner.blas import blas_threads

BY_ROW = ("Y", "siblings", "mask", "weights", "protect", "shared")
_NARROW = 64  # so few series make extra rows cheap
_ONE_THREAD_UP_TO = 1000  # smaller decompositions gain less from threads than XLA loses


def padded_length(rows: int, series: int) -> int:
    """Round up to one of four lengths in each doubling."""
    step: int = max(32 if series <= _NARROW else 8, 2 ** (rows.bit_length() - 3))
    return -(-rows // step) * step


def suited_threads(arguments: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
    """Hold BLAS to one thread, unless the data are large."""
    small = min(_size(arguments)) <= _ONE_THREAD_UP_TO
    return blas_threads(1) if small else contextlib.nullcontext()


def run_core(arguments: Mapping[str, Any]) -> Any:
    """Return the core's result, in NumPy."""
    rows, series = _size(arguments)
    extra = padded_length(rows, series) - rows
    # As new rows they teach nothing, and as copies they hold no gap or outlier of their own.
    padded = {name: _lengthen(arguments[name], extra) for name in BY_ROW if name in arguments}
    padded["new_rows"] = arguments.get("new_rows", 0) + extra
    with suited_threads(arguments):
        result = in_float64(core.half_sibling, **{**arguments, **padded})
    cut = {name: getattr(result, name) for name in ("signal", "noise", "signal_se", "factors")}
    return dataclasses.replace(result, **jax.tree.map(lambda values: values[:rows], cut))


def _size(arguments: Mapping[str, Any]) -> tuple[int, int]:
    return len(arguments["Y"]), np.size(arguments.get("siblings", arguments["Y"])[0])


def _lengthen(values: Array, extra: int) -> Array:
    return np.concatenate([values, np.repeat(values[-1:], extra, 0)]) if extra else values
