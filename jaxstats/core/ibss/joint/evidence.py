"""The evidence for an effect that has a size in each of K columns: ancestries, or traits."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.evidence import NormalEvidence, ScaledEvidence
from jaxstats.core.numerics import divide, root_or_zero


class Standardised(NamedTuple):
    """An effect b gives z ~ N(weight · b, correlation). P is 1 if the variables are alike, or p."""

    z: jax.Array  # (K, p)
    weight: jax.Array  # (K, P)
    correlation: jax.Array  # (K, K, P)


class JointEvidence(Protocol):
    """The score and the precision are those of each size while the others are 0."""

    @property
    def score(self) -> jax.Array: ...
    @property
    def precision(self) -> jax.Array: ...
    @property
    def stretch(self) -> jax.Array | int: ...
    def standardised(self) -> Standardised: ...


class IndependentEvidence(NamedTuple):
    """A `ScaledEvidence` from each of K separate samples. All arrays have shape (K, p)."""

    score: jax.Array
    precision: jax.Array  # 0 where a sample lacks the variable
    stretch: jax.Array

    def standardised(self) -> Standardised:
        """The noise is uncorrelated."""
        weight = root_or_zero(self.precision)
        identity = jnp.eye(len(weight), dtype=weight.dtype)[:, :, None]
        return Standardised(divide(self.score, weight), weight, identity)

    def units(self) -> "IndependentEvidence":
        """Measure as `ScaledEvidence` does."""
        return IndependentEvidence(*ScaledEvidence(*self).units())


class CorrelatedEvidence(NamedTuple):
    """The evidence from traits whose noise is correlated."""

    score: jax.Array  # (K, p)
    precision: jax.Array  # (K, P)
    z: jax.Array  # (K, p)
    weight: jax.Array  # (K, P)
    lacking: jax.Array  # (K, P) 1 less each z's correlation with the z of all the samples
    residual: jax.Array  # (K, K) the correlation between those

    @property
    def stretch(self) -> int:
        """The prior is on the sizes themselves."""
        return 1

    def standardised(self) -> Standardised:
        """The noise is correlated as far as it is measured."""
        return Standardised(self.z, self.weight, noise_correlation(self.residual, 1 - self.lacking))

    def units(self) -> "CorrelatedEvidence":
        """Measure z and correlations as they are."""
        own = NormalEvidence(self.score, self.precision).units()
        z, lacking, residual = map(jnp.ones_like, (self.z, self.lacking, self.residual))
        return CorrelatedEvidence(*own, z, self.weight, lacking, residual)


def noise_correlation(residual: jax.Array, measured: jax.Array) -> jax.Array:
    """Return shape (K, K, P). What a z lacks of the full samples is taken as independent noise."""
    identity = jnp.eye(len(residual), dtype=bool)[:, :, None]
    return jnp.where(identity, 1, residual[:, :, None] * measured * measured[:, None])


def times(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    """Multiply each variable's vector, of (K, p), by its matrix, of (..., K, K, P)."""
    return matrices[..., 0] @ vectors if matrices.shape[-1] == 1 else (matrices * vectors).sum(-2)


def invert(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the inverses and log determinants of positive definite matrices, of (K, K, P)."""

    def eliminate(held: jax.Array, k: jax.Array) -> tuple[jax.Array, jax.Array]:
        is_pivot = (jnp.arange(len(held)) == k)[:, None]
        pivot = held[k, k]
        row, column = jnp.where(is_pivot, 1, held[k]) / pivot, held[:, k]
        others = jnp.where(is_pivot, 0, held) - column[:, None] * row
        return jnp.where(is_pivot[:, None], row, others), pivot

    inverse, pivots = control.scan(eliminate, matrices, jnp.arange(len(matrices)))
    return inverse, jnp.log(pivots).sum(0)
