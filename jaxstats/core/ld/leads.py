"""A locus on the scale of z, and the few variables that explain most of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control, decompositions
from jaxstats.core.ibss.operators import Gram

WINDOW = 64  # variables that are judged together
JITTER = 1e-3  # keeps pivots positive among duplicates
_MOST_LEADS, _FIRST, _LEAST_CHI2 = 24, 8, 16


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
        return self.gram.entries.row(j) * self.gram.inverse_norm * self.gram.inverse_norm[j]

    def window(self, priority: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the variables of highest priority, in that order, and which of them count.

        Those of negative priority don't.
        """
        ranked = jnp.where(self.present, jax.lax.stop_gradient(priority), -1).astype(jnp.float32)
        ranked, chosen = jax.lax.top_k(ranked, min(WINDOW, len(self.z)))
        return chosen, ranked >= 0


class Chosen(NamedTuple):
    """A list of variables, which ends where `found` is first False."""

    variables: jax.Array
    found: jax.Array


class Leads(NamedTuple):
    """What forward selection finds. The strongest variable comes first. It has no derivative."""

    variables: jax.Array  # (leads,)
    found: jax.Array  # (leads,) False from where it stopped
    rows: jax.Array  # (leads, p) their correlations, kept since a row can cost a product
    factor: jax.Array  # (leads, p) rows of a partial Cholesky factor of z's covariance
    residual: jax.Array  # (p,) z, given the leads
    chosen: jax.Array  # (p,) True for a lead

    @property
    def first(self) -> "Leads":
        """The first few alone. With a poor panel, most of the later ones only fit its error."""
        return self._replace(variables=self.variables[:_FIRST], found=self.found[:_FIRST])


def find_leads(scores: Scores) -> Leads:
    """Add the variable of greatest conditional z², while that is clearly more than noise."""
    scores = jax.lax.stop_gradient(scores)
    p, most = len(scores.z), min(_MOST_LEADS, len(scores.z))
    State = tuple[Leads, jax.Array, jax.Array, jax.Array]  # variances left, gains, and the count

    def gains(leads: Leads, left: jax.Array) -> jax.Array:
        return jnp.where(leads.chosen | ~scores.present, -1, leads.residual**2 / (left + 0.1))

    def add(state: State) -> State:
        (variables, found, rows, factor, residual, chosen), left, gain, k = state
        j = jnp.argmax(gain).astype(jnp.int32)
        scale = jax.lax.rsqrt(left[j] + JITTER)
        own = scores.row(j)
        row = (own - factor[:, j] @ factor) * scale
        leads = Leads(
            variables.at[k].set(j),
            found.at[k].set(True),
            rows.at[k].set(own),
            factor.at[k].set(row),
            residual - row * (residual[j] * scale),
            chosen | (jnp.arange(p) == j),
        )
        left = jnp.maximum(left - row**2, scores.noise)
        return leads, left, gains(leads, left), k + 1

    def unfinished(state: State) -> jax.Array:
        return (state[3] == 0) | (state[3] < most) & (state[2].max() > _LEAST_CHI2)

    rows, left = jnp.zeros((most, p), scores.z.dtype), 1 + scores.noise
    none = Leads(
        jnp.zeros(most, jnp.int32), jnp.zeros(most, bool), rows, rows, scores.z, jnp.zeros(p, bool)
    )
    return control.while_loop(unfinished, add, (none, left, gains(none, left), jnp.int32(0)))[0]


def given_leads(scores: Scores, leads: Leads, near: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return `residual` and `factor` at other variables, for these leads and with derivatives."""
    variables, found = leads.variables, leads.found
    among = (found & found[:, None]) * scores.gram.correlation(variables, variables)
    root = decompositions.cholesky(among + jnp.diag(scores.noise[variables] + JITTER))
    whiten = decompositions.invert_upper(root.T).T * found
    factor = whiten @ scores.gram.correlation(variables, near)
    return scores.z[near] - whiten @ scores.z[variables] @ factor, factor
