"""From noise on the working scale to a result: statuses, blanks and the data's own units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import divide
from jaxstats.core.siblings import working
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings
from jaxstats.core.siblings.result import HalfSiblingResult
from jaxstats.core.status import Status, first_status


class Prediction(NamedTuple):
    """Of the noise, on the working scale."""

    noise: jax.Array  # (time, targets)
    standard_error: jax.Array | None = None
    penalty: jax.Array | None = None
    coef: jax.Array | None = None


def result_of(
    found: Prediction,
    given: SiblingData,
    settings: SiblingSettings,
    scale: working.WorkingScale,
    mean: jax.Array,
) -> HalfSiblingResult:
    """Blank what could not be corrected, and centre the rest. `mean` is on the working scale."""
    kinship, dtype = given.kinship, found.noise.dtype
    present = ~jnp.isnan(given.values)
    Y, unit = given.values[:, : kinship.targets], scale.unit[: kinship.targets]
    usable = given.training() @ present.astype(dtype) >= given.least_points
    corrected = ~jnp.isnan(Y) & (kinship.total((present & usable).astype(dtype)) > 0)
    points = (corrected & (given.row_weights() > 0)).sum(0)
    siblings = kinship.total(usable.astype(dtype)[None])[0]
    parameters = siblings * (2 * settings.lags + 1) + given.least_points - 3
    noise = working.from_working(found.noise, corrected, given, scale)
    status = first_status(
        (settings.counts and (given.values < 0).any(), Status.BAD_INPUT),
        (~usable[: kinship.targets], Status.TOO_FEW_POINTS),
        (siblings == 0, Status.NO_SIBLINGS),
        (points < given.least_points, Status.TOO_FEW_POINTS),
        ((settings.method == "ols") & (parameters >= points), Status.INTERPOLATES),
        (~jnp.isfinite(noise).all(0) | jnp.isinf(given.values).any(), Status.NONFINITE),
    )
    ok, signal = status == Status.OK, jnp.where(corrected, Y, 0) - noise
    error, coef, intercept = found.standard_error, None, None
    if error is not None:
        error *= signal / working.response(given, scale) if settings.counts else unit
    if found.coef is not None and not settings.counts:
        weights = given.row_weights() * corrected
        rest = jnp.where(corrected, Y, 0) - jnp.where(corrected, found.noise, 0) * unit
        rest = divide((weights * rest).sum(0), weights.sum(0))
        intercept = rest - mean[kinship.first :] @ found.coef * unit
        coef = divide(found.coef * unit, scale.unit[kinship.first :, None])

    def shown(values: jax.Array, where: jax.Array) -> jax.Array:
        values = jnp.where(where, values, jnp.nan)
        return values[..., 0] if settings.single else values

    signal, noise, error = jax.tree.map(lambda x: shown(x, corrected & ok), (signal, noise, error))
    penalty, coef, intercept = jax.tree.map(
        lambda x: shown(x, ok), (found.penalty, coef, intercept)
    )
    each = status[0] if settings.single else status
    return HalfSiblingResult(signal, noise, penalty, coef, intercept, each, status.max(), error)
