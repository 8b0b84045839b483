"""The everyday `half_sibling`."""

import dataclasses
from typing import Any

from jaxstats import core
from jaxstats.api.arrays import Array, finite_array, in_float64, require_count, require_length
from jaxstats.api.failures import check_status
from jaxstats.api.labels import align, labels_of, relabel


@dataclasses.dataclass(frozen=True, eq=False)
class HalfSiblingFit:
    """The fields of `jaxstats.core.HalfSiblingResult`, labelled like the input."""

    signal: Any
    noise: Any
    coef: Array | None
    intercept: Array | None


def half_sibling(
    Y: Any, siblings: Any = None, *, method: str = "crossfit", folds: int = 5
) -> HalfSiblingFit:
    """Remove the noise that series share. Takes the arguments of `jaxstats.core.half_sibling`.

    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> Y = rng.normal(size=(100, 8)) + 10 * rng.normal(size=(100, 1))
    >>> bool(half_sibling(Y).signal.std() < 1.2)
    True
    """
    targets = finite_array("Y", Y, 1, 2)
    if siblings is None:
        if targets.ndim == 1 or targets.shape[1] < 2:
            raise ValueError(
                "Y is a single series. Pass the series that share its noise as siblings."
            )
    else:
        siblings = finite_array("siblings", align("siblings", siblings, labels_of(Y), "Y"), 1, 2)
        require_length("siblings", siblings, len(targets), "rows of Y")
        siblings = siblings.reshape(len(siblings), -1)
    require_count("The number of rows in Y", len(targets), 4)
    folds = require_count("folds", folds, 2)
    result = in_float64(core.half_sibling, targets, siblings, method=method, folds=folds)
    check_status("half_sibling", result.status)
    return HalfSiblingFit(
        relabel(result.signal, Y), relabel(result.noise, Y), result.coef, result.intercept
    )
