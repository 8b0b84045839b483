"""A locus of individual data."""

import dataclasses
from typing import Any

import numpy as np

from jaxstats.api.arrays import (
    Array,
    as_array,
    as_numbers,
    finite_array,
    require_finite,
    require_length,
)
from jaxstats.api.labels import align, labels_of
from jaxstats.api.scope import everyday
from jaxstats.api.staging import pad, padded_samples
from jaxstats.api.susie.design import stage_design
from jaxstats.api.susie.locus import Staged
from jaxstats.api.susie.options import check_options
from jaxstats.core.ibss.kernels import Individuals, fit_samples
from jaxstats.core.ibss.likelihoods.saddlepoint import has_heavy_tails
from jaxstats.core.ibss.models import samples_options, takes_saddlepoint
from jaxstats.core.ibss.options import SusieKeywords
from jaxstats.core.ibss.samples import gram_pays, prepare_samples


@dataclasses.dataclass(frozen=True, eq=False)
class SamplesLocus:
    """The arguments of `susie`."""

    X: Any
    y: Any
    covariates: Any = None
    intercept: bool = True
    family: str = "gaussian"
    saddlepoint: bool = True
    cohort: int = 0  # the samples that these are some of: all its subsets share one program

    def stage(self, options: SusieKeywords) -> Staged:
        X, Y, covariates = self._matched()
        (n, p), outcomes = X.shape, Y.reshape(len(Y), -1).T
        names, intercept = labels_of(self.X, 1), bool(self.intercept)
        chosen = samples_options(check_options(options, p, names), intercept, self.family)
        binomial = self.family == "binomial"
        # Outcomes that look normal get the plain program, which is a little quicker.
        skewed = bool(
            self.saddlepoint
            and takes_saddlepoint(chosen, intercept, self.family)
            and _any_heavy_tails(Y, covariates)
        )

        rows = padded_samples(max(n, self.cohort))
        variables, offset = stage_design("X", X, rows, intercept, copies=3 * chosen.infinitesimal)
        form_gram = not binomial and gram_pays(rows, len(variables), len(outcomes))
        settings = intercept, chosen.standardize, form_gram, chosen.infinitesimal, skewed
        padded = None if covariates is None else pad(covariates.T, rows).T
        with everyday():
            samples = prepare_samples(variables, offset, pad(np.ones(n), rows), padded, *settings)
        if not np.asarray(samples.varies).any():
            raise ValueError("No column of X varies, or the covariates explain them all. Check X.")
        basis = None if covariates is None else np.asarray(samples.basis)[:, :n]
        return Staged(
            kernel=fit_samples,
            trait=lambda i: pad(checked_outcome(outcomes[i], basis, binomial), rows),
            shared=Individuals(variables, samples, np.arange(len(variables)) < p, self.family),
            options=chosen,
            p=p,
            names=names,
            traits=len(outcomes) if Y.ndim == 2 else None,
            trait_names=labels_of(self.y, 1),
            covariate_names=labels_of(self.covariates, 1),
        )

    def _matched(self) -> tuple[Array, Array, Array | None]:
        """Return X, y and the covariates, with their rows in one order."""
        owner = "y" if labels_of(self.X) is None else "X"
        samples, covariates = labels_of(getattr(self, owner)), None
        Y = as_array("y", align("y", self.y, samples, owner), 1, 2)
        X = as_numbers("X", self.X, 2)
        require_length("y", Y, n := len(X), "rows of X")
        if self.covariates is not None:
            given = align("covariates", self.covariates, samples, owner)
            covariates = finite_array("covariates", given, 1, 2)
            require_length("covariates", covariates, n, "rows of X")
            covariates = covariates.reshape(n, -1)
        if n - (0 if covariates is None else covariates.shape[1]) <= 2:
            beyond = "" if covariates is None else f" beyond the {covariates.shape[1]} covariates"
            raise ValueError(f"SuSiE needs more than 2 samples{beyond}, but n is {n}.")
        return X, Y, covariates


def _any_heavy_tails(Y: Array, covariates: Array | None) -> bool:
    with np.errstate(all="ignore"):  # a faulty trait is reported when its turn comes
        rest = np.nan_to_num(Y.reshape(len(Y), -1) - Y.mean(0), posinf=0, neginf=0)
        if covariates is not None:
            centred = covariates - covariates.mean(0)
            centred /= np.maximum(np.abs(centred).max(0), 1e-300)
            rest -= centred @ np.linalg.lstsq(centred, rest)[0]
        return any(has_heavy_tails(column, np.ones(len(Y))) for column in rest.T)


def checked_outcome(y: Array, basis: Array | None = None, binomial: bool = False) -> Array:
    """Refuse an outcome that leaves nothing to explain beyond the rows of `basis`."""
    require_finite("y", y)
    shifted = y - y[0]
    if not shifted.any():
        raise ValueError("y is constant, so there is nothing to explain. Check y.")
    if binomial and (count := len(np.unique(y))) > 2:
        raise ValueError(
            f'family="binomial" needs a y of two values, but it has {count:,}. '
            "Code the cases as 1 and the controls as 0, and drop the other samples."
        )
    if basis is not None and np.ptp(shifted - basis @ shifted @ basis) < 1e-10 * np.ptp(shifted):
        raise ValueError("The covariates explain y exactly. Take y out of them.")
    return y
