"""The compiled fits. Each takes one trait, what the traits of a locus share, and the options."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.compiling import kernel
from jaxstats.core.ibss.allowances import allow_for, brief_if_refused, examine, reported
from jaxstats.core.ibss.association import Association, ReferenceLD, from_association
from jaxstats.core.ibss.choices import choose_likelihood
from jaxstats.core.ibss.fit import fit_model
from jaxstats.core.ibss.likelihoods.binomial import binomial
from jaxstats.core.ibss.likelihoods.reporting import Reporting
from jaxstats.core.ibss.likelihoods.saddlepoint import with_saddlepoint
from jaxstats.core.ibss.matrices import as_symmetric, with_matrix
from jaxstats.core.ibss.operators import Gram, Spectral
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.result import SusieResult
from jaxstats.core.ibss.samples import Samples, from_samples
from jaxstats.core.ibss.statistics import from_statistics
from jaxstats.core.ld.consistency import Verdict
from jaxstats.core.numerics import record, root, static


class Fitted(NamedTuple):
    """A fit, and what the check of z against the LD found, where that is asked for."""

    result: SusieResult
    verdict: Verdict | None = None
    column: jax.Array | None = None  # in a joint fit, the ancestry or trait that it is about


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
    Xty, XtX = with_matrix(trait.Xty, shared.XtX)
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
    z, R = with_matrix(trait.z, reference.R)
    shat = None if trait.shat is None else jnp.asarray(trait.shat, z.dtype)
    trait = dataclasses.replace(trait, z=z, shat=shat)
    data, scores = from_association(trait, R, options.standardize)
    data, found = data.with_spectrum(trait.spectrum), examine(data, scores, trait, reference)
    options = brief_if_refused(options, found)
    likelihood = allow_for(found, choose_likelihood(data, options), data, reference.exact)
    result = fit_model(data, options, likelihood)
    return Fitted(dataclasses.replace(result, **reported(found, result.status)), found.verdict)


@kernel()
def correlation_spectrum(matrix: Any, present: jax.Array) -> Spectral:
    """Decompose the correlations of the variables present, for many fits to share."""
    diagonal = as_symmetric(matrix).diagonal()
    varies = present & (diagonal != 0)
    inverse_norm = varies / root(diagonal, varies)
    return Gram(matrix, inverse_norm, inverse_norm).spectrum()
