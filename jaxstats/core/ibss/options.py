"""SuSiE's keywords and defaults, declared once. They follow susieR."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

from jax.typing import ArrayLike

from jaxstats.core.numerics import record, static

CHOICES = {"estimate_prior_method": ("optim", "simple", "EM")}


@record
class SusieOptions:
    """Static fields recompile when they change; the others can be traced."""

    L: int = static(10)
    standardize: bool = static(True)
    estimate_prior_variance: bool = static(True)
    estimate_prior_method: str = static("optim")
    estimate_residual_variance: bool = static(True)
    scaled_prior_variance: ArrayLike = 0.2
    residual_variance: ArrayLike | None = None
    residual_variance_lowerbound: ArrayLike | None = None
    residual_variance_upperbound: ArrayLike | None = None
    prior_weights: ArrayLike | None = None
    null_weight: ArrayLike | None = None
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


_NAMES = [field.name for field in dataclasses.fields(SusieOptions)]


def parse_options(keywords: Mapping[str, Any]) -> SusieOptions:
    """Turn keywords into options, refusing unknown names and choices."""
    for name, value in keywords.items():
        if name not in _NAMES:
            close = difflib.get_close_matches(name, _NAMES, 1)
            remedy = f"Did you mean {close[0]}?" if close else f"Options: {', '.join(_NAMES)}."
            raise TypeError(f"{name} is not a SuSiE option. {remedy}")
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {CHOICES[name]}, got {value!r}.")
    return SusieOptions(**keywords)
