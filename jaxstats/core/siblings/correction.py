"""From prepared series to a result: choose each target's design, regress, and restore units."""

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide
from jaxstats.core.siblings import features, gaps
from jaxstats.core.siblings.gaps import Panel
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings
from jaxstats.core.siblings.regression import Regression, regress
from jaxstats.core.siblings.result import HalfSiblingResult
from jaxstats.core.siblings.skipping import when
from jaxstats.core.status import Status, first_status

_WORTH_MORE = 0.005  # a gain from the last components that suggests more beyond them
_HARMLESS_LEAK = 0.005  # the share of a group's signal that stand-ins may carry to its siblings


@kernel("settings", "flawed", quick_compile=True)
def correct(
    given: SiblingData, panel: Panel, settings: SiblingSettings, flawed: bool
) -> tuple[HalfSiblingResult, jax.Array]:
    """Return the result, and whether it wants more components than `settings.rank`."""
    kinship = given.kinship
    count = kinship.targets
    scale = panel.own_sd if settings.method in ("crossfit", "kernel") else panel.sd
    Z = (panel.values - panel.mean) * divide(1, scale)
    if kinship.separate or kinship.groups is not None or settings.one_by_one:
        fit = _in_blocks(Z, scale, given, panel, settings, flawed)
    else:
        fit = _on_each_other(Z, given, panel, settings, flawed)
    noise = (Z[:, :count] - fit.residual) * scale[:count]
    coef = fit.coef
    if coef is not None:
        coef = divide(coef, scale[kinship.first :, None]) * scale[:count]
    result = _result(noise, fit.penalty, coef, given, settings, panel.mean)
    return result, fit.last_gain.mean() > _WORTH_MORE


@kernel("settings", quick_compile=True)
def subtract_mean(given: SiblingData, settings: SiblingSettings) -> HalfSiblingResult:
    """Take the mean of the observed siblings, each about its own level, as the noise."""
    present = ~jnp.isnan(given.values)
    training = given.training()
    counts = training @ present.astype(training.dtype)
    mean = divide(training @ jnp.where(present, given.values, 0), counts)
    present &= counts >= given.least_points
    totals = given.kinship.total(jnp.where(present, given.values - mean, 0))
    noise = divide(totals, given.kinship.total(present.astype(totals.dtype)))
    return _result(noise, None, None, given, settings, mean)


def _on_each_other(
    Z: jax.Array, given: SiblingData, panel: Panel, settings: SiblingSettings, flawed: bool
) -> Regression:
    design = features.in_time(Z, given.points, settings, panel.persistence)
    weights = given.row_weights()[:, 0]
    if flawed:  # a row with fewer than two values says nothing about how the series move together
        weights *= panel.trusted.sum(1) > 1
    # A constant series' errors are rounding noise, which must not sway the others' penalty.
    counted = panel.trusted & (panel.sd > 0)
    fit = regress(design, None, counted, weights, panel.persistence, given, settings)
    if not flawed:
        return fit
    residual = when(panel.flawed, lambda old: old * gaps.stand_in_correction(panel), fit.residual)
    return fit._replace(residual=residual)


