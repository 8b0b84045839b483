"""Find the mistakes that no model of the LD's error can absorb: r², the order, the alleles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from jaxstats.core import control, linalg
from jaxstats.core.ibss.matrices import Factored
from jaxstats.core.ld.leads import WINDOW, Leads, Scores

_FLIPPED = 1.7  # the misfit that negating a lead's z removes, over the misfit that is left
_LEAST_VARIABLES = 5  # among fewer, a flip looks like a second effect
_SCRAMBLED, _SCRAMBLED_EVIDENCE = 0.35, 5  # the share of signs that disagree, and its log odds
_CLEARLY = 6  # in z², which is odds of 20 to 1
_EXPLAINED = 9  # a z², given a proxy, that shows no signal of its own
_WEAK = 16  # a z² that gives no set
_ROWS = 8  # of R, that are searched for the marks of r²


class Verdict(NamedTuple):
    """What is wrong, if anything."""

    squared: jax.Array  # R holds r² or |r|
    scrambled: jax.Array  # z is in another order, or many alleles are not aligned
    flipped: jax.Array  # the z of `suspect` has the wrong sign
    suspect: jax.Array  # that variable, or else the strongest
    dispensable: jax.Array  # it is weak, or a clearly stronger proxy explains it

    @property
    def refused(self) -> jax.Array:
        """Whether anything is."""
        return self.squared | self.scrambled | self.flipped


def judge(scores: Scores, leads: Leads) -> Verdict:
    """Check z against the LD, in time that grows only with p."""
    leads = leads.first
    gains = control.fori_loop(
        0,
        leads.found.sum(),
        lambda k, gains: gains.at[k].set(_flip_gain(scores, leads, k)),
        jnp.zeros(len(leads.found), scores.z.dtype),
    )
    gains = jnp.where(gains > _FLIPPED, gains, 0)
    flipped = gains.any() & (scores.present.sum() >= _LEAST_VARIABLES)
    suspect, squares = leads.variables[gains.argmax()], scores.z**2 / (1 + scores.noise)
    r = leads.rows[gains.argmax()]
    beyond = (scores.z[suspect] + r * scores.z) ** 2 / (1.03 - r**2 + scores.noise[suspect])
    stronger = (jnp.abs(r) > 0.5) & (squares > squares[suspect] + _CLEARLY) & (beyond < _EXPLAINED)
    return Verdict(
        _squared(scores),
        _scrambled(scores),
        flipped,
        suspect,
        stronger.any() | (squares[suspect] < _WEAK),
    )


def _flip_gain(scores: Scores, leads: Leads, k: jax.Array) -> jax.Array:
    """Let this lead and the earlier ones have any effect, and try both signs of its z."""
    places = jnp.arange(len(leads.variables))
    priority = jnp.abs(leads.rows[k])
    near, real = scores.window(
        priority.at[leads.variables].max(leads.found * (20.0 - places).astype(priority.dtype))
    )
    R, z, order = scores.gram.correlation(near, near), scores.z[near], jnp.arange(len(near))
    effects = R[:, : len(places)] * (places <= k)
    covariance = R + jnp.diag(scores.noise[near] + 0.03)
    covariance += jnp.maximum(4 * z[0] ** 2, 200) * effects @ effects.T
    # The last rows of the bordered matrix's factor are the whitened scores.
    both, corner = jnp.stack([z, jnp.where(order == k, -z, z)]), 1e30 * jnp.eye(2, dtype=z.dtype)
    factor = linalg.cholesky(jnp.block([[covariance, both.T], [both, corner]]))
    given, flipped = (factor[-2:, :-2] ** 2).sum(1)
    return jnp.divide(given - flipped, flipped + 10 + WINDOW - real.sum().astype(z.dtype))


def _scrambled(scores: Scores) -> jax.Array:
    """Whether the strongest z disagree in sign with their proxies far too often."""
    z = scores.z / jnp.sqrt(1 + scores.noise)
    strongest, real = scores.window(jnp.abs(z))

    def ask_proxies(j: jax.Array) -> tuple[jax.Array, jax.Array]:
        row = jnp.where(jnp.arange(len(z)) == j, 0, scores.row(j))
        return (row**9 * z).sum(), jnp.abs(row).max()

    vote, closest = jax.lax.map(ask_proxies, strongest)
    r, own = jnp.minimum(closest, 0.999), z[strongest]
    honest = jnp.minimum(0.03 + ndtr(-r * jnp.abs(own) / jnp.sqrt(1 - r**2)), _SCRAMBLED)
    odds = jnp.where(own * vote < 0, _SCRAMBLED / honest, (1 - _SCRAMBLED) / (1 - honest))
    return (real * jnp.log(odds)).sum() > _SCRAMBLED_EVIDENCE


def _squared(scores: Scores) -> jax.Array:
    """Whether no correlation is negative, and yet they often fall tenfold between neighbours.

    Noise does that where it changes sign. A matrix that is positive by design does not.
    """
    if isinstance(entries := scores.gram.entries, Factored):  # genotypes give the signs
        return jnp.array(False)
    index, norm = jnp.arange(len(scores.z), dtype=jnp.int32), scores.gram.inverse_norm
    last = (index * scores.present).max()
    rows = jax.vmap(scores.row)(jnp.arange(1, _ROWS + 1, dtype=jnp.int32) * last // (_ROWS + 1))

    def dips() -> jax.Array:
        adjacent = entries.at(index[:-1], index[1:]) * norm[:-1] * norm[1:]
        low, high = jnp.minimum(rows[:, :-1], rows[:, 1:]), jnp.maximum(rows[:, :-1], rows[:, 1:])
        linked = (adjacent > 0.1) & (high > 1e-6)
        count = (linked & (low < 0.1 * adjacent * high)).sum()
        return (adjacent >= 0).all() & (count > 2 * _ROWS + 0.01 * linked.sum())

    return control.shortcut(~(rows >= 0).all(), lambda: jnp.array(False), dips)
