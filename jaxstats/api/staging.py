"""Copy a large matrix once, into the padded and aligned form that the kernels use in place."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.scope import everyday
from jaxstats.runner.pool import core_count, map_in_order

_SMALL_SIZES = (16, 64, 256, 1024, 1280)
_ALIGNMENT = 64  # JAX copies a NumPy array again unless it starts on such a boundary
_STRIPE = 2**16  # entries handled at once, so that checks read them from the cache
_THREADED_FROM = 2**22


def padded_size(p: int) -> int:
    """Round a number of variables up to one of a few sizes. Each size compiles once."""
    if p <= _SMALL_SIZES[-1]:
        return next(size for size in _SMALL_SIZES if size >= p)
    step = max(1024, 2 ** (p.bit_length() - 4))
    return -(-p // step) * step


def padded_samples(n: int, least_step: int = 64) -> int:
    """Round a number of samples up likewise. Every product reads them all, so steps are small."""
    step = max(least_step, 2 ** (n.bit_length() - 5))
    return -(-n // step) * step


def pad(values: Array, size: int, fill: float = 0) -> Array:
    """Lengthen the last axis."""
    padded = np.full((*values.shape[:-1], size), fill, values.dtype)
    padded[..., : values.shape[-1]] = values
    return padded


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Allocate a matrix that a CPU device can use without copying."""
    length = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(length + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, first_aligned(raw))


def first_aligned(values: Array) -> int:
    """Return the first place at which a view can start, if a CPU device is not to copy it."""
    return int(-values.ctypes.data % _ALIGNMENT // values.itemsize)


def each_stripe[T](work: Callable[[slice], T], rows: int, columns: int, least: int = 1) -> list[T]:
    """Apply `work` to consecutive ranges of rows, on all cores if the matrix is large."""
    height = max(_STRIPE // columns, least)
    stripes = [slice(top, min(top + height, rows)) for top in range(0, rows, height)]
    if rows * columns < _THREADED_FROM:
        return [work(stripe) for stripe in stripes]
    share = -(-len(stripes) // core_count())
    shares = [stripes[first : first + share] for first in range(0, len(stripes), share)]
    done = map_in_order(lambda mine: [work(stripe) for stripe in mine], shares, len(shares))
    return [result for results in done for result in results]


def on_device(matrix: Array) -> jax.Array:
    """Hand over a staged matrix, which must not be written to afterwards."""
    with everyday():
        held: jax.Array = jax.device_put(matrix, may_alias=True)
    return held
