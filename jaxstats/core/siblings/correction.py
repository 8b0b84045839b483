"""From prepared series to a result: choose each target's design, regress, and restore units."""

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide, greatest
from jaxstats.core.siblings import equal_loadings, features, gaps, uncertainty
from jaxstats.core.siblings.gaps import Panel
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings
from jaxstats.core.siblings.outcome import Prediction, result_of
from jaxstats.core.siblings.regression import Context, Regression, regress
from jaxstats.core.siblings.result import HalfSiblingResult
from jaxstats.core.siblings.skipping import when
from jaxstats.core.siblings.working import to_working

_WORTH_MORE = 0.005  # a gain from the last components that suggests more beyond them
_HARMLESS_LEAK = 0.005  # the share of a group's signal that stand-ins may carry to its siblings


@kernel("settings", "flawed")
def correct(
    given: SiblingData, panel: Panel, settings: SiblingSettings, flawed: bool
) -> tuple[HalfSiblingResult, jax.Array]:
    """Return the result, and whether it wants more components than `settings.rank`."""
    kinship = given.kinship
    count = kinship.targets
    scale = panel.own_sd if settings.adaptive else panel.sd
    Z = (panel.values - panel.mean) * divide(1, scale)
    context = Context(
        weights=given.row_weights()[:, 0],
        # A constant series' errors are rounding noise, which must not sway the others' penalty.
        counted=panel.trusted & (panel.sd > 0),
        covariates=given.covariates(),
        persistence=panel.persistence,
        pinned=panel.pinned,
        steadiness=panel.steadiness if settings.smooth else None,
        own_variance=divide(panel.own_variance, scale**2),
        columns=Z.shape[1] - kinship.first,
        penalty=given.penalty,
    )
    if kinship.separate or kinship.groups is not None or settings.one_by_one:
        fit = _in_blocks(Z, scale, context, given, panel, settings, flawed)
    else:
        fit = _on_each_other(Z, context, given, panel, settings, flawed)
    noise, error, coef = (Z[:, :count] - fit.residual) * scale[:count], None, fit.coef
    equal = jnp.zeros_like(noise[0])
    if settings.method == "crossfit" and given.penalty is None:
        noise, equal = equal_loadings.blend(noise, given, panel)
    if fit.errors is not None:
        passed_on = (1 - equal) * fit.errors.passed_on * scale[:count] ** 2
        if settings.method == "crossfit":
            passed_on += equal * jnp.where(equal > 0, uncertainty.of_mean(given, panel), 0)
        sources = uncertainty.ErrorSources(passed_on, (1 - equal) ** 2 * fit.errors.slopes)
        error = uncertainty.standard_error(sources, noise, given, panel)
    if coef is not None:
        coef = divide(coef, scale[kinship.first :, None]) * scale[:count]
    found = Prediction(noise, error, fit.penalty, coef)
    result = result_of(found, given, settings, panel.scale, panel.mean)
    return result, fit.last_gain.mean() > _WORTH_MORE


@kernel("settings")
def subtract_mean(
    given: SiblingData, panel: Panel | None, settings: SiblingSettings
) -> HalfSiblingResult:
    """Take the mean of the observed siblings, each about its own level, as the noise."""
    values, scale = to_working(given, settings)
    present, training = ~jnp.isnan(values), given.training()
    counts = training @ present.astype(training.dtype)
    mean = divide(training @ jnp.where(present, values, 0), counts)
    present &= counts >= given.least_points
    changes = jnp.where(present, values, 0) - mean
    # The mean is taken in the data's units, whatever each series' size.
    scale = scale._replace(unit=jnp.where(scale.unit > 0, scale.unit, greatest(scale.unit)))
    noise, error = (
        equal_loadings.mean_of_siblings(changes, present, scale.unit, given.kinship),
        None,
    )
    if panel is not None and settings.standard_errors:
        passed_on = uncertainty.of_mean(given, panel)
        sources = uncertainty.ErrorSources(passed_on, jnp.zeros_like(passed_on))
        error = uncertainty.standard_error(sources, noise, given, panel)
    return result_of(Prediction(noise, error), given, settings, scale, mean)


def _on_each_other(
    Z: jax.Array,
    context: Context,
    given: SiblingData,
    panel: Panel,
    settings: SiblingSettings,
    flawed: bool,
) -> Regression:
    design = features.in_time(Z, given.points, settings, panel.persistence)
    if flawed:  # a row with fewer than two values says nothing about how the series move together
        context = context._replace(weights=context.weights * (panel.trusted.sum(1) > 1))
    fit = regress(design, None, context, settings, separate=False)
    if not flawed:
        return fit
    residual = when(panel.flawed, lambda old: old * gaps.stand_in_correction(panel), fit.residual)
    return fit._replace(residual=residual)


def _in_blocks(
    Z: jax.Array,
    scale: jax.Array,
    context: Context,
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
        variance = context.own_variance[first:]
        if wide or settings.method == "kernel":  # the columns are mixtures of siblings
            variance = jnp.full(design.shape[2], divide(variance @ chosen, chosen.sum()))
        steadiness = jax.tree.map(lambda every: every[block] * real, context.steadiness)
        own = context._replace(
            weights=rows, counted=trusted, steadiness=steadiness, own_variance=variance
        )
        return regress(design, targets, own, settings, kinship.separate)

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
