"""The everyday `susie`, for individual data."""

from typing import Any

import jax
import numpy as np

from jaxstats.api.arrays import (
    Array,
    as_array,
    as_numbers,
    finite_array,
    require_finite,
    require_length,
)
from jaxstats.api.design import stage_design
from jaxstats.api.labels import align, labels_of
from jaxstats.api.susie_options import check_options, pad_options
from jaxstats.api.susie_traits import Job, Layout, compiled, fit_traits
from jaxstats.core.ibss.models import fit_samples, samples_options
from jaxstats.core.ibss.samples import gram_pays, prepare_samples


def susie(X: Any, y: Any, *, intercept: bool = True, covariates: Any = None, **options: Any) -> Any:
    """Fit SuSiE to individual data. Takes the arguments of `jaxstats.core.susie`.

    Returns a `SusieFit`, or `SusieFits` if y has a column for each of many traits.

    >>> rng = np.random.default_rng(1)
    >>> X = rng.normal(size=(300, 50))
    >>> susie(X, X[:, 7] + rng.normal(size=300)).sets[0].variables
    array([7])
    """
    samples, names, traits = labels_of(X), labels_of(X, 1), labels_of(y, 1)
    owner = "X" if samples is not None else "y"
    samples = labels_of(y) if samples is None else samples
    Y = as_array("y", align("y", y, samples, owner), 1, 2)
    X = as_numbers("X", X, 2)
    (n, p), outcomes = X.shape, Y.reshape(len(Y), -1).T
    require_length("y", Y, n, "rows of X")
    covariate_names = labels_of(covariates, 1)
    if covariates is not None:
        covariates = finite_array(
            "covariates", align("covariates", covariates, samples, owner), 1, 2
        )
        require_length("covariates", covariates, n, "rows of X")
        covariates = covariates.reshape(n, -1)
    if n - (0 if covariates is None else covariates.shape[1]) <= 2:
        beyond = "" if covariates is None else f" beyond the {covariates.shape[1]} covariates"
        raise ValueError(f"SuSiE needs more than 2 samples{beyond}, but n is {n}.")
    chosen = pad_options(samples_options(check_options(options, p, names), intercept), p)

    variables, offset = stage_design(X, intercept, copies=3 * chosen.infinitesimal)
    form_gram = gram_pays(n, len(variables), len(outcomes))
    with jax.enable_x64(True):
        settings = bool(intercept), chosen.standardize, form_gram, chosen.infinitesimal
        prepared = prepare_samples(variables, offset, covariates, *settings)
    basis, present = np.asarray(prepared.basis), np.arange(len(variables)) < p
    if not np.asarray(prepared.varies).any():
        raise ValueError("No column of X varies, or the covariates explain them all. Check X.")

    def check(trait: int) -> Array:
        outcome = np.ascontiguousarray(outcomes[trait])
        require_finite("y", outcome)
        shifted = outcome - outcome[0]
        if not shifted.any():
            raise ValueError("y is constant, so there is nothing to explain. Check y.")
        if covariates is not None and np.ptp(shifted - (basis @ shifted) @ basis) < 1e-10 * np.ptp(
            shifted
        ):
            raise ValueError("The covariates explain y exactly. Take y out of them.")
        return outcome

    def run(outcome: Any) -> tuple[Any, None]:
        return compiled(fit_samples, p)(variables, prepared, outcome, present, chosen), None

    job = Job(check, run, len(outcomes) if Y.ndim == 2 else None, traits)
    return fit_traits(Layout("susie", p, chosen, names, covariate_names), job)
