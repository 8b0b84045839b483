"""The matrices of a joint fit: each ancestry's LD, and covariances between the columns."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxstats.api.arrays import Array, as_array, finite_array
from jaxstats.api.labels import Labels, align, labels_of
from jaxstats.api.scope import on_threads
from jaxstats.api.susie.columns import TraitColumns
from jaxstats.api.susie.ld import LD, PartialLD, as_matrix

_ROUNDING = 1e-6


def checked_correlation(name: str, given: Any, count: int, labels: Labels) -> Array:
    """Return the correlations between traits, in the order of their labels."""
    matrix = _symmetric(name, given, count, labels)
    if np.abs(matrix.diagonal() - 1).max() > _ROUNDING:
        raise ValueError(f"The diagonal of {name} must be 1. Pass correlations, not covariances.")
    if np.linalg.eigvalsh(matrix)[0] < _ROUNDING:
        raise ValueError(
            f"{name} is not positive definite, as when a trait repeats others. Leave that trait "
            "out, or repair the matrix with nearest_pd."
        )
    return matrix


def _symmetric(name: str, given: Any, count: int, labels: Labels) -> Array:
    for axis in (0, 1):
        given = align(name, given, labels, "the columns of z", axis)
    matrix = finite_array(name, given, 2)
    if matrix.shape != (count, count):
        raise ValueError(
            f"{name} must have a row and a column for each of the {count} columns of z, "
            f"but its shape is {matrix.shape}."
        )
    if np.abs(matrix - matrix.T).max() > _ROUNDING * np.abs(matrix).max():
        raise ValueError(f"{name} is not symmetric. If only one triangle is filled, mirror it.")
    return matrix


def checked_covariances(name: str, given: Any, table: TraitColumns) -> Array:
    """Return a list of covariances between the table's columns, in their order."""
    if (
        not hasattr(given, "__len__")
        or hasattr(given, "iloc")
        or not len(given)
        or np.ndim(given[0]) == 1
    ):
        raise ValueError(f"{name} must be a list of matrices. Put a single one in a list.")
    matrices = np.array([_symmetric(name, each, table.count, table.labels) for each in given])
    values = np.linalg.eigvalsh(matrices)
    if (values[:, 0] < -_ROUNDING * values[:, -1]).any() or not matrices.any():
        raise ValueError(f"{name} must be positive semi-definite, and not all 0. Pass covariances.")
    return matrices


def _labels(given: Any, count: int) -> list[Any]:
    labels = labels_of(given, 1)
    return list(range(count) if labels is None else labels)


@contextlib.contextmanager
def about(column: Any) -> Iterator[None]:
    """Name the column in an error."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"For column {column}: {error}") from None


def staged_matrices(R: Any, name: str, statistics: Any) -> list[LD]:
    """Stage each ancestry's LD, with labelled ones in the order of the statistics' rows."""
    absent, names = np.isnan(as_array(name, statistics, 2)), labels_of(statistics)
    (p, K), columns = absent.shape, _labels(statistics, absent.shape[1])
    if hasattr(R, "keys") and set(R.keys()) == set(columns) and not hasattr(R, "iloc"):
        R = [R[column] for column in columns]
    if not (isinstance(R, Sequence) or np.ndim(R) == 3) or len(R) != K:
        raise ValueError(
            f"R must hold a matrix for each of the {K} columns of {name}: pass a list of them, "
            "or a dict with the columns' labels."
        )

    def stage(ancestry: tuple[Any, Any, Array]) -> LD:
        column, given, lacking = ancestry
        with about(column):
            if hasattr(given, "iloc") and names is not None and names.is_unique:
                spare = names[lacking].difference(given.index)  # it may leave out what it lacks
                if len(spare):
                    given = given.reindex(
                        given.index.append(spare), columns=given.columns.append(spare)
                    )
                given = align("R", align("R", given, names, name), names, name, 1)
            if (size := len(given) if np.ndim(given) or isinstance(given, LD) else 0) != p:
                raise ValueError(
                    f"R has {size} rows and {name} {p}. Give each a row for every variable."
                )
            return as_matrix(given) if isinstance(given, LD) else PartialLD(given, lacking)

    matrices = list(on_threads(stage, zip(columns, R, absent.T, strict=True)))
    named = [ld.names for ld in matrices if ld.names is not None]
    if named and not all(own.equals(named[0] if names is None else names) for own in named):
        raise ValueError(
            f"The matrices of R list other variables than {name} or each other, or in another "
            "order. Use one order."
        )
    return matrices
