"""Every variable also has a small normal effect, so that the noise has covariance σ²I + τ²XX'."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.effect import total
from jaxstats.core.ibss.evidence import second_moments
from jaxstats.core.ibss.likelihoods.gaussian import Gaussian, Share
from jaxstats.core.ibss.likelihoods.reporting import Noise
from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.operators import Spectral
from jaxstats.core.ibss.protocols import Assessment, Posterior
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.numerics import record


@record
class Infinitesimal(Gaussian):
    """A `Likelihood`, whose parameters are σ² and τ². `data` are whitened to the noise σ²I."""

    raw: Statistics
    spectrum: Spectral  # of the raw X'X
    tau2: jax.Array

    @property
    def gram_moves(self) -> bool:
        return True

    @property
    def watches_alpha(self) -> bool:
        return True

    @property
    def elbo_is_stationary(self) -> bool:
        return False

    def start(self) -> Any:
        return None if self.bounds is None else (self.sigma2, self.tau2)

    def given(self, parameters: Any) -> Self:
        sigma2, tau2 = parameters or (self.sigma2, self.tau2)
        sigma2, raw = self.bounded(sigma2), self.raw
        values, vectors = self.spectrum.values, self.spectrum.vectors
        weight, rotated = 1 / (1 + tau2 / sigma2 * values), raw.xty @ vectors
        white = dataclasses.replace(
            raw,
            gram=Spectral(values * weight, vectors),
            xty=raw.varies * (vectors @ (weight * rotated)),
            d=raw.varies * (vectors**2 @ (values * weight)),
            yty=raw.yty - tau2 / sigma2 * weight @ rotated**2,
        )
        return dataclasses.replace(self, data=white, sigma2=sigma2, tau2=tau2)

    def share(self, evidence: Any, V: jax.Array, posterior: Posterior, b: jax.Array) -> Share:
        return super().share(evidence, V, posterior, b)._replace(second=second_moments(posterior))

    def no_share(self) -> Share:
        return super().no_share()._replace(second=jnp.zeros_like(self.data.xty))

    def assess(self, b: jax.Array, others_fitted: jax.Array, shares: Share) -> Assessment:
        assert shares.second is not None
        white = super().assess(b, others_fitted, shares)
        sigma2, tau2 = self._match_moments(b, shares.second.sum(0))
        volume = jnp.log1p(self.tau2 / self.sigma2 * self.spectrum.values).sum() / 2
        parameters = None if self.bounds is None else (self.bounded(sigma2), tau2)
        return white._replace(parameters=parameters, elbo=white.elbo - volume)

    def report(self, state: State, posterior: Posterior) -> Noise:
        used, b = self.given(state.used), total(posterior.alpha * posterior.given.mean)
        theta = used.tau2 / used.sigma2 * (used.data.xty - used.gram.times(b))
        sigma2, tau2 = self.reported(state) or (self.sigma2, self.tau2)
        return Noise(sigma2, state.effects.V, tau2, theta)

    def _match_moments(self, b: jax.Array, second: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Match the expected squared norms of the residual r and of X'r."""
        values, vectors = self.spectrum.values, self.spectrum.vectors
        each, xty = b @ vectors, self.raw.xty @ vectors
        summed = each.sum(0)
        moment = summed**2 - (each**2).sum(0) + second @ vectors**2
        # In units of n, which keeps the fourth powers within float32.
        n, values, xty = self.raw.n, values / self.raw.n, xty / self.raw.n
        plain = self.raw.yty / n - 2 * summed @ xty + values @ moment
        crossed = xty @ xty - 2 * (values * summed) @ xty + values**2 @ moment
        trace, trace2 = values.sum(), values @ values
        tau2 = (crossed - plain * trace / n) / (trace2 - trace**2 / n)
        sigma2 = plain - trace * tau2
        valid = (tau2 > 0) & (sigma2 > 0)
        return jnp.where(valid, sigma2, plain), jnp.where(valid, tau2, 0)
