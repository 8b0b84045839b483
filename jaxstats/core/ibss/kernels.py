"""The compiled fits. Each takes one trait, what the traits of a locus share, and the options."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxstats.core.compiling import kernel
from jaxstats.core.ibss.association import Association, ReferenceLD, from_association
from jaxstats.core.ibss.choices import choose_likelihood
from jaxstats.core.ibss.fit import fit_model
from jaxstats.core.ibss.likelihoods.binomial import binomial
from jaxstats.core.ibss.likelihoods.panel import with_panel_error
from jaxstats.core.ibss.likelihoods.reporting import Reporting
from jaxstats.core.ibss.likelihoods.saddlepoint import with_saddlepoint
from jaxstats.core.ibss.likelihoods.uneven import error_of_imputing, with_uneven_samples
from jaxstats.core.ibss.operators import Gram, Spectral
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.result import SusieResult
from jaxstats.core.ibss.samples import Samples, from_samples
from jaxstats.core.ibss.statistics import from_statistics
from jaxstats.core.ld.consistency import Verdict, judge
from jaxstats.core.ld.leads import find_leads
from jaxstats.core.ld.panel_error import panel_error
from jaxstats.core.numerics import divide, floats, record, root, static
from jaxstats.core.status import Status


class Fitted(NamedTuple):
    """A fit, and what the check of z against the LD found, where that is asked for."""

    result: SusieResult
    verdict: Verdict | None = None


@record
class Individuals:
    """Individual data, prepared."""

    variables: jax.Array  # (p, n)
    samples: Samples
    present: Any  # (p,) False for padding
    family: str = static("gaussian")


class OutcomeProducts(NamedTuple):
    """One trait's sufficient statistics."""

    Xty: Any
    yty: Any
    n: Any
    y_mean: Any


class CrossProducts(NamedTuple):
    """Those of X."""

    XtX: Any
    x_mean: Any
    present: Any = True
    spectrum: Spectral | None = None  # of the correlations, if it is known


@kernel()
def fit_samples(y: jax.Array, shared: Individuals, options: SusieOptions) -> Fitted:
    """Fit one outcome on individual data."""
    samples = shared.samples
    data, design, residual = from_samples(shared.variables, samples, y, shared.present)
    if shared.family == "binomial":  # log odds have no units
        data = dataclasses.replace(data, y_variance=jnp.ones_like(data.y_variance))
        return Fitted(fit_model(data, options, binomial(design, samples, y)))
    likelihood: Reporting = choose_likelihood(data, options)
    if samples.skewness is not None:
        likelihood = with_saddlepoint(likelihood, residual, samples.counted, samples.skewness)
    return Fitted(fit_model(data, options, likelihood))


@kernel()
def fit_products(trait: OutcomeProducts, shared: CrossProducts, options: SusieOptions) -> Fitted:
    """Fit sufficient statistics."""
    XtX, Xty = floats(shared.XtX, trait.Xty)
    chex.assert_shape(XtX, Xty.shape * 2)
    yty, n = jnp.asarray(trait.yty, Xty.dtype), jnp.asarray(trait.n, Xty.dtype)
    present = jnp.broadcast_to(shared.present, Xty.shape)
    data = from_statistics(XtX, Xty, yty, n, options.standardize, present)
    if shared.x_mean is not None and trait.y_mean is not None:
        x_mean = jnp.broadcast_to(jnp.asarray(shared.x_mean, Xty.dtype), Xty.shape)
        y_mean = jnp.asarray(trait.y_mean, Xty.dtype)
        data = dataclasses.replace(data, x_nuisance=x_mean[None], y_nuisance=y_mean[None])
    return Fitted(fit_model(data.with_spectrum(shared.spectrum), options))


@kernel()
def fit_association(trait: Association, reference: ReferenceLD, options: SusieOptions) -> Fitted:
    """Fit one trait's summary statistics."""
    z, R = floats(trait.z, reference.R)
    chex.assert_shape(R, z.shape * 2)

    def like_z(value: Any) -> Any:
        return None if value is None else jnp.asarray(value, z.dtype)

    trait = dataclasses.replace(trait, z=z, shat=like_z(trait.shat))
    data, scores = from_association(trait, R, options.standardize)
    data, leads = data.with_spectrum(trait.spectrum), find_leads(scores)
    verdict = judge(*jax.lax.stop_gradient((scores, leads))) if reference.check else None
    if verdict is not None:  # such a fit is unlikely to converge, and of no use if it does
        sweeps = jnp.where(verdict.refused, jnp.minimum(options.max_iter, 50), options.max_iter)
        options = dataclasses.replace(options, max_iter=sweeps)

    n = data.n if data.n_known else like_z(jnp.inf)
    likelihood: Reporting = choose_likelihood(data, options)
    error = inflated = like_z(0)
    if not reference.exact:
        frequencies = like_z(trait.frequency), like_z(reference.frequency)
        known = None if trait.frequency is None else frequencies
        error = inflated = panel_error(scores, leads, n, like_z(reference.size), known)
    if jnp.ndim(0 if trait.n is None else trait.n):
        likelihood = with_uneven_samples(likelihood, data, scores, leads, error)
        inflated *= error_of_imputing(scores)
    if not reference.exact:
        likelihood = with_panel_error(likelihood, data, inflated)

    result = fit_model(data, options, likelihood)
    assumed = dataclasses.replace(
        result,
        panel_size=jnp.where(error > 0, divide(1, error + 1 / n), jnp.inf),
        n_min=n / (1 + scores.noise.max()) if data.n_known else None,
        n_max=n if data.n_known else None,
    )
    if verdict is None:
        return Fitted(assumed)
    status = jnp.where(verdict.refused, jnp.int32(Status.LD_MISMATCH), result.status)
    return Fitted(dataclasses.replace(assumed, status=status), verdict)


@kernel()
def correlation_spectrum(matrix: jax.Array, present: jax.Array) -> Spectral:
    """Decompose the correlations of the variables present, for many fits to share."""
    varies = present & (jnp.diag(matrix) != 0)
    inverse_norm = varies / root(jnp.diag(matrix), varies)
    return Gram(matrix, inverse_norm, inverse_norm).spectrum()
