"""Correct very many long series, each with siblings and weights of its own.

All of them are reduced once to their leading principal components. Each is then regressed on
those components, less what it and its neighbours put into them.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core import control
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide
from jaxstats.core.siblings import confinement, gaps, levels, spectra, uncertainty
from jaxstats.core.siblings.gaps import Panel
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings
from jaxstats.core.siblings.kinship import Kinship
from jaxstats.core.siblings.regression import Context, regress
from jaxstats.core.siblings.skipping import when

_COMPONENTS = 24
_ROUNDS = 4
_PERVASIVE = 0.4  # the typical squared loading, as a share of their mean
_UPPER_QUARTILE = 1.32  # of the square of a standard normal
_SETTINGS = SiblingSettings(
    "crossfit", 20, smooth=True, robust=True, pins=True, standard_errors=True
)


class Field(NamedTuple):
    """The series, each in units of its own variation, and their components."""

    series: jax.Array  # (series, time) with stand-ins where not trusted
    trusted: jax.Array  # (series, time)
    unit: jax.Array  # (series,)
    loadings: jax.Array  # (series, components)
    scores: jax.Array  # (time, components)
    own_variance: jax.Array  # (series,)
    steadiness: jax.Array  # (series,)
    persistence: jax.Array
    pinned: jax.Array  # (time,)
    row_variance: jax.Array
    extremity: jax.Array


def survey_field(values: jax.Array, mask: jax.Array) -> Field:
    """Reduce series, shape (time, series), to components. No fit learns from rows in `mask`."""
    kinship = Kinship(None, None, None, None, None, values.shape[1], False)
    given = SiblingData(values, jnp.asarray(len(values)), kinship, mask=mask[:, None])
    panel = gaps.inspect(given, _SETTINGS)
    panel = when(panel.flawed, lambda first: gaps.repair(given, first, _SETTINGS), panel)
    panel = when(panel.crowded, lambda old: confinement.pin(given, old, _SETTINGS), panel)
    return _reduce(panel, ~mask)


@kernel()
def _reduce(panel: Panel, training: jax.Array) -> Field:
    """A few variable stars of like period make a component too, but one that most stars lack."""
    Z = (panel.values - panel.mean) * divide(1, panel.own_sd)
    weights = training.astype(Z.dtype)
    rank = None if min(Z.shape) <= _COMPONENTS else _COMPONENTS
    rows, series = weights.sum(), Z.shape[1]
    total, chance = weights @ Z**2, (jnp.sqrt(rows) + series**0.5) ** 2

    def decompose(scale: jax.Array) -> tuple[jax.Array, jax.Array]:
        squares, vectors = spectra.of_rows(Z * scale * weights[:, None], rank)
        spread = jnp.quantile(vectors**2, 0.75, axis=1) / _UPPER_QUARTILE
        return squares, vectors * (
            (spread * series > _PERVASIVE) | (squares * spread * series > 2 * chance)
        )[:, None]

    def rescale(_: int, scale: jax.Array) -> jax.Array:
        squares, vectors = decompose(scale)
        shares = (squares > 2 * chance)[:, None] * vectors**2
        left = jnp.maximum(total * scale**2 - squares @ shares, 0) / jnp.maximum(
            1 - shares.sum(0), 0.1
        )
        # No star is quieter than the survey found, and single precision cannot show that it is.
        return jnp.minimum(scale * jax.lax.rsqrt(jnp.maximum(left / rows, 1e-3)), 1)

    scale = control.fori_loop(0, _ROUNDS, rescale, jnp.ones_like(total))
    squares, vectors = decompose(scale)
    Z *= scale
    scores = Z @ vectors.T
    residual = Z - (scores * (squares > 2 * chance)) @ vectors
    return Field(
        Z.T,
        panel.trusted.T,
        panel.own_sd * panel.scale.unit / scale,
        vectors.T,
        scores,
        jnp.where(scale < 1, 1, divide(panel.own_variance, panel.own_sd**2)),
        levels.steadiness(residual, panel.trusted, weights),
        panel.persistence,
        panel.pinned,
        *uncertainty.by_row(panel, weights),
    )


@kernel("folds")
def correct_one(
    field: Field, target: ArrayLike, near: ArrayLike, weights: ArrayLike, folds: int
) -> tuple[jax.Array, jax.Array]:
    """Return one series' noise and its standard error, in the precision of `weights`.

    Args:
        near: The series that are not its siblings, itself included, padded past the end.
        weights: Shape (time,): its inverse error variances, and zero where it is not fitted.
    """
    weights = jnp.asarray(weights)
    dtype = weights.dtype
    series, loadings = (
        x.at[near].get(mode="fill", fill_value=0).astype(dtype)
        for x in (field.series, field.loadings)
    )
    design = field.scores.astype(dtype) - series.T @ loadings
    y, weights = field.series[target].astype(dtype), weights * field.trusted[target]
    far = field.own_variance.at[near].set(0, mode="drop")
    counted = (weights > 0).astype(dtype)
    context = Context(
        weights=weights,
        counted=counted[:, None],
        covariates=jnp.ones_like(weights)[:, None],
        persistence=field.persistence,
        pinned=field.pinned,
        steadiness=field.steadiness[target][None].astype(dtype),
        own_variance=(far @ field.loadings**2).astype(dtype),
        columns=len(far),
        penalty=None,
    )
    settings = dataclasses.replace(_SETTINGS, folds=folds, smooth=False)
    fit = regress(design[:, None], y[:, None], context, settings, separate=True)
    assert fit.errors is not None
    both = jnp.hstack([y[:, None] - fit.residual, fit.residual])
    both -= divide(counted @ both, counted.sum())
    noise, residual = jnp.split(both * counted[:, None], 2, 1)
    slopes = uncertainty.of_slopes(fit.errors.slopes, noise, residual)
    variance = (
        fit.errors.passed_on * field.row_variance
        + slopes * divide((residual**2).sum(), counted.sum()) * field.extremity
    )
    return both[:, 0] * field.unit[target], jnp.sqrt(variance) * field.unit[target]
