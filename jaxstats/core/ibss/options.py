"""SuSiE's keywords and defaults, declared once. They follow susieR."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypedDict, get_args

import numpy.typing as npt
from jax.typing import ArrayLike

from jaxstats.core.ibss.result import SusieFields
from jaxstats.core.numerics import record, static

Numbers = ArrayLike | npt.ArrayLike
# What a model fixes, and what it only changes the default of.
_NIG_NEEDS = {"estimate_prior_method": "EM", "unmappable_effects": "none"}
_NIG_DEFAULTS = {"tol": 1e-6}
_INFINITESIMAL_NEEDS = {"standardize": True, "refine": False, "estimate_residual_method": "MoM"}


class WarmStart(NamedTuple):
    """The fields of an earlier fit that a new one starts from."""

    alpha: Any
    mu: Any
    V: Any
    sigma2: Any
    x_scale: Any


class _CommonKeywords(TypedDict, total=False):
    L: int
    standardize: bool
    estimate_prior_variance: bool
    estimate_residual_variance: bool
    convergence_method: Literal["elbo", "pip"]
    refine: bool
    scaled_prior_variance: ArrayLike
    residual_variance: ArrayLike | None
    residual_variance_lowerbound: ArrayLike | None
    residual_variance_upperbound: ArrayLike | None
    check_null_threshold: ArrayLike
    prior_tol: ArrayLike
    coverage: ArrayLike
    min_abs_corr: ArrayLike
    max_iter: ArrayLike
    tol: ArrayLike


class FitKeywords(_CommonKeywords, total=False):
    """The names and types of the options, for editors and type checkers, less those below."""

    estimate_prior_method: Literal["optim", "simple", "EM"]
    estimate_residual_method: Literal["MoM", "MLE", "NIG"]
    unmappable_effects: Literal["none", "inf"]
    prior_variance_grid: Numbers | None
    mixture_weights: Numbers | None
    alpha0: ArrayLike | None
    beta0: ArrayLike | None
    model_init: SusieFields[Any, Any, Any, Any] | None


class JointKeywords(_CommonKeywords, total=False):
    """The options that a fit of several ancestries or traits takes."""

    prior_weights: Numbers | None
    null_weight: ArrayLike | None


class SusieKeywords(FitKeywords, JointKeywords, total=False):
    """All of `SusieOptions`, with the two that `learn_prior` sets itself."""


@record
class SusieOptions:
    """SuSiE's options. In the core the static ones recompile, and the others can be traced.

    Attributes:
        L: The most effects. Default: 10, which the everyday functions double, up to 80, while a fit
            uses them all. Static.
        standardize: Scale the columns to unit variance. Default: True. Static.
        estimate_prior_variance: Learn each effect's prior variance. Default: True. Static.
        estimate_prior_method: How: "optim" (the default) maximises the Bayes factor, "EM" takes
            one step in each sweep, and "simple" only drops the effects that do worse than none.
            Static.
        estimate_residual_variance: Default: True, but False for `susie_rss`. Static.
        estimate_residual_method: "MoM" (the default) and "MLE" are the same. "NIG" integrates the
            residual variance out, for small samples. Static.
        unmappable_effects: "inf" also gives every variable a small normal effect, at the cost of
            an eigendecomposition. Default: "none". Static.
        convergence_method: "elbo" (the default) watches the objective, and "pip" the
            probabilities, as a model without a rising objective always does. Static.
        refine: Refit without each set in turn, to escape a local optimum. Default: False. Static.
        scaled_prior_variance: The effects' prior variance over var(y), or where its estimate
            starts. Default: 0.2.
        prior_variance_grid: The variances of a fixed mixture of normals, which replaces that
            prior. They are in the units of `V`, and not scaled by var(y).
        mixture_weights: The mixture's weights, in any scale. Default: equal.
        residual_variance: Its value, or where its estimate starts. Default: var(y).
        residual_variance_lowerbound: The least estimate. Default: var(y) × 1e-4 for individual
            data, and else × 1e-8.
        residual_variance_upperbound: The greatest estimate. Default: none.
        alpha0: For "NIG", twice the shape of the inverse-gamma prior. Default: 1/√n.
        beta0: Twice its scale. Default: 1/√n, while var(y) is between 0.1 and 10.
        prior_weights: The chance that an effect lies on each variable, shape (p,), in any scale.
            Default: equal.
        null_weight: The chance that it lies on none. Default: no such chance.
        model_init: An earlier fit to start from.
        check_null_threshold: The log Bayes factor that an effect must beat. Default: 0.
        prior_tol: The scaled prior variance below which an effect is null. Default: 1e-9.
        coverage: The probability of a credible set. Default: 0.95.
        min_abs_corr: The least absolute correlation allowed within a set. Default: 0.5.
        max_iter: The most sweeps. Default: 1,000.
        tol: The change in a sweep at which the fit has converged. Default: 1e-4; 1e-6 for "NIG".
    """

    L: int = static(10)
    standardize: bool = static(True)
    estimate_prior_variance: bool = static(True)
    estimate_prior_method: str = static("optim")
    estimate_residual_variance: bool = static(True)
    estimate_residual_method: str = static("MoM")
    unmappable_effects: str = static("none")
    convergence_method: str = static("elbo")
    refine: bool = static(False)
    scaled_prior_variance: ArrayLike = 0.2
    prior_variance_grid: Numbers | None = None
    mixture_weights: Numbers | None = None
    residual_variance: ArrayLike | None = None
    residual_variance_lowerbound: ArrayLike | None = None
    residual_variance_upperbound: ArrayLike | None = None
    alpha0: ArrayLike | None = None
    beta0: ArrayLike | None = None
    prior_weights: Numbers | None = None
    null_weight: ArrayLike | None = None
    model_init: WarmStart | None = None
    check_null_threshold: ArrayLike = 0.0
    prior_tol: ArrayLike = 1e-9
    coverage: ArrayLike = 0.95
    min_abs_corr: ArrayLike = 0.5
    max_iter: ArrayLike = 1000
    tol: ArrayLike = 1e-4

    def effects(self, p: int) -> int:
        """Return the number of effects in a fit.

        Args:
            p: The number of variables.
        """
        return max(min(self.L, p), 0 if self.model_init is None else len(self.model_init.V))

    @property
    def nig(self) -> bool:
        """Whether σ² has an inverse-gamma prior and is integrated out."""
        return self.estimate_residual_method == "NIG"

    @property
    def infinitesimal(self) -> bool:
        """Whether every variable also has a small Gaussian effect."""
        return self.unmappable_effects == "inf"


_NAMES = [field.name for field in dataclasses.fields(SusieOptions)]
_CHOICES = {
    name: get_args(kind)
    for name, kind in SusieKeywords.__annotations__.items()
    if isinstance(next(iter(get_args(kind)), None), str)
}


def parse_options(keywords: Mapping[str, Any]) -> SusieOptions:
    """Turn keywords into options, refusing unknown names, choices and combinations."""
    chosen = dict(keywords)
    for name, value in keywords.items():
        if name == "n_purity":
            raise TypeError("n_purity is not needed, as purity is exact. Leave it out.")
        if name not in _NAMES:
            close = difflib.get_close_matches(name, _NAMES, 1)
            remedy = f"Did you mean {close[0]}?" if close else f"Options: {', '.join(_NAMES)}."
            raise TypeError(f"{name} is not a SuSiE option. {remedy}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {_CHOICES[name]}, got {value!r}.")
    if chosen.get("prior_variance_grid") is not None:
        if chosen.get("estimate_residual_method") == "NIG":
            raise ValueError("prior_variance_grid does not go with the NIG prior. Leave one out.")
        chosen = _require("prior_variance_grid", {"estimate_prior_variance": False}, chosen)
    elif chosen.get("mixture_weights") is not None:
        raise ValueError("mixture_weights needs prior_variance_grid. Pass both, or neither.")
    if chosen.get("estimate_residual_method") == "NIG":
        chosen = _NIG_DEFAULTS | _require("The NIG prior", _NIG_NEEDS, chosen)
    if chosen.get("unmappable_effects") == "inf":
        chosen = _require('unmappable_effects="inf"', _INFINITESIMAL_NEEDS, chosen)
    if (earlier := chosen.get("model_init")) is not None:
        if not all(hasattr(earlier, name) for name in WarmStart._fields):
            raise TypeError(f"model_init must be an earlier fit, got {type(earlier).__name__}.")
        chosen["model_init"] = WarmStart(*(getattr(earlier, name) for name in WarmStart._fields))
    return SusieOptions(**chosen)


def _require(model: str, needs: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    for name, value in needs.items():
        if chosen.get(name, value) != value:
            raise ValueError(f"{model} needs {name}={value!r}, got {chosen[name]!r}. Leave it out.")
    return chosen | needs
