"""Turn a kernel's status code into a warning or an error that names the remedy."""

import warnings
from typing import Any

from jaxstats.core import Status

REASONS = {
    Status.NOT_CONVERGED: "it did not converge, so its results may be inaccurate. Raise max_iter",
    Status.NONFINITE: "the result is not finite. Check the input for missing or huge values",
    Status.DIVERGED: (
        "the fit diverged, explaining more variance than the outcome has. The statistics "
        "contradict the matrix: check that both describe the same variables, coding and samples"
    ),
    Status.LD_MISMATCH: "z contradicts R. Check the order of the variants and their alleles",
    Status.INTERPOLATES: (
        "with this many siblings for so few points, least squares fits the series exactly "
        "and erases the signal. Use the default method"
    ),
    Status.NO_POSITIVE_EIGENVALUE: "the matrix has no positive eigenvalue. Check its sign",
    Status.NO_SIBLINGS: (
        "a series is left without siblings. Check groups, allowed and min_distance, "
        "and that the siblings hold values"
    ),
    Status.TOO_FEW_POINTS: (
        "too few points are left to fit. Mask fewer rows, or protect fewer covariates"
    ),
}


class ConvergenceWarning(UserWarning):
    """An iteration stopped at its limit."""


class FailedTraitWarning(UserWarning):
    """Some traits of a batch could not be fitted."""


class MismatchWarning(UserWarning):
    """Some variables were left out of a fit, because their z contradicts the LD."""


def check_status(function: str, code: Any) -> None:
    """Warn of an unconverged result and raise on a failed one."""
    status = Status(int(code))
    if status == Status.NOT_CONVERGED:
        warnings.warn(f"{function}: {REASONS[status]}.", ConvergenceWarning, stacklevel=3)
    elif status != Status.OK:
        raise ValueError(f"{function} failed: {REASONS[status]}.")
