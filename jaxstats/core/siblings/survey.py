"""A first look at the series: their shared factors, their own variation, and outliers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.numerics import divide, root_or_zero
from jaxstats.core.siblings import spectra

FACTORS = 20  # at most
GROSS = 8  # a cell this many standard deviations from its prediction is an outlier
_EXACT_UP_TO = 100
_STRETCHES = 20
_CROWDED = 0.3  # of one factor: how much more than its share a fifth of the rows may hold
_DOMINANT = 0.4  # a leverage
ROW_PRIOR = 30  # in series: the weight of the belief that a row is as noisy as any other
_GEOMETRIC_MEAN = 0.53  # of |z|, for a standard normal z


class Survey(NamedTuple):
    """Everything but `mean` and `sd` is in units of each series' `sd`."""

    mean: jax.Array  # (series,)
    sd: jax.Array
    own: jax.Array  # (series,) the sd of what the other series don't predict
    loadings: jax.Array  # (factors, series)
    leverage: jax.Array  # (series,) each one's share in the estimate of its own shared part
    scores: jax.Array  # (time, factors)
    residual: jax.Array  # (time, series)
    surprise: jax.Array  # (time, series) |residual| in robust standard deviations
    row_leverage: jax.Array  # (time,) each row's share in the estimate of the loadings
    persistence: jax.Array  # (2,) mean lag-1 autocorrelation of the series and of the residuals


def survey(values: jax.Array, trusted: jax.Array, training: jax.Array) -> Survey:
    """Fit a few factors to the training rows. A NaN counts as the series' mean."""
    counted = trusted & (training > 0)[:, None]
    count = training @ trusted.astype(values.dtype)

    def average(cells: jax.Array) -> jax.Array:
        return divide(training @ jnp.where(counted, cells, 0), count)

    missing = jnp.isnan(values)
    values = jnp.where(missing, 0, values)  # or NaN would reach the derivatives
    # One of its values comes off first, so that a constant series becomes exactly zero.
    origin = jnp.where(count > 0, jnp.where(counted, values, -jnp.inf).max(0), 0)
    mean = origin + average(values - origin)
    sd = root_or_zero(average((values - mean) ** 2))
    Z = jnp.where(missing, 0, (values - mean) * divide(1, sd))

    rank = leading_rank(Z)
    rows = Z * training[:, None]
    squares, vectors = spectra.of_rows(rows, rank)
    sides = jnp.stack([training.sum() - 1, (sd > 0).sum().astype(Z.dtype)])
    if rank is None:
        bulk = squares[(sides.min() // 2).astype(int)]
    else:
        bulk = ((rows**2).sum() - squares.sum()) / jnp.maximum(sides.min() - rank, 1)
    # Marchenko and Pastur's law places the top of the noise's spectrum, given its middle.
    aspect = divide(sides.min(), sides.max())
    edge = 0.7 * bulk * (1 + root_or_zero(aspect)) ** 2 / (1 - aspect / 3)
    edge = jnp.maximum(edge, 1000 * jnp.finfo(Z.dtype).eps * squares[0])
    kept = max(min(FACTORS, min(Z.shape) // 2), 1)
    excess, vectors = jnp.maximum(squares[:kept] - edge, 0), vectors[:kept]
    excess *= jnp.arange(kept) < jnp.maximum((sides.min() + 1) // 2, 1)
    gain = divide(excess, squares[:kept])
    leverage = gain @ vectors**2
    scores = Z @ vectors.T
    residual = (Z - (scores * gain) @ vectors) / (1 - leverage)

    own = jnp.maximum(root_or_zero(average(residual**2)), 1e-4)
    typical = jnp.exp(average(jnp.log(jnp.abs(residual) + 0.01 * own))) / _GEOMETRIC_MEAN
    adjacent = training[1:] * training[:-1]
    lagged = [adjacent @ (x[1:] * x[:-1]) / size for x, size in ((Z, 1), (residual, own**2))]
    return Survey(
        mean,
        sd,
        own,
        vectors * root_or_zero(excess / jnp.maximum(training.sum(), 1))[:, None],
        leverage,
        scores * (gain > 0),
        residual,
        jnp.abs(residual) / typical,
        scores**2 @ divide(gain, squares[:kept]),
        divide(jnp.stack(lagged).sum(1), adjacent.sum() * sides[1]),
    )


def leading_rank(Z: jax.Array) -> int | None:
    """Return how many components a search for factors computes, or None for all."""
    return None if min(Z.shape) <= _EXACT_UP_TO else FACTORS + 4


def stretches(training: jax.Array, count: int) -> jax.Array:
    """Return indicators of equal stretches of the training rows, shape (count, time)."""
    used = training > 0
    stretch = (jnp.cumsum(used) * count - 1) // jnp.maximum(used.sum(), 1)
    return (used & (stretch == jnp.arange(count)[:, None])).astype(training.dtype)


def is_crowded(seen: Survey, training: jax.Array) -> jax.Array:
    """Say whether some factor may lie mostly within one fold."""
    sums = stretches(training, _STRETCHES) @ seen.row_leverage
    fifths = sums[:-3] + sums[1:-2] + sums[2:-1] + sums[3:]
    return fifths.max() - sums.sum() / 5 > _CROWDED


def near_jumps(seen: Survey, training: jax.Array) -> jax.Array:
    """Mark the rows around a jump in the factors that outweighs all other changes of its kind.

    Only there do the siblings differ much from their shifted or smoothed versions.
    """
    steps = jnp.diff(seen.scores, axis=0) * (training[1:] * training[:-1])[:, None]
    leverage = (steps @ linalg.invert_small(steps.T @ steps) * steps).sum(1)
    jumps = jnp.pad(leverage > _DOMINANT, 2)
    return (jumps[:-3] | jumps[1:-2] | jumps[2:-1] | jumps[3:]) & (training > 0)


def row_variance(seen: Survey, trusted: jax.Array, training: jax.Array) -> jax.Array:
    """Return how noisy the series are in each row, relative to the average row."""
    counted = trusted & (seen.sd > 0)
    # The cap keeps one series' signal from counting for much.
    squares = jnp.where(counted, jnp.minimum((seen.residual / seen.own) ** 2, 25), 0)
    variance = (squares.sum(1) + ROW_PRIOR) / (counted.sum(1) + ROW_PRIOR)
    return divide(variance * training.sum(), training @ variance)


def outliers(seen: Survey) -> jax.Array:
    """Mark gross cells, unless they could be the spillover of another cell in their row.

    An outlier also shows in the residuals of the series that it helps to predict, by a
    factor that their leverages bound. Where two series disagree and no third can tell
    which is wrong, neither is marked.
    """
    reach = root_or_zero(divide(seen.leverage, 1 - seen.leverage))
    spillover = jnp.minimum(
        reach * _largest_other(reach * seen.surprise), _largest_other(seen.surprise)
    )
    return seen.surprise > jnp.maximum(GROSS, 1.5 * spillover)


def _largest_other(cells: jax.Array) -> jax.Array:
    largest = cells.max(1, keepdims=True)
    top = cells == largest
    alone = top & (top.astype(cells.dtype).sum(1, keepdims=True) == 1)
    return jnp.where(alone, jnp.where(top, 0, cells).max(1, keepdims=True), largest)
