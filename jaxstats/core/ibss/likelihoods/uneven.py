"""Variables that were measured in different samples, as when cohorts of a meta-analysis lack some.

Each z is that of all the samples plus noise. It is replaced by the best prediction of that full z
from its own value and those of a few anchors, which a pivoted Cholesky factor picks: the leads,
and then whatever tells most of their proxies. The cost is linear in p.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.evidence import ScaledEvidence
from jaxstats.core.ibss.likelihoods.adjusted import Adjusted
from jaxstats.core.ibss.likelihoods.reporting import Reporting
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.ld.leads import JITTER, Chosen, Scores
from jaxstats.core.numerics import divide, record, root

_ANCHORS = 32
_NO_INFORMATION = 1e-10
_OVERLAP = 0.75  # how far two variables are taken to lack the same samples


class _Anchors(NamedTuple):
    """Each anchor's innovation is the part of its observed z that the earlier ones don't give."""

    innovation: jax.Array  # (anchors,)
    with_full: jax.Array  # (anchors, p) its covariance with each full z
    with_observed: jax.Array  # (anchors, p)
    residual: jax.Array  # (p,) the observed z, given the anchors
    cross: jax.Array  # (p,) its covariance with the full z, likewise
    left: jax.Array  # (p,) its variance, likewise
    relevance: jax.Array  # (p,) as a proxy of some lead; −1 for an anchor


@record
class UnevenSamples(Adjusted):
    """A `Likelihood`. Its arrays are in the units of X'y."""

    own: jax.Array  # (p,) the weight of a variable's own residual
    borrowed: jax.Array  # (anchors, p) that of each anchor's
    innovation: jax.Array  # (anchors,)
    explained: jax.Array  # (anchors, p) what a unit effect takes from each innovation
    stretch: jax.Array  # (p,) one over the root of the information, where all samples give 1
    d: jax.Array

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> ScaledEvidence:
        plain = self.base.evidence(others, others_fitted)
        borrowed = (self.innovation - self.explained @ others) @ self.borrowed
        score = self.own * plain.score + borrowed * divide(plain.precision, self.d)
        return ScaledEvidence(score * self.stretch, plain.precision, self.stretch)


class Imputation(NamedTuple):
    """The fields of `UnevenSamples` on the scale of z, and whether any variable lacks samples."""

    active: jax.Array
    own: jax.Array
    borrowed: jax.Array
    innovation: jax.Array
    explained: jax.Array
    stretch: jax.Array


def impute(scores: Scores, measured: jax.Array, leads: Chosen, error: jax.Array) -> Imputation:
    """Allow for the noise in `scores`. An `error` in the LD makes the anchors count for less.

    A variable that is present but not `measured` has only the anchors to go by.
    """
    found = _find_anchors(scores, measured, leads, JITTER + jnp.minimum(error, 0.1))
    unmeasured = scores.present & ~measured
    lacking = (scores.noise > 0) | unmeasured
    own = jnp.where(lacking & (found.relevance >= 0), found.cross / found.left, ~unmeasured)
    borrowed = lacking * (found.with_full - own * found.with_observed)
    least = jnp.where(unmeasured, _NO_INFORMATION, 0.5 / (1 + scores.noise))
    stretch = jax.lax.rsqrt(jnp.maximum(own + (borrowed * found.with_full).sum(0), least))
    return Imputation(lacking.any(), own, borrowed, found.innovation, found.with_full, stretch)


def with_uneven_samples(base: Reporting, data: Statistics, found: Imputation) -> UnevenSamples:
    """Put an imputation in the units of the data."""
    norm = root(data.d, data.varies)
    return UnevenSamples(
        base,
        found.active,
        own=found.own,
        borrowed=found.borrowed * norm,
        innovation=found.innovation * jnp.sqrt(data.y_variance),
        explained=found.explained * norm,
        stretch=found.stretch,
        d=data.d,
    )


def error_of_imputing(scores: Scores) -> jax.Array:
    """Return the factor by which leaning on the LD for the missing samples raises its error."""
    missing = (scores.noise / (1 + scores.noise)).mean(where=scores.present)
    return 1 + jnp.minimum(6 * missing, 0.5)


def _find_anchors(
    scores: Scores, measured: jax.Array, leads: Chosen, jitter: jax.Array
) -> _Anchors:
    noise, p = scores.noise, len(scores.z)

    def add(found: _Anchors, k: jax.Array) -> tuple[_Anchors, None]:
        is_lead = k < leads.found.sum()
        best = jnp.argmax(found.relevance * (found.cross**2 + 1e-12) / found.left)
        j = jnp.where(is_lead, leads.variables[jnp.minimum(k, len(leads.variables) - 1)], best)
        row, itself = scores.row(j), jnp.arange(p) == j
        full = jnp.where(itself, 1, (1 - jitter) * row)
        observed = full * (1 + jnp.where(itself, 1, _OVERLAP) * jnp.minimum(noise, noise[j]))
        scale = (found.relevance[j] >= 0) * jax.lax.rsqrt(found.left[j])  # 0 once all are anchors
        earlier = found.with_observed[:, j]
        full = (full - earlier @ found.with_full) * scale
        observed = (observed - earlier @ found.with_observed) * scale
        innovation = found.residual[j] * scale
        proxy = is_lead * found.residual[j] ** 2 / (found.left[j] + 0.1) * row**4
        return _Anchors(
            found.innovation.at[k].set(innovation),
            found.with_full.at[k].set(full),
            found.with_observed.at[k].set(observed),
            found.residual - innovation * observed,
            found.cross - full * observed,
            jnp.maximum(found.left - observed**2, jitter),
            jnp.where(itself | (found.relevance < 0), -1, jnp.maximum(found.relevance, proxy)),
        ), None

    count, ones = min(_ANCHORS, p), jnp.ones_like(noise)
    rows = jnp.zeros((count, p), noise.dtype)
    relevance = jnp.where(measured, 1e-9, -ones)
    first = _Anchors(rows[:, 0], rows, rows, scores.z, ones, 1 + noise, relevance)
    return control.scan(add, first, jnp.arange(count))[0]
