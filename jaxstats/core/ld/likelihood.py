"""How likely a window's z-scores are, given its LD, for each share s of unexplained noise.

The noise has covariance (1 − s)R + sI. The signal is R·b, and b is either spread over
all variables or held by a few, whichever fits better. The first alone would take large
opposing effects for a mismatch, and the second alone many small ones.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core import control, linalg

MISMATCH = np.array([0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0])
_SPREAD = np.r_[0, np.geomspace(1e-4, 1e3, 22)]  # variance of b, in units of the largest z²
_EFFECT_COST = 5.0  # −log of the prior odds that a given variable has an effect
_SIZE = 4  # prior variance of such an effect, in units of the largest z²
_HIDDEN = 200  # and its least value, as large opposing effects can leave every z small
_FREE_STEPS = 10


def log_likelihoods(R: jax.Array, scores: jax.Array, leads: jax.Array) -> jax.Array:
    """Return shape (candidates, MISMATCH) for candidate z-scores, shape (candidates, width).

    The first `leads` variables start the search for a few effects.
    """
    values, vectors = linalg.eigh(R)
    values, rotated = jnp.maximum(values, 0), scores @ vectors
    largest = jnp.maximum((scores**2).max(), 1)
    spread = jnp.asarray(_SPREAD, R.dtype)[:, None] * largest * values**2

    def at(s: jax.Array) -> jax.Array:
        noise = (1 - s) * values + s
        variance = noise + spread
        dense = -(jnp.log(variance).sum(1) + rotated**2 @ (1 / variance).T) / 2
        precision = (vectors * values**2 / noise) @ vectors.T
        evidence = (rotated * values / noise) @ vectors.T
        few = jax.vmap(_few_effects, (None, 0, None, None))(precision, evidence, leads, largest)
        return jnp.maximum(dense.max(1), dense[:, 0] + few)

    return jnp.transpose(jax.lax.map(at, jnp.asarray(MISMATCH, R.dtype)))


def unrelated_log_likelihood(z: jax.Array) -> jax.Array:
    """The same for independent variables, as they seem when z is in another order than R."""
    variance = _SIZE * jnp.maximum((z**2).max(), 1)
    return jnp.maximum(-(z**2) / 2, -_EFFECT_COST - (jnp.log(variance) + z**2 / variance) / 2).sum()


def _few_effects(
    precision: jax.Array, evidence: jax.Array, leads: jax.Array, largest: jax.Array
) -> jax.Array:
    """Return the best log Bayes factor that stepwise selection finds, by the sweep operator."""
    index = jnp.arange(len(evidence))
    prior_variance = jnp.maximum(_SIZE * largest, _HIDDEN)
    State = tuple[jax.Array, jax.Array, jax.Array, jax.Array, jax.Array]

    def toggle(step: jax.Array, state: State) -> State:
        matrix, target, sign, score, best = state  # sign is −1 for a selected variable
        pivot = jnp.diag(matrix)
        occam = jnp.log(jnp.abs(pivot) * prior_variance**sign) / 2 + sign * _EFFECT_COST
        gain = target**2 / (2 * pivot) - occam
        j = jnp.where(step < leads, step, jnp.argmax(gain))
        here = index == j
        column = jnp.where(here, -sign, matrix[j])
        matrix = jnp.where(here | here[:, None], 0, matrix) - column[:, None] * column / pivot[j]
        target = jnp.where(here, 0, target) - column * target[j] / pivot[j]
        score += gain[j]
        return matrix, target, jnp.where(here, -sign, sign), score, jnp.fmax(best, score)

    ridged = precision + jnp.eye(len(evidence), dtype=evidence.dtype) / prior_variance
    zero = jnp.zeros((), evidence.dtype)
    first = ridged, evidence, jnp.ones_like(evidence), zero, zero
    best: jax.Array = control.fori_loop(0, leads + _FREE_STEPS, toggle, first)[-1]
    return best
