"""Stand-ins for missing cells and gross outliers, from a factor model fitted by EM.

They are used only inside the regression, and never appear in its result.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control, linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide
from jaxstats.core.siblings.features import is_slow
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings
from jaxstats.core.siblings.survey import GROSS, Survey, outliers, survey

_MANY_SERIES = 500  # so many fix each row's factors at once, and EM needs few steps


class Factors(NamedTuple):
    """series = offset + scores @ loadings + own noise, for standard normal scores."""

    offset: jax.Array  # (series,)
    loadings: jax.Array  # (factors, series)
    precision: jax.Array  # (series,) of the own noise


class Panel(NamedTuple):
    """The data, ready for regression."""

    values: jax.Array  # (time, series) with stand-ins where not trusted
    trusted: jax.Array
    mean: jax.Array  # (series,)
    sd: jax.Array
    own_sd: jax.Array
    persistence: jax.Array
    factors: Factors
    flawed: jax.Array  # () whether some cell is missing or suspect
    slow: jax.Array  # () whether the series change slowly


@kernel("settings", quick_compile=True)
def inspect(given: SiblingData, settings: SiblingSettings) -> Panel:
    """Measure the series, and find out whether they need `repair`."""
    trusted = _observed(given)
    seen = survey(given.values, trusted, given.training())
    flawed = ~trusted.all() | (settings.robust & (seen.surprise.max() > GROSS))
    return _panel(given.values, trusted, seen, _first_guess(seen), flawed)


@kernel("settings", quick_compile=True)
def repair(given: SiblingData, settings: SiblingSettings) -> Panel:
    """Alternate between finding outliers and filling the cells that aren't trusted."""
    training = given.training()
    rounds, steps = (2, 1) if given.values.shape[1] >= _MANY_SERIES else (4, 2)

    def improve(_: int, panel: Panel) -> Panel:
        seen = survey(panel.values, panel.trusted, training)
        trusted = panel.trusted & ~outliers(seen) if settings.robust else panel.trusted
        factors = control.fori_loop(
            0,
            steps,
            lambda _, factors: _em_step(factors, panel.values, trusted, training),
            _first_guess(seen),
        )
        values = fill(factors, panel.values, trusted)
        return panel._replace(values=values, trusted=trusted, factors=factors)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: inspect(given, settings)))
    start = blank._replace(values=given.values, trusted=_observed(given))
    done = control.fori_loop(0, rounds, improve, start)
    values, trusted, factors = done.values, done.trusted, done.factors
    return _panel(values, trusted, survey(values, trusted, training), factors, ~trusted.all())


def fill(
    factors: Factors, values: jax.Array, trusted: jax.Array, sources: jax.Array | bool = True
) -> jax.Array:
    """Replace the untrusted cells by what their row's trusted cells among `sources` predict."""
    scores, _ = _posterior(factors, values, trusted & sources)
    return jnp.where(trusted, values, factors.offset + scores @ factors.loadings)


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


def _observed(given: SiblingData) -> jax.Array:
    present = ~jnp.isnan(given.values)
    training = given.training()
    return present & (training @ present.astype(training.dtype) >= given.least_points)


def _panel(
    values: jax.Array, trusted: jax.Array, seen: Survey, factors: Factors, flawed: jax.Array
) -> Panel:
    own_sd = seen.own * seen.sd
    return Panel(
        values,
        trusted,
        seen.mean,
        seen.sd,
        own_sd,
        seen.persistence,
        factors,
        flawed,
        is_slow(seen.persistence),
    )


def _first_guess(seen: Survey) -> Factors:
    variance = (seen.own * seen.sd) ** 2 * (1 - seen.leverage)
    return Factors(seen.mean, seen.loadings * seen.sd, divide(1, variance))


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
