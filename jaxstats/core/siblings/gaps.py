"""Stand-ins for missing cells and gross outliers, from a factor model fitted by EM.

They are used only inside the regression, and never appear in its result.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control, linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide
from jaxstats.core.siblings import levels
from jaxstats.core.siblings.features import is_slow
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings
from jaxstats.core.siblings.skipping import when
from jaxstats.core.siblings.survey import (
    GROSS,
    Survey,
    is_crowded,
    near_jumps,
    outliers,
    row_variance,
    survey,
)
from jaxstats.core.siblings.working import WorkingScale, to_working

_MANY_SERIES = 500  # so many fix each row's factors at once, and EM needs few steps
_ROWS = 128  # that are filled at once


class Factors(NamedTuple):
    """series = offset + scores @ loadings + own noise, for standard normal scores."""

    offset: jax.Array  # (series,)
    loadings: jax.Array  # (factors, series)
    precision: jax.Array  # (series,) of the own noise


class Panel(NamedTuple):
    """The data on the working scale, ready for regression."""

    values: jax.Array  # (time, series) with stand-ins where not trusted
    trusted: jax.Array
    scale: WorkingScale
    mean: jax.Array  # (series,)
    sd: jax.Array
    own_sd: jax.Array  # of what the other series don't predict
    own_variance: jax.Array  # less the error of that prediction
    persistence: jax.Array
    steadiness: jax.Array | None  # (series,) see `levels`
    row_leverage: jax.Array | None  # (time,)
    row_variance: jax.Array | None
    factors: Factors
    flawed: jax.Array  # () whether some cell is missing or suspect
    slow: jax.Array  # () whether the series change slowly
    crowded: jax.Array  # () whether some noise may be confined to one fold
    pinned: jax.Array  # (time,) the rows that hold such noise


@kernel("settings")
def inspect(given: SiblingData, settings: SiblingSettings) -> Panel:
    """Measure the series, and find out whether they need `repair`."""
    values, scale = to_working(given, settings)
    present, training = ~jnp.isnan(values), given.training()
    trusted = present & (training @ present.astype(training.dtype) >= given.least_points)
    seen = survey(values, trusted, training)
    panel = _panel(values, trusted, scale, seen, training, settings)
    return panel._replace(flawed=panel.flawed | (settings.robust & (seen.surprise.max() > GROSS)))


@kernel("settings")
def repair(given: SiblingData, panel: Panel, settings: SiblingSettings) -> Panel:
    """Alternate between finding outliers and filling the cells that aren't trusted."""
    training, has_gaps = given.training(), ~panel.trusted.all()
    rounds, steps = (2, 1) if given.values.shape[1] >= _MANY_SERIES else (4, 2)

    def improve(turn: jax.Array, last: Panel) -> Panel:
        seen = survey(last.values, last.trusted, training)
        surveyed = _panel(last.values, last.trusted, last.scale, seen, training, settings)
        trusted = last.trusted & ~outliers(seen) if settings.robust else last.trusted

        def by_factors(panel: Panel) -> Panel:
            factors = control.fori_loop(
                0,
                steps,
                lambda _, old: _em_step(old, last.values, trusted, training),
                panel.factors,
            )
            return panel._replace(values=fill(factors, last.values, trusted), factors=factors)

        def refill(panel: Panel) -> Panel:
            # Outliers are too few to bias the survey, whose own predictions serve for them.
            values = jnp.where(trusted, last.values, last.values - seen.residual * seen.sd)
            panel = panel._replace(values=values, trusted=trusted, factors=surveyed.factors)
            return when(has_gaps, by_factors, panel)

        return when(turn < rounds, refill, surveyed._replace(factors=last.factors))

    return control.fori_loop(0, rounds + 1, improve, panel)


def fill(
    factors: Factors, values: jax.Array, trusted: jax.Array, sources: jax.Array | bool = True
) -> jax.Array:
    """Replace the untrusted cells by what their row's trusted cells among `sources` predict."""

    def fill_rows(values: jax.Array, trusted: jax.Array) -> jax.Array:
        scores, _ = _posterior(factors, values, trusted & sources)
        return jnp.where(trusted, values, factors.offset + scores @ factors.loadings)

    (time, series), complete = values.shape, trusted.all(1)
    if time < 4 * _ROWS or series > _ROWS:
        return fill_rows(values, trusted)

    # Each row takes an inverse, which long series need in few. So the complete ones go last.
    def fill_some(done: jax.Array, rows: jax.Array) -> tuple[jax.Array, None]:
        def update(old: jax.Array) -> jax.Array:
            return old.at[rows].set(fill_rows(values[rows], trusted[rows]))

        return when(~complete[rows[0]], update, done), None

    order = jnp.pad(jnp.argsort(complete), (0, -time % _ROWS), constant_values=time)
    return control.scan(fill_some, values, order.reshape(-1, _ROWS))[0]


