"""LD from a reference panel, whose error is noise that grows with the effects it must explain."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.likelihoods.adjusted import Adjusted
from jaxstats.core.ibss.likelihoods.reporting import Reporting
from jaxstats.core.ibss.protocols import Evidence
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.numerics import divide, greatest, record, root_or_zero

# Without it, the strongest effect could split in two, to fit the error beside itself.
_OWN_ERROR = 1.2


@record
class PanelError(Adjusted):
    """A `Likelihood` that multiplies an effect's noise by 1 + λ·v.

    λ is the variance of an error in R, and v = b'Rb is the others' signal on the scale of z.
    """

    rate: jax.Array  # λ, in the units of the data
    least: jax.Array  # of λ·v, for any effect

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> Evidence:
        exact: Any = self.base.evidence(others, others_fitted)
        trusted = trust(self.rate * (others * others_fitted).sum(), self.least)
        tempered: Evidence = exact._replace(
            score=exact.score * trusted, precision=exact.precision * trusted
        )
        return tempered


def with_panel_error(base: Reporting, data: Statistics, error: jax.Array) -> PanelError:
    """Allow for an error of variance λ = `error`. At 0 nothing changes."""
    zeros = jnp.zeros_like(data.xty)
    marginal = base.given(base.start()).evidence(zeros, zeros)
    strongest = greatest(marginal.score * divide(marginal.score, marginal.precision))
    return PanelError(base, error > 0, error / data.y_variance, least_noise(error, strongest))


def least_noise(error: jax.Array, strongest: jax.Array) -> jax.Array:
    """Return the least λ·v of any effect, from λ and the strongest χ²."""
    return _OWN_ERROR * root_or_zero(error * strongest)


def trust(noise: jax.Array, least: jax.Array) -> jax.Array:
    """Return the share of its precision that an effect keeps, where the others add this λ·v."""
    return 1 / (1 + jnp.maximum(noise, least))
