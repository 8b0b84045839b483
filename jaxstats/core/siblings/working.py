"""The scale on which the series are fitted, and the way back from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import divide
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings, magnitude
from jaxstats.core.siblings.least_squares import fit_each

PSEUDOCOUNT = 0.5
_OVERDISPERSED_FROM = 5  # the mean count above which more counts tell little more of a row's size
_LEAST_RESPONSE = 0.5


class WorkingScale(NamedTuple):
    """How values were transformed."""

    unit: jax.Array  # (series,) what they were divided by
    depth: jax.Array | None  # (time, 1) for counts: the log size that was taken off each row


def to_working(given: SiblingData, settings: SiblingSettings) -> tuple[jax.Array, WorkingScale]:
    """Return the values as they are fitted, free of the effect of `shared`."""
    missing = jnp.isnan(given.values)
    values = jnp.where(missing, 0, given.values)
    if settings.counts:
        # Sizes tie a row's series together, and with enough rows a regression would use that tie
        # to erase each one's signal. It then has the rows to learn the sizes as noise instead.
        series = values.shape[1] - given.kinship.first
        share = 1 / (1 + ((2 * given.points + 50).astype(values.dtype) / series) ** 2)
        scale = WorkingScale(jnp.ones_like(values[0]), share * log_sizes(given))
        values = jnp.log(values * jnp.exp(-share * log_sizes(given)) + PSEUDOCOUNT)
    else:
        scale = WorkingScale(magnitude(values), None)
        values = divide(values, scale.unit)
    if given.shared is not None:
        values = _less_shared(values, given.cell_weights(), given)
    return jnp.where(missing, jnp.nan, values), scale


def log_sizes(given: SiblingData) -> jax.Array:
    """Return the log of each row's library size, shape (time, 1). No abundant series rules it."""
    values, training = given.values[:, given.kinship.first :], given.training()
    present = (~jnp.isnan(values)).astype(values.dtype)
    values = jnp.where(present > 0, values, 0)
    means = divide(training @ values, training @ present)
    weights = 1 / (means + _OVERDISPERSED_FROM)
    sizes = jnp.log((values @ weights + 0.1) / (present @ (means * weights) + 0.1))
    return (sizes - divide(training @ sizes, training.sum()))[:, None]


def from_working(
    noise: jax.Array, corrected: jax.Array, given: SiblingData, scale: WorkingScale
) -> jax.Array:
    """Return noise in the data's units, with a mean of zero, and zero where not `corrected`."""
    old, count = given.old_rows(), given.kinship.targets
    Y = jnp.where(corrected, given.values[:, :count], 0)
    if scale.depth is not None:
        noise = scale.depth + noise / response(given, scale)
    noise = jnp.where(corrected, noise, 0)
    if given.shared is not None:  # the folds' differing slopes have let a little back in
        noise = corrected * _less_shared(noise, given.row_weights() * corrected, given)
    noise -= corrected * divide(old @ noise, old @ corrected.astype(old.dtype))
    if scale.depth is None:
        return noise * scale.unit[:count]
    signal = Y * jnp.exp(-noise)
    return Y - signal * divide(old @ Y, old @ signal)


def response(given: SiblingData, scale: WorkingScale) -> jax.Array:
    """Return how far each target's working value moves with its log rate: less for small counts."""
    assert scale.depth is not None
    count, training = given.kinship.targets, given.training()
    present = ~jnp.isnan(given.values[:, :count])
    Y = jnp.where(present, given.values[:, :count], 0)
    # For Poisson counts, d E f(Y) / d log(rate) = E Y (f(Y) - f(Y - 1)).
    offset = PSEUDOCOUNT * jnp.exp(scale.depth)
    steps = Y * jnp.log1p(1 / (jnp.maximum(Y - 1, 0) + offset))
    return jnp.clip(
        divide(training @ steps, training @ present.astype(Y.dtype)), _LEAST_RESPONSE, 1
    )


def _less_shared(values: jax.Array, weights: jax.Array, given: SiblingData) -> jax.Array:
    assert given.shared is not None
    design, count = given.covariates(), given.shared.shape[1]
    # One of its values comes off first, so that a constant series stays exactly constant.
    origin = jnp.take_along_axis(values, weights.argmax(0, keepdims=True), 0)
    slopes, _ = fit_each(design, values - origin, weights)
    return values - design[:, -count:] @ slopes[-count:]