def _in_blocks(
    Z: jax.Array,
    scale: jax.Array,
    given: SiblingData,
    panel: Panel,
    settings: SiblingSettings,
    flawed: bool,
) -> Regression:
    """Fit together the targets that have the same siblings and row weights."""
    kinship, first, count = given.kinship, given.kinship.first, given.kinship.targets
    time, candidates = Z[:, first:].shape
    weights = given.row_weights()
    if settings.one_by_one:
        blocks = jnp.arange(count)[:, None]
    else:
        blocks = jnp.arange(count)[None] if kinship.members is None else kinship.members
    wide = candidates > time and settings.method != "ols"
    # A group's siblings are everyone less the group, which spares a product over all of them.
    subtract = wide and not kinship.separate and not kinship.pairwise
    subtract &= kinship.groups is None or not settings.one_by_one
    everyone = Z @ Z.T if subtract else None

    def siblings(chosen: jax.Array, targets: jax.Array) -> jax.Array:
        def refilled(_: jax.Array) -> jax.Array:
            sources = jnp.pad(chosen, (first, 0))
            values = gaps.fill(panel.factors, panel.values, panel.trusted, sources)
            X = ((values - panel.mean) * divide(1, scale))[:, first:] * chosen
            return X @ X.T if wide else X

        if everyone is None:
            X = Z[:, first:] * chosen
            X = X @ X.T if wide else X
        else:
            X = everyone - targets @ targets.T
        if flawed:
            X = when(_needs_refill(panel, chosen, first), refilled, X)
        if not wide:
            return X
        return features.square_root(X, jnp.trace(X if everyone is None else everyone))

    def fit(block: jax.Array) -> Regression:
        real = block < count
        targets, trusted = Z[:, block] * real, panel.trusted[:, block] & real
        chosen = kinship.siblings_of(block[0], candidates)
        rows = weights[:, jnp.minimum(block[0], weights.shape[1] - 1)]
        if flawed:
            rows *= (panel.trusted[:, first:] & chosen).any(1) & trusted.any(1)
        design = features.in_time(
            siblings(chosen, targets), given.points, settings, panel.persistence
        )
        if settings.method == "kernel":
            design = features.with_gaussian_kernel(design.reshape(time, -1), rows > 0)[:, None]
        return regress(design, targets, trusted, rows, panel.persistence, given, settings)

    if len(blocks) == 1:
        return fit(blocks[0])

    def add(done: Regression, block: jax.Array) -> tuple[Regression, None]:
        placed = jax.tree.map(
            lambda old, new: old.at[block].set(new.T, mode="drop"), done, fit(block)
        )
        return placed, None

    shapes = jax.eval_shape(fit, blocks[0])
    empty = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape[:-1]), leaf.dtype), shapes)
    done: Regression = jax.tree.map(jnp.transpose, control.scan(add, empty, blocks)[0])
    return done


def _needs_refill(panel: Panel, chosen: jax.Array, first: int) -> jax.Array:
    """Say whether the siblings' stand-ins owe too much to series that are not siblings."""
    if len(chosen) < 1000:  # with few series, one alone can dominate a stand-in
        return panel.flawed
    trusted = panel.trusted.astype(panel.values.dtype)
    known = trusted[:, first:] @ chosen.astype(trusted.dtype)
    spillover = (1 - known / chosen.sum()) * (1 - divide(known, trusted.sum(1)))
    return jnp.where(known > 0, spillover, 0).max() > _HARMLESS_LEAK


def _result(
    noise: jax.Array,
    penalty: jax.Array | None,
    coef: jax.Array | None,
    given: SiblingData,
    settings: SiblingSettings,
    mean: jax.Array,
) -> HalfSiblingResult:
    """Blank what could not be corrected, and centre the rest."""
    kinship, dtype = given.kinship, noise.dtype
    Y = given.values[:, : kinship.targets]
    present = ~jnp.isnan(given.values)
    usable = given.training() @ present.astype(dtype) >= given.least_points
    corrected = ~jnp.isnan(Y) & (kinship.total((present & usable).astype(dtype)) > 0)
    points = (corrected & (given.row_weights() > 0)).sum(0)
    siblings = kinship.total(usable.astype(dtype)[None])[0]
    parameters = siblings * (2 * settings.lags + 1) + given.least_points - 3
    old = (jnp.arange(len(Y)) < given.points).astype(dtype)
    level = divide(old @ jnp.where(corrected, noise, 0), old @ corrected.astype(dtype))
    finite = jnp.isfinite(jnp.where(corrected, noise - level, 0)).all(0)
    status = first_status(
        (~usable[: kinship.targets], Status.TOO_FEW_POINTS),
        (siblings == 0, Status.NO_SIBLINGS),
        (points < given.least_points, Status.TOO_FEW_POINTS),
        ((settings.method == "ols") & (parameters >= points), Status.INTERPOLATES),
        (~finite | jnp.isinf(given.values).any(), Status.NONFINITE),
    )
    ok = status == Status.OK
    intercept = None
    if coef is not None:
        coef = jnp.where(ok, coef, jnp.nan)
        weights = jnp.where(corrected, given.row_weights(), 0)
        rest = divide((weights * jnp.where(corrected, Y - noise, 0)).sum(0), weights.sum(0))
        intercept = rest - mean[kinship.first :] @ coef
    noise = jnp.where(corrected & ok, noise - level, jnp.nan)
    penalty = None if penalty is None else jnp.where(ok, penalty, jnp.nan)
    fields = Y - noise, noise, penalty, coef, intercept, status
    if settings.single:
        fields = jax.tree.map(lambda values: values[..., 0], fields)
    return HalfSiblingResult(*fields, status.max())
