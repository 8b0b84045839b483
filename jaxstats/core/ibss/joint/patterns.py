"""Patterns of sharing: families of covariances U, under which an effect's sizes are N(0, V·U)."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core.ibss.evidence import NormalEvidence
from jaxstats.core.ibss.joint.evidence import JointEvidence, invert, times
from jaxstats.core.numerics import record, static

_CLOSE, _LOOSE = 0.9, 0.4  # correlations between the sizes of a shared effect
TRAIT_PATTERNS = "shared", "loosely shared", "independent", "opposed", "like the residuals"


class Components(NamedTuple):
    """An effect under each pattern and on each variable. Its Bayes factor is as in `Conditional`.

    The first two have shape (C, 1, p), or (1, K, p) where pattern k has only size k.
    """

    factor: jax.Array
    exponent: jax.Array
    mean: jax.Array  # (C, K, p) or (1, K, p)
    variance: jax.Array  # 0 for a size that the pattern lacks


class Family(Protocol):
    """Patterns that are integrated over in the same way."""

    @property
    def weights(self) -> jax.Array:
        """Their prior probabilities, shape (C,)."""

    def covariances(self) -> jax.Array:
        """Return each U, shape (C, K, K)."""

    def components(self, evidence: JointEvidence, V: jax.Array) -> Components:
        """Integrate the effect over each pattern."""


@record
class Alone:
    """The effect acts in one column."""

    weights: jax.Array

    def covariances(self) -> jax.Array:
        return jax.vmap(jnp.diag)(jnp.eye(len(self.weights), dtype=self.weights.dtype))

    def components(self, evidence: JointEvidence, V: jax.Array) -> Components:
        given = NormalEvidence(evidence.score, evidence.precision).under_normal(V)
        return Components(*(values[None] for values in given[:4]))


@record
class Exchangeable:
    """In the columns that carry it, the effect is a common size plus one of their own.

    The samples must be independent. No matrix is then needed.
    """

    weights: jax.Array
    carriers: jax.Array  # (C, K) ones and zeros
    correlation: float = static()

    def covariances(self) -> jax.Array:
        own = (1 - self.correlation) * jnp.eye(self.carriers.shape[1], dtype=self.weights.dtype)
        return (own + self.correlation) * self.carriers[:, None] * self.carriers[:, :, None]

    def components(self, evidence: JointEvidence, V: jax.Array) -> Components:
        own, common, carried = V * (1 - self.correlation), V * self.correlation, self.carriers
        left = 1 / (1 + own * evidence.precision)
        score, columns = evidence.score * left, range(len(left))

        def summed(values: jax.Array) -> jax.Array:  # XLA fuses this, but not a product
            return jnp.asarray(sum(carried[:, k, None, None] * values[k] for k in columns))

        pooled = NormalEvidence(summed(score), summed(evidence.precision * left))
        shared = pooled.under_normal(common)
        factor, roots = shared.factor, jnp.sqrt(left)
        for k in columns:
            factor *= jnp.where(carried[:, k, None, None] > 0, roots[k], 1)
        return Components(
            factor,
            shared.exponent + summed(own / 2 * evidence.score * score),
            carried[:, :, None] * (left * shared.mean + own * score),
            carried[:, :, None] * left * (own + left * shared.variance),
        )


@record
class Matrices:
    """Any covariances, singular ones included."""

    weights: jax.Array
    matrices: jax.Array  # (C, K, K)

    def covariances(self) -> jax.Array:
        return self.matrices

    def components(self, evidence: JointEvidence, V: jax.Array) -> Components:
        z, weight, correlation = evidence.standardised()
        null = invert(correlation)[1]

        def one(U: jax.Array) -> Components:
            with_z = V * U[:, :, None] * weight  # the covariance of the sizes with z
            inverse, log_determinant = invert(correlation + weight[:, None] * with_z)
            whitened = times(inverse, z)
            mean = V * U @ (weight * whitened)
            exponent = ((mean * evidence.score).sum(0) + null - log_determinant)[None] / 2
            gain = jnp.einsum("ab,bcp->acp", V * U, weight[:, None] * inverse)
            variance = jnp.maximum(V * jnp.diag(U)[:, None] - (gain * with_z).sum(1), 0)
            return Components(jnp.ones_like(null)[None], exponent, mean, variance)

        return jax.vmap(one)(self.matrices)


def ancestry_patterns(K: int, dtype: jnp.dtype) -> tuple[Family, ...]:
    """Most effects are shared closely, some loosely, and some act in one or in all but one."""
    if K == 1:
        return (Alone(jnp.ones(1, dtype)),)
    carriers, close = np.ones((1, K)), np.array([0.7])
    if K > 2:
        carriers, close = np.r_[carriers, 1 - np.eye(K)], np.r_[0.6, np.full(K, 0.1 / K)]
    return (
        Alone(jnp.full(K, 0.2 / K, dtype)),
        Exchangeable(jnp.asarray(close, dtype), jnp.asarray(carriers, dtype), _CLOSE),
        Exchangeable(jnp.full(1, 0.1, dtype), jnp.ones((1, K), dtype), _LOOSE),
    )


def trait_weights(T: int) -> np.ndarray:
    """Return the default weights: of each trait alone, and then of `TRAIT_PATTERNS`."""
    return np.concatenate([np.full(T, 0.4 / T), [0.15, 0.1, 0.2, 0.05, 0.1]])


def trait_patterns(residual: jax.Array, weights: jax.Array) -> tuple[Family, ...]:
    """Return the patterns that `trait_weights` lists."""
    T = len(residual)
    correlations = _CLOSE, _LOOSE, 0, -_CLOSE / max(T - 1, 1)
    even = jnp.asarray([r + (1 - r) * np.eye(T) for r in correlations], residual.dtype)
    return Alone(weights[:T]), Matrices(weights[T:], jnp.concatenate([even, residual[None]]))
