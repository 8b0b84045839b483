"""A mixture over patterns of sharing, with a scale V for each effect."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc

from jaxstats.core import control
from jaxstats.core.ibss.effect import total
from jaxstats.core.ibss.joint.evidence import JointEvidence
from jaxstats.core.ibss.joint.patterns import Alone, Components, Family
from jaxstats.core.ibss.priors.variance_search import best_prior_variance
from jaxstats.core.ibss.protocols import Conditional, Places, Posterior
from jaxstats.core.numerics import divide, record, root, static

_MOST_EXCLUDED = 40  # keeps the derivative in a weight of 0 finite
_LONGEST_STEP, _LAST_STEP, _MOST_STEPS = 1.5, 0.15, 20  # in log V
_FAINT = 0.1  # the χ² that an effect must be expected to add


class Sharing(NamedTuple):
    """How one effect is shared, given that it lies on each variable in turn."""

    pattern: jax.Array  # (C, p) the probability of each pattern
    acts: jax.Array  # (K, p) that the size is not 0
    lfsr: jax.Array  # (K, p) that its likelier sign is wrong


@record
class SharingPrior:
    """An `EffectPrior`. The method is "fixed", "optim", or "newton" as the smooth form of that."""

    families: tuple[Family, ...]
    scale: jax.Array  # V, where it is fixed
    null_threshold: jax.Array
    method: str = static()

    @property
    def prunes(self) -> bool:
        return self.method == "optim"

    def start(self) -> jax.Array:
        return self.scale

    def covariances(self) -> jax.Array:
        """Return every pattern's U."""
        return jnp.concatenate([family.covariances() for family in self.families])

    def before(self, evidence: JointEvidence, places: Places, V: jax.Array) -> jax.Array:
        if self.method != "optim":
            return self.scale if self.method == "fixed" else V
        score, precision = evidence.score, evidence.precision
        if len(score) == len(self.families) == 1 and isinstance(self.families[0], Alone):
            return best_prior_variance(score[0], precision[0], places.weights * places.varies, V)
        # The best scale for the strongest single size is close to the best for the mixture.
        weights = jnp.concatenate([family.weights for family in self.families])
        sizes = jnp.diagonal(self.covariances(), axis1=1, axis2=2)
        typical = divide(weights @ sizes, weights @ (sizes > 0).astype(sizes.dtype))
        relative = jnp.broadcast_to(precision * typical[:, None], score.shape)
        chi2 = jnp.where((places.weights > 0) & (relative > 0), divide(score**2, precision), 0)
        guess = divide(jnp.maximum(chi2.max() - 1, 1), relative.ravel()[chi2.argmax()])
        first = jnp.where((V > 0) & (4 * guess > V) & (self.scale != V), V, guess)
        least = _FAINT / relative.max(1).sum()
        slopes = functools.partial(self._slopes, evidence, places)
        return _climb(slopes, first, least, self.null_threshold)

    def conditional(self, evidence: JointEvidence, V: jax.Array) -> Conditional:
        parts, shares, whole, shift = self._mix(evidence, V)
        pairs = list(zip(shares, parts, strict=True))
        mean = _summed([share * part.mean for share, part in pairs])
        square = _summed([share * (part.mean**2 + part.variance) for share, part in pairs])
        variance = jnp.maximum(square - mean**2, 0) * evidence.stretch**2
        return Conditional(whole, shift, mean * evidence.stretch, variance, square)

    def sharing(self, evidence: JointEvidence, V: jax.Array) -> Sharing:
        """Return what the posterior says of the patterns and the signs."""
        parts, shares, _, _ = self._mix(evidence, V)
        acts, negative = [], []
        for share, (_, _, mean, variance) in zip(shares, parts, strict=True):
            acts.append(jnp.where(variance > 0, share, 0))
            negative.append(acts[-1] * erfc(mean / root(2 * variance, variance > 0)) / 2)
        acting, below = _summed(acts), _summed(negative)
        pattern = jnp.concatenate([share.reshape(-1, share.shape[-1]) for share in shares])
        return Sharing(pattern, acting, jnp.clip(1 - jnp.maximum(below, acting - below), 0, 1))

    def keeps(self, V: jax.Array, lbf: jax.Array) -> jax.Array:
        return lbf > self.null_threshold if self.prunes else V != 0

    def after(
        self, evidence: JointEvidence, places: Places, V: jax.Array, posterior: Posterior
    ) -> jax.Array:
        if self.method != "newton":
            return V
        _, slope, curvature = self._slopes(evidence, places, V)
        return V * (1 - divide(slope, jax.lax.stop_gradient(curvature)))

    def smooth(self) -> "SharingPrior":
        return dataclasses.replace(self, method="newton") if self.prunes else self

    def _mix(
        self, evidence: JointEvidence, V: jax.Array
    ) -> tuple[list[Components], list[jax.Array], jax.Array, jax.Array]:
        """Return the components, their posterior shares, and the mixture's Bayes factors."""
        weighted, p = self._components(evidence, V), evidence.score.shape[-1]
        allowed = [jnp.where(w > 0, part.exponent, -jnp.inf).reshape(-1, p) for w, part in weighted]
        shift = jax.lax.stop_gradient(functools.reduce(jnp.maximum, map(_greatest, allowed)))
        masses = [_mass(weights, part, shift) for weights, part in weighted]
        whole = _summed([mass.reshape(-1, p) for mass in masses])
        return [part for _, part in weighted], [mass / whole for mass in masses], whole, shift

    def _components(
        self, evidence: JointEvidence, V: jax.Array
    ) -> list[tuple[jax.Array, Components]]:
        """Return each family's, after its weights in their shape."""
        each = ((family.weights, family.components(evidence, V)) for family in self.families)
        return [(weights.reshape(*part.exponent.shape[:2], 1), part) for weights, part in each]

    def _slopes(self, evidence: JointEvidence, places: Places, V: jax.Array) -> tuple[Any, ...]:
        """Return the effect's log Bayes factor, and its first two derivatives in log V."""
        weights = places.weights * places.varies
        silent = places.null + (places.weights - weights).sum()

        def lbf(step: jax.Array) -> jax.Array:
            """The products keep XLA from fusing all patterns into one slow loop."""
            each = self._components(evidence, V * jnp.exp(step))
            allowed = (jnp.where((w > 0) & (weights > 0), part.exponent, 0) for w, part in each)
            shift = jax.lax.stop_gradient(functools.reduce(jnp.maximum, map(jnp.max, allowed)))
            whole = sum((_mass(w, part, shift) @ weights).sum() for w, part in each)
            return jnp.log(whole + silent * jnp.exp(-shift)) + shift

        zero, one = jnp.zeros_like(V), jnp.ones_like(V)
        (value, slope), (_, curvature) = jax.jvp(lambda s: jax.jvp(lbf, [s], [one]), [zero], [one])
        return value, slope, curvature


