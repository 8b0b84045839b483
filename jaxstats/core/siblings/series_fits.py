"""Regress every series on one design: by least squares, or as overdispersed counts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.numerics import divide, root_or_zero
from jaxstats.core.siblings.inputs import SiblingData
from jaxstats.core.siblings.least_squares import autocorrelation, fit_each, serial_inflation
from jaxstats.core.siblings.working import PSEUDOCOUNT

_STEPS = 8
_LONGEST_STEP = 2  # in log rate
_DISPERSIONS = 1e-4, 100


class SeriesFits(NamedTuple):
    """The slopes' covariance is `variance × inverse`, times `inflation` for serial correlation."""

    slopes: jax.Array  # (columns, series)
    inverse: jax.Array  # (columns, columns, series)
    variance: jax.Array  # (series,)
    freedom: jax.Array  # (series,)
    inflation: jax.Array  # (columns, series)
    trend: jax.Array  # (series, terms) what the log of `variance` is expected to follow
    least: jax.Array | float = 0.0  # (series,) that `variance` can be


def fit_measurements(design: jax.Array, values: jax.Array, given: SiblingData) -> SeriesFits:
    """Fit by weighted least squares."""
    weights = given.cell_weights()
    values = jnp.where(weights > 0, values, 0)
    values -= jnp.take_along_axis(values, weights.argmax(0, keepdims=True), 0)
    slopes, inverse = fit_each(design, values, weights)
    residual = (values - design @ slopes) * root_or_zero(weights)
    return _summarise(design, slopes, inverse, residual, weights, jnp.ones_like(slopes[:1].T))


def fit_counts(design: jax.Array, offset: jax.Array, given: SiblingData) -> SeriesFits:
    """Fit log rates by quasi-likelihood, with variance ∝ mean + dispersion × mean²."""
    weights = given.cell_weights()
    counts = jnp.where(weights > 0, given.values, 0)
    slopes, inverse = fit_each(design, jnp.log(counts + PSEUDOCOUNT) - offset, weights)
    freedom = _freedom(inverse, weights)
    # Firth's correction for even leverages, which keeps a group of zeros at a finite rate.
    padded = counts + (1 - divide(freedom, (weights > 0).sum(0).astype(counts.dtype))) / 2

    def assess(slopes: jax.Array, dispersion: jax.Array) -> tuple[jax.Array, ...]:
        mean = jnp.exp(jnp.where(weights > 0, design @ slopes + offset, 0))
        information = weights * mean / (1 + dispersion * mean)
        return mean, information, (padded / mean - 1) * root_or_zero(information)

    def step(_turn: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        slopes, _, dispersion = state
        mean, information, residual = assess(slopes, dispersion)
        change, inverse = fit_each(design, padded / mean - 1, information)
        longest = jnp.where(weights > 0, jnp.abs(design @ change), 0).max(0)
        # The series tell of the dispersion as far as it, and not counting, makes their variance.
        says = (freedom > 0) * ((dispersion * information).sum(0)) ** 2
        pearson = divide(
            (residual**2).sum(0), freedom * divide(weights.sum(0), (weights > 0).sum(0))
        )
        dispersion = jnp.clip(dispersion * divide(says @ pearson, says.sum()), *_DISPERSIONS)
        return (
            slopes + change * _LONGEST_STEP / jnp.maximum(longest, _LONGEST_STEP),
            inverse,
            dispersion,
        )

    start: tuple[jax.Array, ...] = slopes, inverse, jnp.asarray(0.1, counts.dtype)
    slopes, inverse, dispersion = control.fori_loop(0, _STEPS, step, start)
    level = jnp.log1p(divide(counts.sum(0), (weights > 0).sum(0).astype(counts.dtype)))
    rare = jnp.exp(-level)
    trend = jnp.column_stack([jnp.ones_like(level), level, rare, rare**2])
    fits = _summarise(
        design, slopes, inverse, assess(slopes, dispersion)[2] * (level > 0), weights, trend
    )
    # Rare counts leave small residuals, but vary no less than Poisson's.
    return fits._replace(least=rare)


def _freedom(inverse: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.asarray((weights > 0).sum(0) - (jnp.diagonal(inverse) > 0).sum(1), weights.dtype)


def _summarise(
    design: jax.Array,
    slopes: jax.Array,
    inverse: jax.Array,
    residual: jax.Array,
    weights: jax.Array,
    trend: jax.Array,
) -> SeriesFits:
    freedom = _freedom(inverse, weights)
    variance = divide((residual**2).sum(0), freedom)
    # Each series' autocorrelation counts as far as it differs from the others' beyond chance.
    own, varies = autocorrelation(residual), (variance > 0).astype(variance.dtype)
    average = divide(own.sum(), varies.sum())
    spread = divide(varies @ (own - average) ** 2, varies.sum())
    trust = jnp.clip(1 - divide(divide(1, freedom), spread), 0, 1)
    persistence = jnp.maximum(average + trust * (own - average), 0)
    persistence *= 1 + divide(5, freedom)  # which a short series understates
    regressors = autocorrelation(design * (weights > 0).any(1, keepdims=True))
    inflation = serial_inflation(regressors[:, None], persistence)
    return SeriesFits(slopes, inverse, variance, freedom, inflation, trend)
