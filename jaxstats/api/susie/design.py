"""Individual data, checked and staged in one pass, for any number of outcomes."""

from typing import Any

import jax
import numpy as np

from jaxstats.api.arrays import Array, require_finite
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import aligned_zeros, each_stripe, on_device, pad, padded_size

_MISSING_CALLS = -9, -127, -128, -999  # as readers of genotypes write them
_TILE = 256  # of samples, within which transposing stays in the cache


def stage_design(
    name: str, X: Array, rows: int, intercept: bool, copies: int
) -> tuple[jax.Array, Any]:
    """Return X', padded with zeros to `rows` samples, less an offset for each variable, and those.

    Single bytes and single precision stay so. The fit will make `copies` more in float64.
    """
    (n, p), size = X.shape, padded_size(X.shape[1])
    compact = X.dtype.itemsize == 1 or X.dtype == np.float32
    needed = n * p * (X.dtype.itemsize if compact else 8) + copies * 8 * n * size
    require_memory(
        f"{name} with {n:,} samples and {p:,} variables", needed, "Use a smaller region."
    )
    staged = aligned_zeros((size, rows), X.dtype if compact else np.float64)
    # Taking off the first row keeps a large offset from costing precision.
    offset = np.zeros(p) if compact or not intercept else X[0].astype(np.float64)
    by_column = X.strides[0] <= X.strides[1]
    step = n if by_column else _TILE

    def copy(columns: slice) -> tuple[Any, Any]:
        stripe = staged[columns, :n]
        for top in range(0, n, step):
            stripe[:, top : top + step] = X[top : top + step, columns].T
        extremes = stripe.min(), stripe.max()
        if not compact:
            with np.errstate(invalid="ignore", over="ignore"):
                stripe -= offset[columns, None]
        return extremes

    extremes = np.array(each_stripe(copy, p, n, 1 if by_column else 128), float)
    if not np.isfinite(extremes).all():
        require_finite(name, X)
    if (code := extremes.min()) in _MISSING_CALLS and extremes.max() <= 2:
        _refuse_missing_calls(name, X, code)
    return on_device(staged), pad(offset, size)


def _refuse_missing_calls(name: str, X: Array, code: float) -> None:
    if (missing := np.equal(X, code)).sum() == (X < 0).sum():
        first = [int(i) for i in np.unravel_index(missing.argmax(), X.shape)]
        raise ValueError(
            f"{name} holds allele counts and {missing.sum():,} value(s) of {code:g}, the code for "
            f"a missing call, the first at index {first}. Impute them, as with each column's mean."
        )
