"""The error of the correction: the siblings' own variation, and the error of the slopes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide, greatest, root_or_zero
from jaxstats.core.siblings import spectra
from jaxstats.core.siblings.gaps import Panel
from jaxstats.core.siblings.inputs import SiblingData
from jaxstats.core.siblings.latent import find_factors
from jaxstats.core.siblings.least_squares import autocorrelation, fit_each, serial_inflation

_CLEAR = 1.5  # times the largest component that chance would give
_MOST_FROM_SLOPES = 0.5  # of the residual's variance


class ErrorSources(NamedTuple):
    """What a regression knows of its own error, for each target."""

    passed_on: jax.Array  # the variance that the siblings' own parts add to the prediction
    slopes: jax.Array  # the slopes' error, as a share of the variance of a white residual


@kernel()
def with_own_variances(given: SiblingData, panel: Panel) -> Panel:
    """Measure them more closely than the survey does, since every error scales with them."""
    weights = given.row_weights().mean(1)
    _, variance = find_factors(panel.values, given.covariates(), weights, panel.own_sd)
    # Stand-ins have no variation of their own.
    training = given.training()
    return panel._replace(
        own_variance=divide(
            variance * training.sum(), training @ panel.trusted.astype(variance.dtype)
        )
    )


def of_mean(given: SiblingData, panel: Panel) -> jax.Array:
    """Return the variance that the siblings' own parts add to their mean."""
    unit = divide(panel.scale.unit, greatest(panel.scale.unit))
    rows = jnp.stack([panel.own_variance * unit**2, panel.sd > 0])
    total, count = given.kinship.total(rows)
    return divide(total, (count * unit[: len(count)]) ** 2)


def of_regression(
    spectrum: spectra.Spectrum,
    slopes: jax.Array,
    itself: jax.Array | None,
    used: jax.Array,
    rows: jax.Array,
    overlap: jax.Array,
    own_variance: jax.Array,
    columns: int,
) -> ErrorSources:
    """Average the folds' errors.

    Args:
        slopes: On each fold's components, shape (folds, rank, targets).
        itself: Their part that falls on a target's own versions, and cancels.
        used: The share of each component that they use, in the shape of `slopes`.
        rows: The number that each fold learns from, shape (folds, 1).
        overlap: The covariance of white noise between the siblings' versions.
        own_variance: Of each sibling, in the design's units.
        columns: How many siblings the design stands for.
    """
    vectors = spectrum.vectors.reshape(*spectrum.squares.shape, -1, len(own_variance))
    overlap = overlap[: vectors.shape[2], : vectors.shape[2]]
    spread = jnp.einsum("frvs,vw,s->frws", vectors, overlap, own_variance)
    moments = spread.reshape(spectrum.vectors.shape) @ spectrum.vectors.mT
    passed_on = (slopes * (moments @ slopes)).sum(1).mean(0)
    if itself is not None:
        passed_on -= own_variance * (itself * (overlap @ itself)).sum(1).mean(0)
        slopes -= (vectors * itself[:, None]).sum(2)
    own = jnp.diagonal(moments, axis1=1, axis2=2)
    blurred = jnp.where(spectrum.squares > 0, divide(own * (rows + columns), spectrum.squares), 1)
    shared = jnp.maximum(1 - blurred, 0)
    # The best slope on a factor that the siblings blur is shrunk, and so leaves some of it in.
    clear = spectrum.squares > _CLEAR * own * (root_or_zero(rows) + columns**0.5) ** 2
    left = clear * own * divide(blurred, shared)
    passed_on += (slopes**2 * left[..., None]).sum(1).mean(0)
    freedom = (used**2 * shared[..., None]).sum(1)
    return ErrorSources(passed_on, divide(freedom, jnp.maximum(rows - 1, 0)).mean(0))


def of_slopes(share: jax.Array, noise: jax.Array, residual: jax.Array) -> jax.Array:
    """Allow for serial correlation. Both series are centred, and zero outside the training."""
    inflation = serial_inflation(autocorrelation(noise), autocorrelation(residual))
    return jnp.minimum(share * inflation, _MOST_FROM_SLOPES)


def standard_error(
    sources: ErrorSources, noise: jax.Array, given: SiblingData, panel: Panel
) -> jax.Array:
    """Return the standard error of every cell of `noise`, on the working scale."""
    kinship, count, design = given.kinship, given.kinship.targets, given.covariates()
    counted = ((given.row_weights() > 0) & panel.trusted[:, :count]).astype(noise.dtype)
    noise, residual = (
        counted * (values - design @ fit_each(design, values, counted)[0])
        for values in (noise, panel.values[:, :count] - noise)
    )
    variance = divide((residual**2).sum(0), jnp.maximum(counted.sum(0) - design.shape[1], 0))
    slopes, passed_on = of_slopes(sources.slopes, noise, residual), sources.passed_on
    if not kinship.separate:  # held-out residuals show what the factors hid of the own parts
        expected = divide(panel.own_variance + passed_on, panel.own_sd**2)
        found = divide(variance * (1 - slopes), panel.own_sd**2)
        passed_on *= _ratio(found, expected)

    # A row has more error where siblings are missing, or noisier than usual, or the noise extreme.
    information = (panel.trusted & (panel.sd > 0)).astype(noise.dtype)
    lacking = divide(
        kinship.total((panel.sd > 0).astype(noise.dtype)[None]), kinship.total(information)
    )
    noisiness, extremity = by_row(panel, given.training())
    rows = jnp.maximum(lacking, 1) * noisiness[:, None]
    return root_or_zero(passed_on * rows + variance * slopes * extremity[:, None])


def by_row(panel: Panel, training: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the factors by which each row has more of the two errors than the average row."""
    assert panel.row_leverage is not None
    assert panel.row_variance is not None
    leverage = panel.row_leverage + 1e-9
    return panel.row_variance, divide(leverage * training.sum(), training @ leverage)


def _ratio(found: jax.Array, expected: jax.Array) -> jax.Array:
    """Return the geometric mean, which no one series with a large signal can sway."""
    both = (found > 0) & (expected > 0)
    logs = jnp.log(jnp.where(both, found, 1) / jnp.where(both, expected, 1))
    return jnp.exp(divide(logs.sum(), both.sum().astype(logs.dtype)))
