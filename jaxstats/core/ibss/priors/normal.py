"""SuSiE's usual prior: each effect is normal, with a variance of its own."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.effect import normalise
from jaxstats.core.ibss.priors.variance_search import best_prior_variance
from jaxstats.core.ibss.protocols import Conditional, Evidence, Places, Posterior
from jaxstats.core.numerics import divide, record, static


@record
class NormalPrior:
    """An `EffectPrior`. The methods are those of `estimate_prior_method`, and three more.

    "fixed" learns nothing. "held" and "newton" are the smooth forms of the others.
    """

    variance: jax.Array  # to start from
    null_threshold: jax.Array  # the log Bayes factor that an effect must beat
    method: str = static()

    @property
    def prunes(self) -> bool:
        return self.method in ("optim", "simple")

    def start(self) -> jax.Array:
        return self.variance

    def before(self, evidence: Evidence, places: Places, V: jax.Array) -> jax.Array:
        if self.method == "optim":
            weights = places.weights * places.varies
            return best_prior_variance(evidence.score, evidence.precision, weights, V)
        if self.method == "held":  # a warm start's V is some multiple of the variance given
            return jax.lax.stop_gradient(V / self.variance) * self.variance
        return V

    def conditional(self, evidence: Evidence, V: jax.Array) -> Conditional:
        return evidence.under_normal(V)

    def keeps(self, V: jax.Array, lbf: jax.Array) -> jax.Array:
        if self.method in ("fixed", "EM"):
            return jnp.array(True)
        return lbf > self.null_threshold if self.prunes else V != 0

    def after(
        self, evidence: Evidence, places: Places, V: jax.Array, posterior: Posterior
    ) -> jax.Array:
        if self.method == "EM":
            return _mean_square(posterior)
        if self.method != "newton":
            return V

        # The search and EM both end where EM stands still. Newton conditions that equation well.
        def excess(V: jax.Array) -> jax.Array:
            return _mean_square(normalise(evidence.under_normal(V), places, V)) - V

        slope = jax.lax.stop_gradient(jax.jvp(excess, [V], [jnp.ones_like(V)])[1])
        return V - divide(_mean_square(posterior) - V, slope)

    def smooth(self) -> "NormalPrior":
        learns = self.method in ("optim", "EM")
        return dataclasses.replace(self, method="newton" if learns else "held")


def _mean_square(posterior: Posterior) -> jax.Array:
    return (posterior.alpha * posterior.given.square).sum()
