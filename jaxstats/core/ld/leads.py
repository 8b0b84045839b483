"""A locus on the scale of z, and the few variables that explain most of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.operators import Gram
from jaxstats.core.numerics import root_or_zero

WINDOW = 64  # variables that are judged together
JITTER = 1e-3  # keeps pivots positive among duplicates
_MOST_LEADS, _LEAST_CHI2 = 8, 16


class Scores(NamedTuple):
    """z is what all the samples would give, plus noise where a variable lacks some of them."""

    z: jax.Array  # (p,) 0 for a variable that is left out
    noise: jax.Array  # (p,) that noise's variance: the greatest n over the variable's, less 1
    gram: Gram

    @property
    def present(self) -> jax.Array:
        """Which variables count."""
        return self.gram.inverse_norm > 0

    def row(self, j: jax.Array) -> jax.Array:
        """Return one variable's correlations."""
        return self.gram.matrix[j] * self.gram.inverse_norm * self.gram.inverse_norm[j]

    def window(self, priority: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the variables of highest priority, in that order, and which of them count.

        Those of negative priority don't.
        """
        ranked = jnp.where(self.present, jax.lax.stop_gradient(priority), -1).astype(jnp.float32)
        ranked, chosen = jax.lax.top_k(ranked, min(WINDOW, len(self.z)))
        return chosen, ranked >= 0


class Leads(NamedTuple):
    """What forward selection finds. The strongest variable comes first."""

    variables: jax.Array  # (leads,)
    found: jax.Array  # (leads,) False from where it stopped
    factor: jax.Array  # (leads, p) rows of a partial Cholesky factor of z's covariance
    residual: jax.Array  # (p,) z, given the leads
    chosen: jax.Array  # (p,) True for a lead


def find_leads(scores: Scores) -> Leads:
    """Add the variable of greatest conditional z², while that is clearly more than noise."""
    p, count = len(scores.z), min(_MOST_LEADS, len(scores.z))

    def add(state: tuple[Leads, jax.Array], k: jax.Array) -> tuple[tuple[Leads, jax.Array], None]:
        (index, found, factor, residual, chosen), left = state
        gain = jnp.where(chosen | ~scores.present, -1, residual**2 / (left + 0.1))
        j = jnp.argmax(gain).astype(jnp.int32)
        real = (k == 0) | (gain[j] > _LEAST_CHI2)
        scale = real / root_or_zero(left[j] + JITTER)
        row = (scores.row(j) - factor[:, j] @ factor) * scale
        following = Leads(
            index.at[k].set(j),
            found.at[k].set(real),
            factor.at[k].set(row),
            residual - row * (residual[j] * scale),
            chosen | real & (jnp.arange(p) == j),
        )
        return (following, jnp.maximum(left - row**2, scores.noise)), None

    none = (
        jnp.zeros(count, jnp.int32),
        jnp.zeros(count, bool),
        jnp.zeros((count, p), scores.z.dtype),
    )
    first = Leads(*none, scores.z, jnp.zeros(p, bool)), 1 + scores.noise
    return control.scan(add, first, jnp.arange(count))[0][0]
