"""Patterns of sharing: families of covariances U, under which an effect's sizes are N(0, V·U)."""

import functools
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core.ibss.effect import total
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

    All carry it, or each in turn is `left_out`. The samples must be independent, and no matrix is
    then needed.
    """

    weights: jax.Array
    correlation: float = static()
    columns: int = static()
    left_out: bool = static(False)

    @property
    def carriers(self) -> jax.Array:
        """Ones and zeros, of shape (C, K)."""
        K = self.columns
        return jnp.asarray(1 - np.eye(K) if self.left_out else np.ones((1, K)), self.weights.dtype)

    def covariances(self) -> jax.Array:
        own = (1 - self.correlation) * jnp.eye(self.columns, dtype=self.weights.dtype)
        return (own + self.correlation) * self.carriers[:, None] * self.carriers[:, :, None]

    def components(self, evidence: JointEvidence, V: jax.Array) -> Components:
        own, common = V * (1 - self.correlation), V * self.correlation
        left, carried = 1 / (1 + own * evidence.precision), self.carriers[:, :, None]
        score, roots = evidence.score * left, jnp.sqrt(left)

        def summed(values: jax.Array) -> jax.Array:
            return (total(values) - values if self.left_out else total(values)[None])[:, None]

        pooled = NormalEvidence(summed(score), summed(evidence.precision * left))
        shared = pooled.under_normal(common)
        factor = shared.factor * functools.reduce(jnp.multiply, roots)
        return Components(
            factor / roots[:, None] if self.left_out else factor,
            shared.exponent + summed(own / 2 * evidence.score * score),
            carried * (left * shared.mean + own * score),
            carried * left * (own + left * shared.variance),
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
    families = (
        Alone(jnp.full(K, 0.2 / K, dtype)),
        Exchangeable(jnp.full(1, 0.6 if K > 2 else 0.7, dtype), _CLOSE, K),
        Exchangeable(jnp.full(1, 0.1, dtype), _LOOSE, K),
        Exchangeable(jnp.full(K, 0.1 / K, dtype), _CLOSE, K, left_out=True),
    )
    return families if K > 2 else families[:-1]


def trait_weights(T: int) -> np.ndarray:
    """Return the default weights: of each trait alone, and then of `TRAIT_PATTERNS`."""
    return np.concatenate([np.full(T, 0.4 / T), [0.15, 0.1, 0.2, 0.05, 0.1]])


def trait_patterns(residual: jax.Array, weights: jax.Array) -> tuple[Family, ...]:
    """Return the patterns that `trait_weights` lists."""
    T = len(residual)
    correlations = _CLOSE, _LOOSE, 0, -_CLOSE / max(T - 1, 1)
    even = jnp.asarray([r + (1 - r) * np.eye(T) for r in correlations], residual.dtype)
    return Alone(weights[:T]), Matrices(weights[T:], jnp.concatenate([even, residual[None]]))
