"""The search for the prior variance that maximises one effect's Bayes factor.

Write d_j for the precisions and t for V, both relative to the largest precision, which keeps
float32 in range. Variable j alone would choose t_j = (z_j² − 1)/d_j. The log Bayes
factor F is stationary where t equals T(t), a posterior-weighted mean of the t_j,
and rises where T(t) > t. F can have a mode for one strong variable and another for
many weak ones, so Newton's method on T(t) − t climbs from the current value,
then from above and from zero unless those lead to the mode already found.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.numerics import divide, select

_MAX_EVALUATIONS = 100
_LAST_STEP = 1e-4  # Newton's next step after one this small would be about 1e-8
_SAME_MODE = 1.1  # modes whose 1 + t·d differ by less are not told apart
_GRID = 24
_CURRENT, _FROM_ABOVE, _FROM_ZERO, _DONE = range(4)


class _Point(NamedTuple):
    lbf: jax.Array  # F(t)
    target: jax.Array  # T(t)
    slope: jax.Array  # T'(t)


class _Climb(NamedTuple):
    stage: jax.Array
    t: jax.Array
    low: jax.Array
    high: jax.Array
    bracketed: jax.Array  # whether a mode is known to lie between low and high


class _Search(NamedTuple):
    climb: _Climb
    best: jax.Array
    best_lbf: jax.Array
    evaluations: jax.Array


def best_prior_variance(
    score: jax.Array, precision: jax.Array, weights: jax.Array, V: jax.Array
) -> jax.Array:
    """Return the V that maximises the Bayes factor, or 0 if none beats the null.

    Args:
        score: The evidence's, shape (p,).
        precision: Shape (p,), or () when all columns share it.
        weights: Prior weights, 0 for columns without evidence. Any scale.
        V: The current prior variance. The result never scores below it.
    """
    unit = precision.max()
    z2 = jnp.where(weights > 0, score * divide(score, precision), 0)
    d = precision / unit
    own = divide(z2 - 1, d)
    ceiling = jnp.maximum(own.max(), 0)
    weights = weights / weights.sum()
    evaluate = (_unequal_norms if d.ndim else _equal_norms)(z2, own, d, weights)
    upper_start = _best_on_grid(z2, d, weights, ceiling) if d.ndim else ceiling
    zero = jnp.zeros_like(ceiling)

    def begin(stage: jax.Array, best: jax.Array) -> _Climb:
        from_zero = stage == _FROM_ZERO
        return _Climb(
            stage,
            t=jnp.where(from_zero, 0, upper_start),
            low=jnp.where(~from_zero & (best < upper_start), best, 0),
            high=jnp.where(from_zero & (best > 0), best, ceiling),
            bracketed=from_zero & (best == 0),
        )

    def step(search: _Search) -> _Search:
        (stage, t, low, high, bracketed), best, best_lbf, evaluations = search
        point = evaluate(t)
        rising = point.target > t
        low, high = jnp.where(rising, t, low), jnp.where(rising, high, t)
        bracketed |= jnp.where(stage == _FROM_ZERO, ~rising, rising & (t < ceiling))
        newton = t + (point.target - t) / (1 - point.slope)
        concave = point.slope < 1
        trusted = concave & (newton >= low) & (newton <= high * (1 + _LAST_STEP))
        following = jnp.where(trusted, newton, jnp.sqrt(1 + low) * jnp.sqrt(1 + high) - 1)
        arrived = jnp.abs(following - t) <= _LAST_STEP * (t + 0.01)
        # Without a bracket, go on only while the slope points at a mode short of the known one.
        beside_known = (1 + jnp.maximum(following, best)) < _SAME_MODE * (
            1 + jnp.minimum(following, best)
        )
        futile = ~bracketed & (beside_known | ~trusted & (concave | (stage == _FROM_ZERO)))
        better = point.lbf > best_lbf
        finished = arrived | futile & ~better
        improved = arrived & better
        best = jnp.where(improved, following, best)
        climb = select(
            finished, begin(stage + 1, best), _Climb(stage, following, low, high, bracketed)
        )
        return _Search(climb, best, jnp.where(improved, point.lbf, best_lbf), evaluations + 1)

    current = V * unit
    first = select(
        (current > 0) & (current < ceiling),
        _Climb(jnp.int32(_CURRENT), current, zero, ceiling, jnp.array(False)),
        begin(jnp.where(ceiling > 0, jnp.int32(_FROM_ABOVE), _DONE), zero),
    )
    end = control.while_loop(
        lambda search: (search.climb.stage < _DONE) & (search.evaluations < _MAX_EVALUATIONS),
        step,
        _Search(first, zero, zero, jnp.int32(0)),
    )
    return divide(end.best, unit)


def _equal_norms(
    z2: jax.Array, own: jax.Array, d: jax.Array, weights: jax.Array
) -> Callable[[jax.Array], _Point]:
    """With one d, an evaluation is one exponential per variable and three moments."""
    largest = z2.max()
    gap = z2 - largest
    powers = jnp.stack([weights, weights * gap, weights * gap**2])

    def evaluate(t: jax.Array) -> _Point:
        shrinkage = t / (1 + t)
        total, first, second = powers @ jnp.exp(shrinkage / 2 * gap)
        mean = first / total
        return _Point(
            lbf=jnp.log(total) + (shrinkage * largest - jnp.log1p(t)) / 2,
            target=largest - 1 + mean,
            slope=(second / total - mean**2) / (2 * (1 + t) ** 2),
        )

    return evaluate


def _unequal_norms(
    z2: jax.Array, own: jax.Array, d: jax.Array, weights: jax.Array
) -> Callable[[jax.Array], _Point]:
    def evaluate(t: jax.Array) -> _Point:
        kept = 1 / (1 + t * d)
        exponent = t * d * kept * z2 / 2
        shift = exponent.max()
        mass = weights * jnp.sqrt(kept) * jnp.exp(exponent - shift)
        precision = d * kept
        pull = mass * precision**2
        pull /= pull.sum()
        target = pull @ own
        growth = precision**2 * (own - t) / 2 - 2 * precision  # d log(pull)/dt, plus a constant
        return _Point(jnp.log(mass.sum()) + shift, target, pull @ ((own - target) * growth))

    return evaluate


def _best_on_grid(z2: jax.Array, d: jax.Array, weights: jax.Array, ceiling: jax.Array) -> jax.Array:
    """Columns on different scales can each add a mode, so look across all scales first.

    That is most of the search's work, and single precision is enough to choose where to start.
    """
    grid = jnp.expm1(jnp.log1p(ceiling) * jnp.arange(1, _GRID + 1, dtype=ceiling.dtype) / _GRID)
    z2, d, weights, points = (each.astype(jnp.float32) for each in (z2, d, weights, grid))
    lbf = jax.lax.map(lambda t: _unequal_norms(z2, z2, d, weights)(t).lbf, points)
    return jnp.minimum(grid[jnp.argmax(lbf)], ceiling)
