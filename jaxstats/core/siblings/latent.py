"""The noise as a few factors, found in what the covariates leave of the series."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.numerics import divide, root_or_zero
from jaxstats.core.siblings import spectra
from jaxstats.core.siblings.least_squares import autocorrelation, beyond, fit_each
from jaxstats.core.siblings.survey import FACTORS, ROW_PRIOR, leading_rank

_ROUNDS = 6
_CAUTIOUS_ROUNDS = 2  # which take only strong factors, and measure how noisy each row is
_STRONG = 3  # times the largest that chance gives


class _Estimate(NamedTuple):
    precision: jax.Array  # (series,) of the own parts
    row_scale: jax.Array  # (time, 1) evens out their size between rows
    persistence: jax.Array  # () their autocorrelation
    mixture: jax.Array  # (series, factors) turns series into factors


def find_factors(
    values: jax.Array, covariates: jax.Array, weights: jax.Array, own_sd: jax.Array, spare: int = 0
) -> tuple[jax.Array, jax.Array]:
    """Return factors of unit variance beyond the covariates, and the series' own variances.

    Principal components of the series, each in units of its own variation, count as factors
    if they stand clear of the largest that chance would give, and so do the next
    `spare` ones. The other factors are zero.
    """
    used = (weights > 0).astype(values.dtype)
    values -= covariates @ fit_each(covariates, values, weights[:, None])[0]
    values *= divide(1, own_sd)
    most = max(min(FACTORS, min(values.shape) // 2), 1)
    rank = jnp.arange(1, most + 1)
    rows, series = used.sum() - covariates.shape[1], (own_sd > 0).sum()
    root = root_or_zero(weights)[:, None]

    def improve(turn: jax.Array, last: _Estimate) -> _Estimate:
        # Slow signals would pass for factors, so what each row repeats of the last comes off.
        follows = (used * jnp.pad(used[:-1], (1, 0)))[:, None]

        def whitened(x: jax.Array) -> jax.Array:
            x = x * root * last.row_scale
            first = (1 - follows) * jnp.sqrt(1 - last.persistence**2) * x
            return first + follows * (x - last.persistence * jnp.roll(x, 1, 0))

        scale = root_or_zero(last.precision)
        Z = beyond(whitened(values), whitened(covariates)) * scale
        squares, vectors = (x[:most] for x in spectra.of_rows(Z, leading_rank(Z)))
        chance = _largest_by_chance((Z**2).sum() - squares.cumsum(), rows, series, rank)
        cautious = turn < _CAUTIOUS_ROUNDS
        clear = squares > jnp.where(cautious, _STRONG, 1) * chance
        possible = (2 * rank <= jnp.minimum(rows, series)) & spectra.resolved(squares)
        count = (rank * (clear & possible)).max() + spare * (turn == _ROUNDS - 1)
        vectors *= (possible & (rank <= count))[:, None]

        left = (Z**2).sum(0) - squares @ vectors**2
        variance = divide(left, 1 - (vectors**2).sum(0))
        floor = jnp.finfo(Z.dtype).eps ** 0.5 * (Z**2).sum(0)
        rest = values * scale * root
        rest -= rest @ vectors.T @ vectors
        persistence = autocorrelation(rest).sum() / jnp.maximum(series, 1)
        # A noisy row would pass for a factor too, unless the rows outnumber the series.
        row_leverage = (Z @ vectors.T) ** 2 @ divide(1, squares) + used / used.sum()
        energy = divide((rest**2).sum(1), jnp.maximum(1 - row_leverage, 0.1))
        energy = series * divide(energy * used.sum(), used @ energy)
        row_scale = jnp.sqrt((series + ROW_PRIOR + rows) / (energy + ROW_PRIOR + rows))[:, None]
        return _Estimate(
            divide(last.precision * rows, jnp.maximum(variance, floor)),
            jnp.where(cautious, row_scale, last.row_scale),
            jnp.clip(persistence, 0, 0.99),
            (vectors * scale).T,
        )

    start = _Estimate(
        (own_sd > 0).astype(root.dtype),
        jnp.ones_like(root),
        0 * used[0],
        jnp.zeros((len(own_sd), most), root.dtype),
    )
    found = control.fori_loop(0, _ROUNDS, improve, start)
    factors = values @ found.mixture
    # Each factor has taken one degree of freedom.
    size = (
        (rows - (found.mixture != 0).any(0).sum())
        / jnp.maximum(rows, 1)
        * (1 - found.persistence**2)
    )
    variance = divide(own_sd**2, found.precision * size * divide(weights.sum(), used.sum()))
    variance *= divide(used @ found.row_scale[:, 0] ** -2, used.sum())
    return divide(factors, root_or_zero(divide(used @ factors**2, used.sum()))), variance


def _largest_by_chance(
    left: jax.Array, rows: jax.Array, series: jax.Array, rank: jax.Array
) -> jax.Array:
    """Estimate the top squared singular value of noise, given the sum of those `left` after it."""
    n, p = (jnp.maximum(size - rank, 1).astype(left.dtype) for size in (rows, series))
    edge = jnp.sqrt(n + 1) + jnp.sqrt(p + 1)
    # A missed factor biases every test, and a spare one costs little, so the margin is slight.
    return left / (n * p) * (edge**2 + n / 5)
