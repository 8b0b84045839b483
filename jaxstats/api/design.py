"""Individual data, checked and staged in one pass, for any number of outcomes."""

from typing import Any

import jax
import numpy as np

from jaxstats.api.arrays import Array, require_finite
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import aligned_zeros, each_stripe, on_device, pad, padded_size

_TILE = 256  # of samples, within which transposing stays in the cache


def stage_design(X: Array, intercept: bool, copies: int) -> tuple[jax.Array, Any]:
    """Return X' with a padded number of rows, less an offset for each, and those offsets.

    Genotypes stay in single bytes. The fit will make `copies` more in float64.
    """
    (n, p), size = X.shape, padded_size(X.shape[1])
    compact = X.dtype.itemsize == 1
    needed = n * p * (1 if compact else 8) + copies * 8 * n * size
    require_memory(f"X with {n:,} samples and {p:,} variables", needed, "Use a smaller region.")
    staged = aligned_zeros((size, n), X.dtype if compact else np.float64)
    # Taking off the first row keeps a large offset from costing precision.
    offset = np.zeros(p) if compact or not intercept else X[0].astype(np.float64)
    by_column = X.strides[0] <= X.strides[1]
    step = n if by_column else _TILE

    def copy(columns: slice) -> bool:
        stripe = staged[columns]
        for top in range(0, n, step):
            stripe[:, top : top + step] = X[top : top + step, columns].T
        if compact:
            return True
        with np.errstate(invalid="ignore", over="ignore"):
            stripe -= offset[columns, None]
            return bool(np.isfinite(stripe.min() + stripe.max()))

    if not all(each_stripe(copy, p, n, 1 if by_column else 128)):
        require_finite("X", X)
    return on_device(staged), pad(offset, size)
