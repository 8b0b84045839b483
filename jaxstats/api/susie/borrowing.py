"""Hand a CPU a matrix where it lies. JAX copies an array only if its start is not aligned."""

from typing import Any

import numpy as np

from jaxstats.api.arrays import Array
from jaxstats.api.staging import first_aligned, pad, padded_size
from jaxstats.core.ibss.matrices import Borrowed

_SLACK = 8  # entries, within which some place is aligned


def least_length(p: int) -> int:
    """Return how long the memory must be that a p × p matrix starts."""
    return max(p * p, _view_length(p) + _SLACK)


def can_lend(matrix: Array) -> bool:
    """Whether a square matrix can be read in place."""
    plain = matrix.dtype == np.float64 and matrix.flags.c_contiguous and matrix.flags.aligned
    return bool(plain and matrix.size == least_length(len(matrix)))


def borrowed(memory: Array, p: int) -> Borrowed:
    """View the matrix at the start of some memory, which must not change while it is in use."""
    length, size, matrix = _view_length(p), padded_size(p), memory[: p * p].reshape(p, p)
    first = first_aligned(memory)
    last = first + (len(memory) - length - first) // _SLACK * _SLACK
    views = memory[first : first + length], memory[last : last + length]
    edges, diagonal = pad(matrix[[0, p - 2, p - 1]], size), pad(matrix.diagonal(), size)
    fields: Any = views, np.array([first, last]), edges, diagonal, np.int64(p)
    return Borrowed(*fields)


def _view_length(p: int) -> int:
    """Two views then overlap by a padded row."""
    return padded_size(p) * (padded_size(p) + 1) // 2
