"""Gather, in O(p) for each lead, all that checking z against LD needs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.operators import Gram

_WIDTH = 64
_NEAR = 0.2  # weaker correlations may be a small panel's noise, and say little anyway


class Windows(NamedTuple):
    """The neighbourhood of each lead, which stands first in it and is followed by the others."""

    filled: jax.Array  # () how many of the rows below are in use
    variables: jax.Array  # (leads, width)
    z: jax.Array  # (leads, width)
    R: jax.Array  # (leads, width, width); independent variables with z = 0 fill it up
    unsigned: jax.Array  # () no variable correlates negatively with the strongest or its neighbour
    folded: jax.Array  # () and yet those correlations touch zero as sampling noise does
    scrambled: jax.Array  # () all along the locus, the signs of z ignore those of R


def gather_windows(gram: Gram, z: jax.Array, alpha: jax.Array, active: jax.Array) -> Windows:
    """Take the strongest variable and the lead of each active effect, with their neighbours."""
    index, norm = jnp.arange(len(z), dtype=jnp.int32), gram.inverse_norm
    leads = jnp.append(jnp.argmax(jnp.abs(z)), jnp.argmax(alpha, 1)).astype(jnp.int32)
    wanted = jnp.append(True, active)
    wanted &= ~(jnp.tril(leads[:, None] == leads, -1) & wanted).any(1)
    places = jnp.where(wanted, jnp.cumsum(wanted) - 1, len(leads))
    leads = jnp.full_like(leads, leads[0]).at[places].set(leads, mode="drop")
    width = min(_WIDTH, len(z))
    # Every window holds all the leads, so that no strong signal reaches it from outside.
    bonus = jnp.zeros(len(z), jnp.float32).at[leads].set(2)

    def row(j: jax.Array) -> jax.Array:
        return gram.matrix[j] * norm * norm[j]

    def gather(i: jax.Array, filled: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        priority = jnp.abs(row(leads[i])).astype(jnp.float32) + bonus
        priority, chosen = jax.lax.top_k(jnp.where(index == leads[i], 9, priority), width)
        near = priority > _NEAR
        block = jnp.where(
            near & near[:, None], gram.correlation(chosen, chosen), jnp.eye(width, dtype=z.dtype)
        )
        window = chosen, z[chosen] * near, block
        return tuple(rows.at[i].set(new) for rows, new in zip(filled, window, strict=True))

    shape, count = (len(leads), width), wanted.sum(dtype=jnp.int32)
    empty: tuple[jax.Array, ...] = (
        jnp.zeros(shape, jnp.int32),
        jnp.zeros(shape, z.dtype),
        jnp.zeros((*shape, width), z.dtype),
    )
    variables, scores, blocks = control.fori_loop(jnp.int32(0), count, gather, empty)
    adjacent = gram.matrix[index[:-1], index[1:]] * norm[:-1] * norm[1:]
    strongest = row(leads[0])
    unsigned = (strongest >= 0).all() & (adjacent >= 0).all()
    folded = unsigned & _touches_zero(strongest, adjacent)
    return Windows(count, variables, scores, blocks, unsigned, folded, _scrambled(z, adjacent))


def _touches_zero(row: jax.Array, adjacent: jax.Array) -> jax.Array:
    """Whether a correlation often falls tenfold between two linked variables.

    Noise does that where it changes sign. A matrix that is positive by design does not.
    """
    low, high = jnp.minimum(row[:-1], row[1:]), jnp.maximum(row[:-1], row[1:])
    linked = (adjacent > 0.1) & (high > 1e-6)
    return (linked & (low < 0.1 * adjacent * high)).sum() > 2 + 0.01 * linked.sum()


def _scrambled(z: jax.Array, adjacent: jax.Array) -> jax.Array:
    """Whether linked neighbours disagree in sign far more often than noise alone would."""
    linked = jnp.abs(adjacent) > 0.5
    # A little above arccos|r|/π, the chance that two correlated normals disagree.
    expected = (linked * jnp.sqrt(jnp.maximum(1 - jnp.abs(adjacent), 0))).sum() * 0.47
    disagreeing = (linked & (adjacent * z[:-1] * z[1:] < 0)).sum()
    return disagreeing > 1.5 * expected + 8 * jnp.sqrt(expected) + 10
