"""SuSiE's keywords and defaults, declared once. They follow susieR."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

from jax.typing import ArrayLike

from jaxstats.core.numerics import record, static

_CHOICES = {
    "estimate_prior_method": ("optim", "simple", "EM"),
    "estimate_residual_method": ("MoM", "MLE", "NIG"),
    "unmappable_effects": ("none", "inf"),
    "convergence_method": ("elbo", "pip"),
}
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


@record
class SusieOptions:
    """Static fields recompile when they change; the others can be traced."""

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
    residual_variance: ArrayLike | None = None
    residual_variance_lowerbound: ArrayLike | None = None
    residual_variance_upperbound: ArrayLike | None = None
    alpha0: ArrayLike | None = None
    beta0: ArrayLike | None = None
    prior_weights: ArrayLike | None = None
    null_weight: ArrayLike | None = None
    model_init: WarmStart | None = None
    check_null_threshold: ArrayLike = 0.0
    prior_tol: ArrayLike = 1e-9
    coverage: ArrayLike = 0.95
    min_abs_corr: ArrayLike = 0.5
    max_iter: ArrayLike = 100
    tol: ArrayLike = 1e-4

    @property
    def prior_method(self) -> str:
        """How the prior variance is updated: an `estimate_prior_method`, or "fixed"."""
        return self.estimate_prior_method if self.estimate_prior_variance else "fixed"

    @property
    def nig(self) -> bool:
        """Whether σ² has an inverse-gamma prior and is integrated out."""
        return self.estimate_residual_method == "NIG"

    @property
    def infinitesimal(self) -> bool:
        """Whether every variable also has a small Gaussian effect."""
        return self.unmappable_effects == "inf"

    @property
    def watches_alpha(self) -> bool:
        """Whether convergence is judged on alpha, as it must be where the ELBO may fall."""
        return self.convergence_method == "pip" or self.infinitesimal or (self.nig and self.L > 1)


_NAMES = [field.name for field in dataclasses.fields(SusieOptions)]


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
