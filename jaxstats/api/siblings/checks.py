"""Check the everyday `half_sibling`'s input, and match its labelled parts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxstats.api.arrays import (
    Array,
    as_array,
    finite_array,
    refuse_tracer,
    require_count,
    require_length,
    require_number,
)
from jaxstats.api.labels import Labels, align, labels_of, listing
from jaxstats.api.memory import require_memory
from jaxstats.api.siblings.covariates import encode

MOST_SEPARATE_FITS = 5_000
_COUNTS = {"components": 1, "lags": 0, "folds": 1}  # and the least of each


def measurements(name: str, value: Any, *ranks: int) -> Array:
    """Return a copy in float64, in which NaN is missing and infinity is refused."""
    array = np.array(as_array(name, value, *ranks), order="C")
    if np.isinf(array).any():
        where = [int(i) for i in np.argwhere(np.isinf(array))[0]]
        raise ValueError(f"{name} is infinite at index {where}. Use NaN for a missing value.")
    return array


def sibling_array(siblings: Any, rows: Labels, points: int) -> Array:
    """Return separate siblings as a matrix in the order of Y's rows."""
    array = measurements("siblings", align("siblings", siblings, rows, "Y"), 1, 2)
    require_length("siblings", array, points, "rows of Y")
    return array.reshape(points, -1)


def checked(Y: Any, siblings: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments for the core. `options` holds only those that were given."""
    targets = measurements("Y", Y, 1, 2)
    points, count = targets.reshape(len(targets), -1).shape
    rows, names = labels_of(Y), labels_of(Y, 1)
    require_count("The number of rows in Y", points, 4)
    if siblings is None and count < 2:
        raise ValueError("Y is a single series. Pass the series that share its noise as siblings.")
    given = {**options, "Y": targets}
    if siblings is not None:
        given["siblings"] = sibling_array(siblings, rows, points)
        _refuse_own_sibling(targets.reshape(points, -1), given["siblings"])

    def by_series(name: str, value: Any, axis: int = 0) -> Any:
        return align(name, value, names, "Y's columns", axis)

    for name in {"mask", "weights"} & options.keys():
        value = by_series(name, align(name, options[name], rows, "Y"), 1)
        given[name] = _by_row(name, value, targets.shape)
    for name in {"protect", "shared"} & options.keys():
        given[name] = encode(name, options[name], rows, points).values
    if options.get("family") == "poisson":
        for name in {"Y", "siblings"} & given.keys():
            require_counts(name, given[name])
    if "groups" in options:
        given["groups"] = _group_codes(options["groups"], names, count)
    if "positions" in options:
        positions = finite_array("positions", by_series("positions", options["positions"]), 1, 2)
        require_length("positions", positions, count, "series")
        given["positions"] = positions
    if "allowed" in options:
        candidates = Y if siblings is None else siblings
        value = by_series("allowed", options["allowed"])
        value = align(
            "allowed", value, labels_of(candidates, 1), "the siblings", np.ndim(value) - 1
        )
        given["allowed"] = np.atleast_2d(_flags("allowed", value))
        shape = (count, given.get("siblings", targets).shape[1])
        if given["allowed"].shape != shape:
            raise ValueError(
                f"allowed needs a row for each series and a column for each candidate sibling, "
                f"shape {shape}, but its shape is {given['allowed'].shape}."
            )
    for name in {"penalty", "min_distance"} & options.keys():
        given[name] = require_number(name, options[name], lambda x: 0 <= x < np.inf, "0 or more")
    for name in _COUNTS.keys() & options.keys():
        given[name] = require_count(name, options[name], _COUNTS[name])
    if given.get("lags", 0) >= points // 2:
        raise ValueError(f"lags must be less than half of the {points} rows. Lower it.")
    _refuse_too_many_fits(given, count)
    _require_memory_to_fit(given, points, count)
    return given


def _flags(name: str, value: Any) -> Array:
    array = as_array(name, value, 1, 2)
    if not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only True and False, not indices or other numbers.")
    return array.astype(bool)


def _by_row(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    array = _flags(name, value) if name == "mask" else measurements(name, value, 1, 2)
    if array.shape not in (shape, shape[:1]):
        raise ValueError(
            f"{name} needs an entry for each row or each cell of Y, whose shape is {shape}, "
            f"but its shape is {array.shape}."
        )
    if (array < 0).any():
        raise ValueError("weights must not be negative. Pass inverse variances, 1 / error**2.")
    # Columns that agree need only one fit between them.
    return array[:, 0] if array.ndim == 2 and (array == array[:, :1]).all() else array


def require_counts(name: str, values: Array) -> None:
    """Refuse negative values. Fractions pass, since transcripts' counts are estimates."""
    if (values < 0).any():
        where = [int(i) for i in np.argwhere(values < 0)[0]]
        raise ValueError(
            f'{name} is negative at index {where}, but family "poisson" is for counts. Pass the '
            "counts themselves, with NaN for a missing one, or leave family out."
        )


def _group_codes(groups: Any, names: Labels, count: int) -> Array:
    import pandas as pd

    refuse_tracer("groups", groups)
    if isinstance(groups, Mapping):
        groups = pd.Series(groups)
        names = pd.RangeIndex(count) if names is None else names
    if labels_of(groups) is not None and names is not None:
        groups = groups[groups.index.isin(names)]  # an annotation may cover more than these
    labels = np.asarray(align("groups", groups, names, "Y's columns"), dtype=object)
    if labels.ndim != 1:
        raise ValueError(f"groups must hold one label for each series, not shape {labels.shape}.")
    require_length("groups", labels, count, "series")
    codes: Array = pd.factorize(labels)[0]
    if (codes < 0).any():
        unknown = np.flatnonzero(codes < 0) if names is None else names[codes < 0]
        raise ValueError(f"groups has no label for {listing(unknown)}. Add one, or drop those.")
    return codes


def _refuse_own_sibling(targets: Array, siblings: Array) -> None:
    varying = (targets != targets[0]).any(0) & ~np.isnan(targets).all(0)
    columns = {column.tobytes() for column in targets.T[varying]}
    for index, column in enumerate(siblings.T):
        if column.tobytes() in columns:
            raise ValueError(
                f"Column {index} of siblings is also in Y, and would erase its own signal. "
                "Drop it from siblings, or leave siblings out to correct each series on the others."
            )


def _require_memory_to_fit(given: Mapping[str, Any], points: int, count: int) -> None:
    """Estimate the copies of the design, and of each fold's components and row weights."""
    series = count + (given["siblings"].shape[1] if "siblings" in given else 0)
    versions, folds = 2 * given.get("lags", 0) + 1, min(given.get("folds", 5), points)
    per_fold = min(points, series * versions) * series * versions + points
    require_memory(
        f"Half-sibling regression of {series:,} series of {points:,} points",
        8 * (8 * points * series * versions + folds * per_fold),
        "Use fewer lags or folds, or correct the series in parts.",
    )


def _refuse_too_many_fits(given: Mapping[str, Any], count: int) -> None:
    causes = [name for name in ("allowed", "positions") if name in given]
    causes += [
        f"a {name} matrix" for name in ("mask", "weights") if np.ndim(given.get(name, 0)) > 1
    ]
    if given.get("method") == "kernel" and not {"siblings", "groups"} & given.keys():
        causes.append('method "kernel"')
    if causes and count > MOST_SEPARATE_FITS:
        raise ValueError(
            f"With {causes[0]}, each series is fitted separately, and {count:,} series are more "
            f"than the limit of {MOST_SEPARATE_FITS:,}. Use groups, and masks and weights by row."
        )
