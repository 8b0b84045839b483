"""Choose the likelihood and the priors that the options ask for."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.ibss.likelihoods.gaussian import Gaussian
from jaxstats.core.ibss.likelihoods.infinitesimal import Infinitesimal
from jaxstats.core.ibss.likelihoods.nig import NormalInverseGamma
from jaxstats.core.ibss.operators import Design, Gram
from jaxstats.core.ibss.options import Numbers, SusieOptions
from jaxstats.core.ibss.priors.mixture import MixturePrior
from jaxstats.core.ibss.priors.normal import NormalPrior
from jaxstats.core.ibss.protocols import EffectPrior, Places
from jaxstats.core.ibss.statistics import Statistics


def choose_likelihood(data: Statistics, options: SusieOptions) -> Gaussian:
    """Return the model of the noise."""

    def number(given: ArrayLike | None, default: ArrayLike) -> jax.Array:
        return jnp.asarray(default if given is None else given, data.xty.dtype)

    sigma2 = number(options.residual_variance, data.y_variance)
    bounds = (
        number(options.residual_variance_lowerbound, data.y_variance * data.least_noise),
        number(options.residual_variance_upperbound, jnp.inf),
    )
    if options.nig:
        weight = data.n**-0.5
        # The usual b₀ presumes var(y) near 1. On a much smaller scale it would swamp the data.
        guess = jnp.clip(1, data.y_variance / 10, data.y_variance * 10)
        prior = number(options.alpha0, weight), number(options.beta0, weight * guess)
        return NormalInverseGamma(data, sigma2, bounds, *prior, options.effects(len(data.xty)) == 1)
    free = bounds if options.estimate_residual_variance else None
    if options.infinitesimal:
        assert isinstance(data.gram, Gram | Design)
        spectrum = data.spectrum or data.gram.spectrum()
        return Infinitesimal(data, sigma2, free, data, spectrum, jnp.zeros_like(sigma2))
    return Gaussian(data, sigma2, free)


def choose_prior(data: Statistics, options: SusieOptions) -> EffectPrior:
    """Return the prior on an effect's size."""
    dtype = data.xty.dtype
    if options.prior_variance_grid is not None:
        variances = jnp.asarray(options.prior_variance_grid, dtype).ravel()
        every = jnp.ones(len(variances), bool)
        return MixturePrior(variances, shares(options.mixture_weights, every, dtype))
    variance = jnp.asarray(options.scaled_prior_variance * data.y_variance, dtype)
    method = options.estimate_prior_method if options.estimate_prior_variance else "fixed"
    return NormalPrior(variance, jnp.asarray(options.check_null_threshold, dtype), method)


def choose_places(data: Statistics, options: SusieOptions) -> Places:
    """Return the prior on where it lies."""
    null = jnp.asarray(0 if options.null_weight is None else options.null_weight, data.xty.dtype)
    weights = shares(options.prior_weights, data.present, null.dtype)
    return Places((1 - null) * weights, null, data.varies)


def shares(given: Numbers | None, counted: jax.Array, dtype: jnp.dtype) -> jax.Array:
    """Scale weights to a sum of 1. A negative one makes the fit fail."""
    weights = jnp.asarray(1 if given is None else given, dtype)
    weights = jnp.where(counted, jnp.where(weights < 0, jnp.nan, weights), 0)
    return weights / weights.sum()
