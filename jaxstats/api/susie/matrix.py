"""A symmetric matrix of variables, checked and staged in one pass over it."""

import functools
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array, as_numbers, require_square
from jaxstats.api.labels import align, describe, labels_of
from jaxstats.api.memory import require_memory
from jaxstats.api.scope import everyday
from jaxstats.api.staging import aligned_zeros, each_stripe, on_device, padded_size
from jaxstats.api.susie.borrowing import borrowed, can_lend, least_length
from jaxstats.core.ibss.kernels import correlation_spectrum
from jaxstats.core.ibss.loop import SPARSE_FROM
from jaxstats.core.ibss.operators import Spectral

ROUNDING = 0.02  # how far correlations may stray: printed to two places, or from missing calls
_EXACT = 1e-7


class SymmetricMatrix:
    """X'X or R on the device, with zeros for padding and for variables that are left out."""

    def __init__(
        self, name: str, given: Any, names: Any = None, absent: Any = None, borrow: bool = False
    ) -> None:
        """The rows and columns that are `absent`, in the matrix's order, may hold anything.

        One that is to serve a single fit on a CPU may `borrow` the memory that it was given.
        """
        self._name = name
        self.names = labels_of(given, 1) if names is None else names
        if names is None and self.names is not None:
            given, self.names = _match_axes(name, given)
        source = as_numbers(name, given, 2)
        require_square(name, source)
        self.p, size = len(source), padded_size(len(source))
        require_names(self.names, self.p)
        self.usable = np.ones(self.p, bool) if absent is None else ~absent
        # The transpose is as good a source, and quicker for arrays that come from R or pandas.
        source = source.T if source.flags.f_contiguous else source
        if (
            (borrow := borrow and size > SPARSE_FROM)
            and can_lend(source)
            and self._copy(source, source)
        ):
            self.matrix: Any = borrowed(source.ravel(), self.p)
            return
        require_memory(
            f"{name} with {self.p:,} variables", 8 * self.p * size, "Use a smaller region."
        )
        if borrow:  # in the same form, so that it needs no other program
            staged = aligned_zeros((least_length(self.p),))
            matrix = staged[: self.p**2].reshape(self.p, self.p)
        else:
            staged = aligned_zeros((size, size))
            matrix = staged[: self.p, : self.p]
        if not self._copy(source, matrix):
            self._repair(matrix)
        self.matrix = borrowed(staged, self.p) if borrow else on_device(staged)

    @property
    def size(self) -> int:
        """The number of variables, with the padding."""
        return padded_size(self.p)

    def spectrum(self, present: Array) -> Spectral:
        """Decompose the correlations of the variables `present`; usually that is done once."""
        return (
            self._usual_spectrum if self.usable.sum() == present.sum() else self._decompose(present)
        )

    @functools.cached_property
    def _usual_spectrum(self) -> Spectral:
        return self._decompose(np.ones(self.size, bool))

    def _decompose(self, present: Any) -> Spectral:
        require_memory("The eigendecomposition", 32 * self.size**2, "Use a smaller region.")
        with everyday():
            return correlation_spectrum(self.matrix, present)

    def _check_diagonal(self, diagonal: Array) -> None:
        if (negative := np.flatnonzero(diagonal < 0)).size:
            raise ValueError(
                f"{self._name} has a negative diagonal at {describe(negative, self.names)}. "
                "Pass the cross-products of the centred columns."
            )

    def _copy(self, source: Array, matrix: Array) -> bool:
        """Copy, and say whether the matrix is finite, symmetric and bounded by its diagonal."""
        diagonal = np.where(self.usable, source.diagonal().astype(np.float64), 1)
        absent = np.flatnonzero(~self.usable)
        self._check_diagonal(diagonal)
        norm = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        # A matrix is symmetric if it acts alike from both sides on a random vector.
        probe = _probe(self.p) / norm

        def copy(rows: slice) -> tuple[Array, Array, float]:
            stripe = matrix[rows]
            if matrix is not source:
                stripe[:] = source[rows]
            if len(absent):
                stripe[:, absent] = stripe[~self.usable[rows]] = 0
            with np.errstate(invalid="ignore", over="ignore"):
                return stripe @ probe, probe[rows] @ stripe, max(stripe.max(), -stripe.min())

        right, left, largest = zip(*each_stripe(copy, self.p, self.p, 8), strict=True)
        with np.errstate(invalid="ignore"):
            asymmetry = np.abs(np.concatenate(right) - sum(left)) / norm
        bounded = max(largest) <= (1 + ROUNDING) * diagonal.max()
        return bool(bounded and asymmetry.max() <= _EXACT * self.p**0.5)

    def _repair(self, matrix: Array) -> None:
        """Leave out constant variables and average away rounding. Refuse any other fault."""
        name = self._name
        missing = np.concatenate(
            each_stripe(lambda rows: np.isnan(matrix[rows]).sum(1), self.p, self.p)
        )
        constant = np.isnan(matrix.diagonal()) | (missing >= max(self.usable.sum() - 1, 2))
        constant |= ~self.usable
        if constant.all():
            raise ValueError(f"{name} has no variable without missing values. Compute it again.")
        self.usable = ~constant
        matrix[constant] = matrix[:, constant] = 0
        norm = np.sqrt(np.abs(matrix.diagonal()))
        for top in range(0, self.p, 256):
            rows, columns = matrix[top : top + 256, top:], matrix[top:, top : top + 256].T
            bound = norm[top : top + 256, None] * norm[top:]
            for faulty, fault in self._faults(rows, columns, bound):
                if faulty.any():
                    pair = describe(top + np.argwhere(faulty)[0], self.names)
                    raise ValueError(f"{name} {fault.format(pair)}")
            rows[:] = columns[:] = (rows + columns) / 2

    @staticmethod
    def _faults(rows: Array, columns: Array, bound: Array) -> Any:
        yield (
            ~np.isfinite(rows) | ~np.isfinite(columns),
            "has a NaN or infinite entry for {}. Impute the missing calls, or drop one of the two.",
        )
        yield (
            np.abs(rows - columns) > ROUNDING * bound,
            "is not symmetric: see {}. If only one triangle is filled, mirror it.",
        )
        yield (
            np.abs(rows) > (1 + ROUNDING) * bound,
            "implies a correlation beyond ±1 for {}. Check how it was computed.",
        )


def require_names(names: Any, p: int) -> None:
    """Refuse names that are not one for each variable."""
    if names is not None and len(names) != p:
        raise ValueError(f"Lengths differ: {len(names)} names for {p} variables.")


def _match_axes(name: str, frame: Any) -> tuple[Any, Any]:
    """Put a DataFrame's columns in the order of its rows. A plain count is no label."""
    rows, columns = frame.axes
    counted = [np.array_equal(axis, np.arange(len(axis))) for axis in (rows, columns)]
    if counted[0] != counted[1] and set(rows) != set(columns):
        return frame, columns if counted[0] else rows
    if rows.astype(str).equals(columns.astype(str)):  # as a CSV file leaves numeric labels
        return frame, rows
    return align(f"the columns of {name}", frame, rows, "its rows", axis=1), rows


@functools.lru_cache(maxsize=8)
def _probe(size: int) -> Array:
    return np.random.default_rng(0).uniform(0.5, 1, size) * (-1) ** np.arange(size)
