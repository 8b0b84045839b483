"""The fields of a SuSiE fit, declared once for the core and the everyday functions."""

import dataclasses
from typing import Annotated

import jax

from jaxstats.core.docstrings import explained_by
from jaxstats.core.ibss.sets import CredibleSets
from jaxstats.core.numerics import result_record


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SusieFields[Values, Number, Count, Flag]:
    """What every fit has. `mu`, `mu2`, `theta` and `V` refer to the scaled columns.

    Attributes:
        pip: Posterior inclusion probabilities, shape (p,). NaN for a variable left out.
        alpha: The probability that a variable is each effect, shape (L, p). With `null_weight`,
            this and the next three have one more column, the last.
        mu: The mean size of the effect, given that it is.
        mu2: Its second moment, likewise.
        lbf_variable: Log Bayes factors.
        lbf: The log Bayes factor of each effect, shape (L,).
        V: Their prior variances. 0 for a null effect.
        sigma2: The residual variance.
        tau2: The variance of the infinitesimal effects, if they are modelled.
        theta: Their posterior means, shape (p,).
        coef: Posterior mean coefficients of the original columns, theta included, shape (p,).
        covariate_coef: Those of the covariates.
        x_scale: What each column was divided by, shape (p,).
        panel_size: For summary statistics, the effective size of the LD panel that was allowed
            for. Infinite where R was taken as exact.
        n_min: The least sample size of any variable, for summary statistics with `n`.
        n_max: The greatest.
        elbo: The final value of the objective.
        niter: The number of sweeps.
        converged: Whether they were enough.
    """

    # Each array names its axes. "columns" are the variables and then the null.
    pip: Annotated[Values, "variables"]
    alpha: Annotated[Values, "effects", "columns"]
    mu: Annotated[Values, "effects", "columns"]
    mu2: Annotated[Values, "effects", "columns"]
    lbf_variable: Annotated[Values, "effects", "columns"]
    lbf: Annotated[Values, "effects"]
    V: Annotated[Values, "effects"]
    sigma2: Number
    tau2: Number | None
    theta: Annotated[Values | None, "variables"]
    coef: Annotated[Values, "variables"]
    covariate_coef: Annotated[Values, "covariates"]
    x_scale: Annotated[Values, "variables"]
    panel_size: Number | None
    n_min: Number | None
    n_max: Number | None
    elbo: Number
    niter: Count
    converged: Flag


@explained_by(SusieFields)
@result_record
class SusieResult(SusieFields[jax.Array, jax.Array, jax.Array, jax.Array]):
    """A SuSiE fit. One that failed has NaN PIPs and no sets.

    Args:
        intercept: None for summary input without means.
        sets: The `CredibleSets`.
        status: A `Status`.
    """

    intercept: jax.Array | None
    sets: CredibleSets
    status: jax.Array
