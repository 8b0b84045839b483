"""Turn covariates into numbers, and notice when the effect of a protected one is removed."""

import itertools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxstats.api.arrays import Array, finite_array, refuse_tracer, require_length
from jaxstats.api.labels import Labels, align, listing

_CLEAR = 0.02  # the p-value under which series are taken to have an effect in common


class Covariates(NamedTuple):
    """A column for each number, and an indicator for each level but the first of anything else."""

    values: Array
    names: list[Hashable]
    levels: dict[Hashable, Any]  # of each column that was given; None for numbers


def encode(
    name: str, value: Any, rows: Labels, points: int, like: Covariates | None = None
) -> Covariates:
    """Check covariates, and put them in the order of `rows`. New rows are coded `like` old ones."""
    refuse_tracer(name, value)
    value = align(name, value, rows, "Y")
    if hasattr(value, "iloc") or np.asarray(value).dtype.kind in "OSU":
        value, names, levels = _indicators(name, value, like)
    else:
        names = list(range(np.shape(value)[1] if np.ndim(value) == 2 else 1))
        levels = dict.fromkeys(names)
    values = finite_array(name, value, 1, 2).reshape(len(value), -1)
    require_length(name, values, points, "rows of Y")
    return Covariates(values, names, levels)


def _indicators(
    name: str, value: Any, like: Covariates | None
) -> tuple[Array, list[Hashable], dict[Hashable, Any]]:
    import pandas as pd

    table = pd.DataFrame(value).infer_objects()
    if table.isna().any(axis=None):
        raise ValueError(f"{name} has missing values. Fill them in, or drop those rows.")
    if not table.columns.is_unique:
        raise ValueError(f"{name} has two columns of one name. Rename or drop one.")
    if like is not None and set(table.columns) == like.levels.keys():
        table = table[list(like.levels)]
    elif like is not None and table.shape[1] == len(like.levels):
        table = table.set_axis(list(like.levels), axis=1)
    columns: dict[Hashable, Any] = {}
    levels: dict[Hashable, Any] = {}
    for label, column in table.items():
        if like is not None:
            levels[label] = like.levels.get(label)
        elif pd.api.types.is_numeric_dtype(column):
            levels[label] = None
        else:
            levels[label] = pd.Categorical(column).remove_unused_categories().categories
        if levels[label] is None:
            columns[label] = column
        elif len(unknown := column[~column.isin(levels[label])]):
            raise ValueError(
                f"{name} has the level {unknown.iloc[0]!r}, whose effect the fit never saw. "
                "Fit again with those rows."
            )
        elif pd.api.types.is_datetime64_any_dtype(column):
            raise ValueError(f"{name} holds dates. Pass the days since the first, or else text.")
        else:
            others = levels[label][1:] if len(levels[label]) > 1 else levels[label]
            columns |= {f"{label}={level}": column == level for level in others}
    return np.column_stack([np.asarray(c, float) for c in columns.values()]), list(columns), levels


def warn_of_lost_effects(
    arguments: Mapping[str, Any], signal: Array, names: Sequence[Hashable]
) -> None:
    """Say which protected covariates had a clear mean effect on the series, and lost most of it."""
    if arguments.get("family") == "poisson":  # a change in all counts is one of library size
        return
    before, after = (values.reshape(len(values), -1) for values in (arguments["Y"], signal))
    known = ~np.isnan(after)
    rows, count = known.any(1), np.maximum(known.sum(0), 1)
    means = np.empty((rows.sum(), 2))
    for column, values in enumerate((before, after)):
        centred = np.where(known, values - np.where(known, values, 0).sum(0) / count, 0)
        means[:, column] = centred.sum(1)[rows] / known.sum(1)[rows]
    design = np.hstack(
        [arguments[name][rows] for name in ("protect", "shared") if name in arguments]
    )
    design, means = (_standardised(values, axis) for values, axis in ((design, 0), (means, None)))
    inverse = np.linalg.pinv(design.T @ design, 1e-10)
    slopes = inverse @ design.T @ means
    lost = (slopes[:, 0] * (slopes[:, 0] - 2 * slopes[:, 1]) > 0)[: len(names)]
    if not lost.any() or (freedom := len(design) - design.shape[1] - 1) < 1:
        return
    from scipy.special import stdtrit

    variance = ((means[:, 0] - design @ slopes[:, 0]) ** 2).sum() / freedom * np.diag(inverse)
    lost &= (slopes[:, 0] ** 2 > stdtrit(freedom, _CLEAR / 2) ** 2 * variance)[: len(names)]
    if lost.any():
        warnings.warn(
            f"half_sibling: most of the mean effect of the protected "
            f"{listing([*map(repr, itertools.compress(names, lost))])} was removed, since the "
            "siblings show it too. If it is a cause that the series share, and not noise that "
            "goes with it, pass it as shared (--shared).",
            stacklevel=4,
        )


def _standardised(values: Array, axis: int | None) -> Array:
    centred = values - values.mean(0)
    largest = np.abs(centred).max(axis)
    scaled: Array = centred / np.where(largest > 0, largest, 1)
    return scaled
