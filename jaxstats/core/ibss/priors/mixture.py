"""A fixed mixture of normals, for effects of very different sizes."""

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.protocols import Conditional, Evidence, Places, Posterior
from jaxstats.core.numerics import record

_MOST_EXCLUDED = 40  # keeps the derivative in a weight of 0 finite


@record
class MixturePrior:
    """An `EffectPrior` that learns nothing. V is the variance of the whole mixture."""

    variances: jax.Array  # (components,)
    weights: jax.Array  # (components,) summing to 1

    @property
    def prunes(self) -> bool:
        return False

    def start(self) -> jax.Array:
        return self.weights @ self.variances

    def before(self, evidence: Evidence, places: Places, V: jax.Array) -> jax.Array:
        return self.start()

    def conditional(self, evidence: Evidence, V: jax.Array) -> Conditional:
        each = jax.vmap(evidence.under_normal)(self.variances * (V != 0))
        factor, exponent, means, variances, _ = (x.reshape(len(x), -1) for x in each)
        weights = self.weights[:, None]
        shift = jax.lax.stop_gradient(jnp.where(weights > 0, exponent, -jnp.inf).max(0))
        mass = weights * factor * jnp.exp(jnp.minimum(exponent - shift, _MOST_EXCLUDED))
        whole = mass.sum(0)
        mean = (mass * means).sum(0) / whole
        variance = (mass * (variances + (means - mean) ** 2)).sum(0) / whole
        return Conditional(whole, shift, mean, variance, mean**2 + variance)

    def keeps(self, V: jax.Array, lbf: jax.Array) -> jax.Array:
        return jnp.array(True)

    def after(
        self, evidence: Evidence, places: Places, V: jax.Array, posterior: Posterior
    ) -> jax.Array:
        return V

    def smooth(self) -> "MixturePrior":
        return self
