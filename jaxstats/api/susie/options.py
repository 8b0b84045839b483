"""Check the values of SuSiE's options, which the core cannot do under `jit`."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxstats.api.arrays import finite_array, require_count, require_length, require_number
from jaxstats.api.labels import Labels, align
from jaxstats.api.staging import pad, padded_size
from jaxstats.api.susie.fit import SusieFit
from jaxstats.core.ibss.options import SusieOptions, WarmStart

_Rule = tuple[Callable[[float], bool], str]
POSITIVE: _Rule = (lambda x: 0 < x < math.inf, "a positive number")
_NOT_NEGATIVE: _Rule = (lambda x: 0 <= x < math.inf, "0 or more")
_RULES: dict[str, _Rule] = {
    "scaled_prior_variance": POSITIVE,
    "residual_variance": POSITIVE,
    "alpha0": POSITIVE,
    "beta0": POSITIVE,
    "residual_variance_lowerbound": _NOT_NEGATIVE,
    "residual_variance_upperbound": (lambda x: x > 0, "a positive number"),
    "null_weight": (lambda x: 0 <= x < 1, "at least 0 and below 1"),
    "check_null_threshold": (math.isfinite, "a number"),
    "prior_tol": _NOT_NEGATIVE,
    "coverage": (lambda x: 0 < x < 1, "a probability between 0 and 1, such as 0.95"),
    "min_abs_corr": (lambda x: 0 <= x <= 1, "between 0 and 1"),
    "tol": POSITIVE,
}


def check_options(options: Mapping[str, Any], p: int, names: Labels = None) -> dict[str, Any]:
    """Return the options for p variables in the types that the core compiles for.

    Unknown names pass through, for `parse_options` to refuse.
    """
    checked = {}
    for name, value in options.items():
        default = getattr(SusieOptions, name, NotImplemented)
        if value is None and default is None:
            continue
        if name in _RULES:
            value = require_number(name, value, *_RULES[name])
        elif name == "prior_weights":
            value = check_weights(name, align(name, value, names, "the data"), p, "variables")
        elif name == "prior_variance_grid":
            value = _check_grid(value, options.get("mixture_weights"))
        elif name == "mixture_weights":
            value = finite_array(name, value, 1)
        elif name == "model_init" and isinstance(value, SusieFit):
            value = _check_earlier(value, p, names)
        elif isinstance(default, bool):
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} must be True or False, got {value!r}.")
        elif isinstance(default, int):
            value = require_count(name, value, 1)
        checked[name] = value
    if checked.get("null_weight") == 0:
        del checked["null_weight"]
    lower = checked.get("residual_variance_lowerbound", 0)
    if lower > checked.get("residual_variance_upperbound", math.inf):
        raise ValueError("residual_variance_lowerbound is above the upper bound. Swap them.")
    return checked


def pad_options(options: SusieOptions, p: int) -> SusieOptions:
    """Adapt options for p variables to the padded problem."""
    weights = np.ones(p) if options.prior_weights is None else options.prior_weights
    size = padded_size(p)  # weights are always given, so that one program serves with and without
    changes: dict[str, Any] = {"prior_weights": pad(np.asarray(weights, float), size)}
    if (earlier := options.model_init) is not None:
        alpha, mu = (pad(np.asarray(values)[:, :p], size) for values in (earlier.alpha, earlier.mu))
        scale = pad(np.asarray(earlier.x_scale), size, 1)
        changes["model_init"] = earlier._replace(alpha=alpha, mu=mu, x_scale=scale)
    return dataclasses.replace(options, L=min(options.L, p), **changes)


def _check_earlier(fit: SusieFit, p: int, names: Labels) -> WarmStart:
    require_length("model_init", fit.pip, p, "variables")
    if np.isnan(fit.sigma2):
        raise ValueError("model_init is a failed fit. Leave it out.")
    order = np.arange(p)
    if fit.names is not None:
        import pandas as pd

        order = align("model_init", pd.Series(order, fit.names), names, "the data").to_numpy()
    return WarmStart(fit.alpha[:, order], fit.mu[:, order], fit.V, fit.sigma2, fit.x_scale[order])


def _check_grid(given: Any, weights: Any) -> Any:
    grid = np.atleast_1d(finite_array("prior_variance_grid", given, 0, 1))
    if weights is not None:
        weights = check_weights("mixture_weights", weights, len(grid), "variances of the grid")
    if grid.min() < 0 or not np.any(grid, where=True if weights is None else weights > 0):
        raise ValueError(
            "prior_variance_grid must hold variances: none negative, and some positive one with "
            f"a weight. Got {given!r}."
        )
    return grid


def check_weights(name: str, given: Any, length: int, counted: str) -> Any:
    """Return one weight for each of what is `counted`, the greatest being 1."""
    weights = finite_array(name, given, 1)
    require_length(name, weights, length, counted)
    if weights.min() < 0:
        raise ValueError(
            f"{name} must not be negative, but entry {weights.argmin()} is "
            f"{weights.min():g}. Pass probabilities, not their logarithms."
        )
    if not weights.any():
        raise ValueError(f"{name} are all zero. Give at least one of the {counted} some weight.")
    return weights / weights.max()
