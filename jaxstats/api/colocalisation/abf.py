"""The everyday `log_abf`: Bayes factors for a trait with at most one causal variant."""

import math
from typing import Any

import numpy as np

from jaxstats import core
from jaxstats.api.arrays import Array, Data, as_array, in_float64, require_length, require_number
from jaxstats.api.labels import align, labels_of, relabel
from jaxstats.api.staging import pad, padded_size
from jaxstats.core.ibss.models import Family

_PRIOR_SD = {"gaussian": 0.15, "binomial": 0.2}


def log_abf(
    bhat: Data,
    shat: Data,
    *,
    family: Family = "gaussian",
    sd_y: float | None = None,
    frequency: Data | None = None,
    n: Data | None = None,
    prior_sd: float | None = None,
) -> Any:
    """Return each variant's approximate log Bayes factor, as R's `coloc.abf` computes it.

    It needs no LD. Given to `coloc`, it assumes that the trait has at most one causal variant.

    Args:
        bhat: The estimated effects per allele, shape (p,). A Series keeps its labels. NaN marks
            an absent variant, and stays NaN.
        shat: Their standard errors.
        family: "gaussian" for a quantitative trait, or "binomial" for log odds ratios.
        sd_y: The standard deviation of a quantitative trait. Default: estimated from `shat`,
            `frequency` and `n`.
        frequency: That of either allele of each variant.
        n: The sample size: a number, or one for each variant.
        prior_sd: The prior standard deviation of a true effect, as a multiple of `sd_y` or in
            log odds. Default: 0.15 and 0.2.

    >>> log_abf([0.3, 0.0], [0.05, 0.05], sd_y=1).round(2)
    array([15.05, -1.15])
    """
    if family not in _PRIOR_SD:
        raise ValueError(f"family must be 'gaussian' or 'binomial', got {family!r}.")
    effects = as_array("bhat", bhat, 1)
    if np.isinf(effects).any():
        raise ValueError("bhat has infinite values. Drop those variants, or make them NaN.")
    errors = _each("shat", shat, bhat)
    scale = _PRIOR_SD[family] if prior_sd is None else _positive("prior_sd", prior_sd)
    if family == "binomial":
        if not (sd_y is frequency is n is None):
            raise ValueError(
                "Log odds ratios have their own scale. Leave out sd_y, frequency and n."
            )
    elif sd_y is not None:
        scale *= _positive("sd_y", sd_y)
    elif frequency is None or n is None:
        raise ValueError(
            "The prior needs the trait's scale. Pass sd_y (1 if it is standardised), or frequency "
            "and n to estimate it from, or family='binomial' for log odds ratios."
        )
    else:
        sizes = _each("n", n, bhat) if np.asarray(n).ndim else _positive("n", n)
        scale *= _trait_sd(errors, _each("frequency", frequency, bhat, 1), sizes)
    size = padded_size(len(effects))
    lbf = in_float64(core.log_abf, pad(effects, size), pad(errors, size, 1), scale)
    return relabel(lbf[: len(effects)], bhat)


def _trait_sd(shat: Array, frequency: Array, n: Array | float) -> float:
    """A genotype's sum of squares is var(y) / shat², so regress the one on the other."""
    squares, precision = 2 * n * frequency * (1 - frequency), shat**-2
    known = np.isfinite(squares * precision)
    if not known.any():
        raise ValueError("No variant has all of shat, frequency and n. Pass sd_y instead.")
    return math.sqrt(squares[known] @ precision[known] / (precision[known] @ precision[known]))


def _each(name: str, value: Any, bhat: Any, below: float = math.inf) -> Array:
    """Return a positive number, or NaN, for each variant."""
    values = as_array(name, align(name, value, labels_of(bhat), "bhat"), 1)
    require_length(name, values, len(bhat), "variants of bhat")
    if len(wrong := values[(values <= 0) | (values >= below)]):
        raise ValueError(
            f"{name} must lie above 0 and below {below:g}, but it holds {wrong[0]:g}. "
            "Drop such variants, or make them NaN."
        )
    return values


def _positive(name: str, value: Any) -> float:
    return require_number(name, value, lambda x: 0 < x < math.inf, "a positive number")
