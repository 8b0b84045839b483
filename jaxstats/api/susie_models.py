"""The everyday SuSiE functions."""

from typing import Any

import numpy as np

from jaxstats import core
from jaxstats.api.arrays import (
    finite_array,
    in_float64,
    require_count,
    require_length,
    require_number,
    require_square,
)
from jaxstats.api.failures import check_status
from jaxstats.api.labels import align, labels_of
from jaxstats.api.susie_fit import SusieFit, to_fit
from jaxstats.api.susie_options import check_options


def susie(X: Any, y: Any, *, intercept: bool = True, **options: Any) -> SusieFit:
    """Fit SuSiE to individual data. Takes the arguments of `jaxstats.core.susie`."""
    names = labels_of(X, 1)
    y = finite_array("y", align("y", y, labels_of(X), "X"), 1)
    X = finite_array("X", X, 2)
    require_length("y", y, len(X), "rows of X")
    require_count("The number of samples", len(y), 3)
    if np.ptp(y) == 0:
        raise ValueError("y is constant, so there is nothing to explain.")
    options = check_options(options, X.shape[1], names)
    result = in_float64(core.susie, X, y, intercept=intercept, **options)
    check_status("susie", result.status)
    return to_fit(result, names)


def susie_ss(XtX: Any, Xty: Any, yty: float, n: float, **options: Any) -> SusieFit:
    """Fit SuSiE to sufficient statistics. Takes the arguments of `jaxstats.core.susie_ss`."""
    names = labels_of(XtX)
    Xty = finite_array("Xty", align("Xty", Xty, names, "XtX"), 1)
    XtX = finite_array("XtX", XtX, 2)
    require_square("XtX", XtX)
    require_length("Xty", Xty, len(XtX), "rows of XtX")
    yty = require_number("yty", yty, lambda x: x > 0, "positive")
    n = require_number("n", n, lambda x: x > 2, "above 2")
    means = {name: options.pop(name) for name in ("X_colmeans", "y_mean") if name in options}
    options = check_options(options, len(Xty), names)
    result = in_float64(core.susie_ss, XtX, Xty, yty, n, **means, **options)
    check_status("susie_ss", result.status)
    return to_fit(result, names)