def stand_in_correction(panel: Panel) -> jax.Array:
    """Return the factor that restores a residual's size in a row with stand-ins.

    Stand-ins made from the whole row repeat part of each series' own signal, which its
    regression on them then removes. That part is the series' gain in leverage.
    """
    weighted = _outer(panel.factors.loadings) * panel.factors.precision

    def slack(known: jax.Array) -> jax.Array:
        leverage = jnp.einsum("abt,abs->ts", _covariance(panel.factors, known), weighted)
        return jnp.maximum(1 - leverage, jnp.finfo(leverage.dtype).eps ** 0.5)

    whole = slack(jnp.ones_like(panel.trusted[:1]))
    return jnp.where(panel.trusted, whole / slack(panel.trusted), 1)


def _panel(
    values: jax.Array,
    trusted: jax.Array,
    scale: WorkingScale,
    seen: Survey,
    training: jax.Array,
    settings: SiblingSettings,
) -> Panel:
    own_sd, errors = seen.own * seen.sd, settings.standard_errors
    variance = own_sd**2 * (1 - seen.leverage)
    return Panel(
        values=values,
        trusted=trusted,
        scale=scale,
        mean=seen.mean,
        sd=seen.sd,
        own_sd=own_sd,
        own_variance=variance,
        persistence=seen.persistence,
        steadiness=levels.steadiness(seen.residual, trusted, training) if settings.smooth else None,
        row_leverage=seen.row_leverage if errors else None,
        row_variance=row_variance(seen, trusted, training) if errors else None,
        factors=Factors(seen.mean, seen.loadings * seen.sd, divide(1, variance)),
        flawed=~trusted.all(),
        slow=is_slow(seen.persistence),
        crowded=is_crowded(seen, training),
        pinned=near_jumps(seen, training) if settings.smooth or settings.lags else training < 0,
    )


def _outer(vectors: jax.Array) -> jax.Array:
    return vectors * vectors[:, None]


def _covariance(factors: Factors, known: jax.Array) -> jax.Array:
    """Return the posterior covariance of each row's scores, shape (factors, factors, time)."""
    weighted = _outer(factors.loadings) * factors.precision
    prior = jnp.eye(len(weighted), dtype=weighted.dtype)[..., None]
    return linalg.invert_small(prior + weighted @ known.T.astype(weighted.dtype))


def _posterior(
    factors: Factors, values: jax.Array, known: jax.Array
) -> tuple[jax.Array, jax.Array]:
    covariance = _covariance(factors, known)
    centered = jnp.where(known, values - factors.offset, 0)
    evidence = centered @ (factors.loadings * factors.precision).T
    return (covariance * evidence.T).sum(1).T, covariance


def _em_step(
    factors: Factors, values: jax.Array, trusted: jax.Array, training: jax.Array
) -> Factors:
    scores, covariance = _posterior(factors, values, trusted)
    counted = trusted * training[:, None]
    count = counted.sum(0)
    mean = factors.offset + divide(training @ jnp.where(trusted, values - factors.offset, 0), count)
    centered = jnp.where(counted > 0, values - mean, 0)
    total = (centered**2).sum(0)
    mean_scores = divide(scores.T @ counted, count)
    moments = (_outer(scores.T) + covariance) @ counted - count * _outer(mean_scores)
    # A prior as wide as the series keeps the loadings of a sparsely observed one in bounds.
    ridge = jnp.minimum(divide(count, total * factors.precision), 1)
    moments += ridge * jnp.eye(len(moments), dtype=ridge.dtype)[..., None]
    products = scores.T @ centered
    loadings = (linalg.invert_small(moments) * products).sum(1)
    left = jnp.maximum(
        total - (loadings * products).sum(0), jnp.finfo(total.dtype).eps ** 0.6 * total
    )
    return Factors(mean - (loadings * mean_scores).sum(0), loadings, divide(count, left))
