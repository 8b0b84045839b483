"""The joint likelihoods. Each stacks the single-trait ones, with their allowances, in `each`."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.effect import total
from jaxstats.core.ibss.evidence import ScaledEvidence
from jaxstats.core.ibss.joint.evidence import (
    CorrelatedEvidence,
    IndependentEvidence,
    invert,
    noise_correlation,
    times,
)
from jaxstats.core.ibss.likelihoods.panel import least_noise, trust
from jaxstats.core.ibss.protocols import Assessment, Posterior
from jaxstats.core.numerics import greatest, record


@record
class Stacked:
    """What the two `Likelihood`s share."""

    each: Any  # a likelihood whose arrays have the columns on their first axis
    gram: Any

    gram_moves = watches_alpha = elbo_is_stationary = False

    def start(self) -> Any:
        return jax.vmap(lambda one: one.start())(self.each)

    def given(self, parameters: Any) -> Self:
        each = jax.vmap(lambda one, own: one.given(own))(self.each, parameters)
        return dataclasses.replace(self, each=each)

    def separately(self, others: jax.Array, others_fitted: jax.Array) -> Any:
        """Return each column's own evidence."""
        return jax.vmap(lambda one, *given: one.evidence(*given))(self.each, others, others_fitted)


@record
class Ancestries(Stacked):
    """Independent samples, whose log likelihoods add up."""

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> IndependentEvidence:
        found = self.separately(others, others_fitted)
        stretch = found.stretch if isinstance(found, ScaledEvidence) else jnp.ones_like(others)
        return IndependentEvidence(found.score, found.precision, stretch)

    def share(self, evidence: Any, V: jax.Array, posterior: Posterior, b: jax.Array) -> Any:
        def own(one: Any, evidence: Any, mean: jax.Array, variance: jax.Array, row: Any) -> Any:
            given = posterior.given._replace(mean=mean, variance=variance)
            part = posterior._replace(lbf=posterior.lbf / len(b), given=given)
            return one.share(ScaledEvidence(*evidence), V, part, row)

        return jax.vmap(own)(self.each, evidence, posterior.given.mean, posterior.given.variance, b)

    def no_share(self) -> Any:
        return jax.vmap(lambda one: one.no_share())(self.each)

    def assess(self, b: jax.Array, others_fitted: jax.Array, shares: Any) -> Assessment:
        assess: Any = jax.vmap(lambda one, *given: one.assess(*given), (0, 1, 1, 1))
        parameters, elbo, rose, size, gain, diverged = assess(self.each, b, others_fitted, shares)
        return Assessment(
            parameters, elbo.sum(), rose.all(), size.sum(), gain.sum(), diverged.any()
        )


@record
class Traits(Stacked):
    """Traits with one LD matrix and correlated noise.

    An error in that matrix misleads all of them alike, so it tempers them all by the joint signal.
    """

    norm: jax.Array  # (K, 1) √(n − 1), which turns a coefficient into a z
    residual: jax.Array  # (K, K) the correlation of the noise
    whitening: jax.Array  # (K, K) its inverse
    measured: jax.Array  # (K, P) each z's correlation with the z of all the samples
    inverse: jax.Array  # (K, K, P) of each variable's correlation
    marginal: jax.Array  # (K, p) the score of a lone effect
    strongest: jax.Array  # its greatest χ²
    error: jax.Array  # λ of the panel

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> CorrelatedEvidence:
        noise = self.error * (others * self._whitened(others_fitted)).sum()
        trusted = jnp.sqrt(trust(noise, least_noise(self.error, self.strongest)))
        z = self.separately(others, others_fitted).score * (trusted / self.norm)
        weight = self.norm * self.measured * trusted
        precision = weight**2 * jnp.diagonal(self.inverse).T
        score = weight * times(self.inverse, z)
        return CorrelatedEvidence(score, precision, z, weight, 1 - self.measured, self.residual)

    def share(self, evidence: Any, V: jax.Array, posterior: Posterior, b: jax.Array) -> jax.Array:
        """An effect's second moments add as much to its divergence as they take from the fit."""
        return jnp.subtract(posterior.lbf, (b * evidence.score).sum())

    def no_share(self) -> jax.Array:
        return jnp.zeros_like(self.error)

    def assess(self, b: jax.Array, others_fitted: jax.Array, shares: jax.Array) -> Assessment:
        """The ELBO is relative to that of no effects."""
        explained = (total(b) * self.marginal).sum()
        crossed = total(b * jax.vmap(self._whitened)(others_fitted)).sum()
        elbo = explained - crossed / 2 + shares.sum()
        exact = (self.error == 0) & (self.measured == 1).all()
        diverged = ((b * self.norm * self.measured) ** 2).max() > 100 * (self.strongest + 1)
        size = jnp.abs(explained) + jnp.abs(shares).sum()
        return Assessment(None, elbo, exact, size, jnp.zeros_like(elbo), diverged)

    def _whitened(self, fitted: jax.Array) -> jax.Array:
        return self.norm * (self.whitening @ (fitted / self.norm))


def correlated(
    plain: Stacked, norm: jax.Array, residual: jax.Array, error: jax.Array, p: int
) -> Traits:
    """Join the likelihoods of traits, whose σ² must be fixed at 1."""
    zeros = jnp.zeros((len(norm), p), norm.dtype)
    own = plain.separately(zeros, zeros)
    measured = 1 / own.stretch if isinstance(own, ScaledEvidence) else jnp.ones_like(norm)
    inverse, z = invert(noise_correlation(residual, measured))[0], own.score / norm
    whitened, whitening = times(inverse, z), invert(residual[:, :, None])[0][:, :, 0]
    marginal, strongest = norm * measured * whitened, greatest((z * whitened).sum(0))
    noise = residual, whitening, measured, inverse
    return Traits(plain.each, plain.gram, norm, *noise, marginal, strongest, error)
