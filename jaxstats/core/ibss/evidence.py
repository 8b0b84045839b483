"""The evidence for an effect when the log likelihood is quadratic in its size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.protocols import Conditional, Posterior


class NormalEvidence(NamedTuple):
    """A size b on variable j has the log likelihood b · score_j − b² · precision_j / 2."""

    score: jax.Array  # (p,)
    precision: jax.Array  # () or (p,)

    def under_normal(self, V: jax.Array) -> Conditional:
        """Integrate the effect over N(0, V)."""
        left = 1 / (1 + V * self.precision)  # the share of the prior variance that the data leave
        variance = V * left
        mean = variance * self.score
        return Conditional(
            jnp.sqrt(left), mean * self.score / 2, mean, variance, mean**2 + variance
        )

    def units(self) -> "NormalEvidence":
        """Measure the score in standard deviations, and the precision relative to itself."""
        per_z = jnp.broadcast_to(jnp.sqrt(self.precision), self.score.shape)
        return NormalEvidence(per_z, self.precision)

    def divergence(self, posterior: Posterior, b: jax.Array) -> jax.Array:
        """Return that of the posterior, whose mean is b, from any prior that led to it."""
        expected = b * self.score - self.precision * second_moments(posterior) / 2
        return expected.sum() - posterior.lbf


class ScaledEvidence(NamedTuple):
    """A `NormalEvidence` for b_j / stretch_j, which is what the prior is then on.

    A variable that is measured less well gets a wider prior, so that all share one precision
    and the Bayes factors depend on z alone.
    """

    score: jax.Array
    precision: jax.Array
    stretch: jax.Array  # (p,)

    def under_normal(self, V: jax.Array) -> Conditional:
        """Integrate the effect over N(0, V · stretch²)."""
        return _stretched(NormalEvidence(self.score, self.precision).under_normal(V), self.stretch)

    def units(self) -> "ScaledEvidence":
        """Measure as `NormalEvidence` does."""
        return ScaledEvidence(*NormalEvidence(self.score, self.precision).units(), self.stretch)

    def divergence(self, posterior: Posterior, b: jax.Array) -> jax.Array:
        """Return that of the posterior, whose mean is b, from its prior."""
        own = NormalEvidence(self.score / self.stretch, self.precision / self.stretch**2)
        return own.divergence(posterior, b)


def _stretched(given: Conditional, stretch: jax.Array) -> Conditional:
    return given._replace(mean=given.mean * stretch, variance=given.variance * stretch**2)


def second_moments(posterior: Posterior) -> jax.Array:
    """Return the mean square of each variable's coefficient."""
    return posterior.alpha * (posterior.given.mean**2 + posterior.given.variance)
