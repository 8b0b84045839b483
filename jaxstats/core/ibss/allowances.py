"""Check one trait's z against its LD, and allow for the panel's error and for uneven samples."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.association import Association, ReferenceLD
from jaxstats.core.ibss.likelihoods.panel import with_panel_error
from jaxstats.core.ibss.likelihoods.reporting import Reporting
from jaxstats.core.ibss.likelihoods.uneven import (
    Imputation,
    error_of_imputing,
    impute,
    with_uneven_samples,
)
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.ld.consistency import Verdict, judge
from jaxstats.core.ld.leads import Chosen, Scores, find_leads
from jaxstats.core.ld.panel_error import panel_error
from jaxstats.core.numerics import divide, greatest
from jaxstats.core.status import Status

_SWEEPS_IF_REFUSED = 50  # such a fit is unlikely to converge, and of no use if it does


class Findings(NamedTuple):
    """What z and the LD show before any fit. It holds no matrix, and so can be stacked."""

    verdict: Verdict | None
    error: jax.Array  # λ, to allow for
    imputation: Imputation | None
    panel_size: jax.Array
    n_min: jax.Array | None
    n_max: jax.Array | None


def examine(
    data: Statistics, scores: Scores, trait: Association, reference: ReferenceLD
) -> Findings:
    """Examine a trait."""

    def like_z(value: Any) -> Any:
        return None if value is None else jnp.asarray(value, scores.z.dtype)

    leads = find_leads(scores)
    verdict = judge(*jax.lax.stop_gradient((scores, leads))) if reference.check else None
    n, imputation = data.n if data.n_known else like_z(jnp.inf), None
    error = inflated = like_z(0)
    if not reference.exact:
        frequencies = like_z(trait.frequency), like_z(reference.frequency)
        known = None if trait.frequency is None else frequencies
        error = inflated = panel_error(scores, leads, n, like_z(reference.size), known)
    if jnp.ndim(0 if trait.n is None else trait.n):
        first = Chosen(leads.first.variables, leads.first.found)
        imputation = impute(scores, scores.present, first, error)
        inflated *= error_of_imputing(scores)
    sizes = (n / (1 + greatest(scores.noise)), n) if data.n_known else (None, None)
    panel_size = jnp.where(error > 0, divide(1, error + 1 / n), jnp.inf)
    return Findings(verdict, inflated, imputation, panel_size, *sizes)


def allow_for(found: Findings, likelihood: Reporting, data: Statistics, exact: bool) -> Reporting:
    """Correct a likelihood for uneven samples and, unless the LD is `exact`, for its error."""
    if found.imputation is not None:
        likelihood = with_uneven_samples(likelihood, data, found.imputation)
    return likelihood if exact else with_panel_error(likelihood, data, found.error)


def brief_if_refused(options: SusieOptions, found: Findings) -> SusieOptions:
    """Limit the sweeps of a fit whose z contradicts the LD."""
    if found.verdict is None:
        return options
    few = jnp.minimum(options.max_iter, _SWEEPS_IF_REFUSED)
    sweeps = jnp.where(found.verdict.refused.any(), few, options.max_iter)
    return dataclasses.replace(options, max_iter=sweeps)


def reported(found: Findings, status: jax.Array) -> dict[str, Any]:
    """Return the fields of a result that the findings set."""
    if found.verdict is not None:
        status = jnp.where(found.verdict.refused.any(), jnp.int32(Status.LD_MISMATCH), status)
    names = "panel_size", "n_min", "n_max"
    return {name: getattr(found, name) for name in names} | {"status": status}
