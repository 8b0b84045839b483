"""σ² has an inverse-gamma(a₀/2, b₀/2) prior, and is integrated out within each effect.

An effect's prior variance is then in proportion to σ². V is its value at σ² = var(y).
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.effect import log_bayes_factors
from jaxstats.core.ibss.evidence import NormalEvidence, second_moments
from jaxstats.core.ibss.likelihoods.gaussian import Gaussian, Share
from jaxstats.core.ibss.likelihoods.reporting import Noise
from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.protocols import Assessment, Conditional, Posterior
from jaxstats.core.numerics import divide, record, static


class StudentEvidence(NamedTuple):
    """The `NormalEvidence` at the σ² that the other effects leave, and how sure that is."""

    score: jax.Array
    precision: jax.Array
    noise: jax.Array  # that σ², over var(y)
    freedom: jax.Array

    def under_normal(self, V: jax.Array) -> Conditional:
        normal, explained = self._at_noise(V)
        return normal._replace(
            exponent=-self.freedom / 2 * jnp.log1p(-explained),
            variance=normal.variance * (1 - explained) * self.freedom / (self.freedom - 2),
            square=(normal.variance + normal.mean**2 / (1 - explained)) / self.noise,
        )

    def units(self) -> "StudentEvidence":
        return self._replace(score=NormalEvidence(self.score, self.precision).units().score)

    def mean_noise(self, V: jax.Array, alpha: jax.Array) -> jax.Array:
        """Return the posterior mean of σ², over var(y)."""
        left = (alpha * (1 - self._at_noise(V)[1])).sum() / alpha.sum()
        return self.noise * left * self.freedom / (self.freedom - 2)

    def _at_noise(self, V: jax.Array) -> tuple[Conditional, jax.Array]:
        normal = NormalEvidence(self.score, self.precision).under_normal(V * self.noise)
        return normal, 2 * normal.exponent / self.freedom


@record
class NormalInverseGamma(Gaussian):
    """A `Likelihood`. Its parameter, σ², is only reported, and does not feed back."""

    alpha0: jax.Array
    beta0: jax.Array
    single: bool = static()  # with one effect, the objective is the exact marginal likelihood

    @property
    def watches_alpha(self) -> bool:
        return not self.single

    @property
    def elbo_is_stationary(self) -> bool:
        return False

    def given(self, parameters: Any) -> Self:
        return self

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> StudentEvidence:
        data, freedom = self.data, self.data.n + self.alpha0
        xtr = data.xty - others_fitted
        noise = (self.beta0 + data.yty - others @ (data.xty + xtr)) / freedom
        return StudentEvidence(xtr / noise, data.d / noise, noise / data.y_variance, freedom)

    def share(self, evidence: Any, V: jax.Array, posterior: Posterior, b: jax.Array) -> Share:
        # The Bayes factor does not give the divergence here, so it is taken in closed form.
        given, V = posterior.given, V * evidence.mean_noise(V, posterior.alpha)
        left = jnp.where(given.variance > 0, divide(given.variance, V), 1)
        normal = (left + divide(given.mean**2, V) - 1 - jnp.log(left)) / 2
        divergence = posterior.alpha @ (log_bayes_factors(given) + normal) - posterior.lbf
        return Share(posterior.lbf, divergence, (self.data.d * second_moments(posterior)).sum())

    def assess(self, b: jax.Array, others_fitted: jax.Array, shares: Share) -> Assessment:
        erss = self.expected_squares(b, others_fitted, shares)
        sigma2 = self.bounded((self.beta0 + erss) / (self.data.n + self.alpha0 - 2))
        elbo = self._null() + shares.lbf[0] if self.single else self.elbo(sigma2, erss, shares)
        usual = super().assess(b, others_fitted, shares)
        return usual._replace(parameters=sigma2, elbo=elbo, gain=jnp.zeros_like(elbo))

    def resume(self, V: jax.Array, sigma2: jax.Array) -> tuple[jax.Array, Any]:
        return V * self.data.y_variance / sigma2, sigma2

    def report(self, state: State, posterior: Posterior) -> Noise:
        effects: Any = state.effects
        noise = jax.vmap(StudentEvidence.mean_noise)(
            effects.evidence, effects.used, posterior.alpha
        )
        return Noise(state.parameters, effects.V * noise)

    def _null(self) -> jax.Array:
        """Return the log marginal likelihood of y without effects."""
        n, half = self.data.n, (self.data.n + self.alpha0) / 2
        gammas = jax.lax.lgamma(half) - jax.lax.lgamma(self.alpha0 / 2) - n / 2 * jnp.log(jnp.pi)
        scales = self.alpha0 / 2 * jnp.log(self.beta0) - half * jnp.log(self.beta0 + self.data.yty)
        return gammas + scales