def _mass(weights: jax.Array, part: Components, shift: jax.Array) -> jax.Array:
    return weights * part.factor * jnp.exp(jnp.minimum(part.exponent - shift, _MOST_EXCLUDED))


def _greatest(rows: jax.Array) -> jax.Array:
    """Like `total`, this is fused where a reduction would not be."""
    return functools.reduce(jnp.maximum, rows) if len(rows) <= 8 else rows.max(0)


def _summed(families: list[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.add, map(total, families))


class _Climb(NamedTuple):
    V: jax.Array
    step: jax.Array
    reach: jax.Array
    steps: jax.Array


def _climb(
    slopes: Callable[[jax.Array], Any], V: jax.Array, least: jax.Array, threshold: jax.Array
) -> jax.Array:
    """Find a mode by Newton's method in log V. Give 0 once it is plainly below `threshold`."""

    def advance(at: _Climb) -> _Climb:
        value, slope, curvature = slopes(at.V)
        reach = jnp.where(slope * at.step < 0, jnp.abs(at.step) / 2, at.reach)
        newton = jnp.where(curvature < 0, divide(-slope, curvature), jnp.sign(slope) * reach)
        step = jnp.clip(newton, -reach, reach)
        hopeless = (slope <= 0) & ((value - 3 * slope < threshold) | (least > at.V))
        return _Climb(jnp.where(hopeless, 0, at.V * jnp.exp(step)), step, reach, at.steps + 1)

    def unfinished(at: _Climb) -> jax.Array:
        return (
            (at.V > 0)
            & ((at.steps == 0) | (jnp.abs(at.step) > _LAST_STEP))
            & (at.steps < _MOST_STEPS)
        )

    first = _Climb(V, jnp.zeros_like(V), jnp.full_like(V, _LONGEST_STEP), jnp.int32(0))
    return control.while_loop(unfinished, advance, first).V
