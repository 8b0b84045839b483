"""From prepared series to a result: choose each target's design, regress, and restore units."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.core import control
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide
from jaxstats.core.siblings import features, gaps
from jaxstats.core.siblings.gaps import Panel
from jaxstats.core.siblings.problem import HalfSiblingResult, Plan, Problem
from jaxstats.core.siblings.regression import Regression, regress
from jaxstats.core.siblings.skipping import when
from jaxstats.core.status import Status, first_status

_WORTH_MORE = 0.005  # a gain from the last components that suggests more beyond them
_HARMLESS_ECHO = 0.005  # the share of a group's signal that stand-ins may carry to its siblings


@kernel("plan", "flawed", quick_compile=True)
def correct(
    problem: Problem, panel: Panel, plan: Plan, flawed: bool
) -> tuple[HalfSiblingResult, jax.Array]:
    """Return the result, and whether it wants more components than `plan.rank`."""
    kinship = problem.kinship
    count = kinship.targets
    scale = panel.own_sd if plan.method in ("crossfit", "kernel") else panel.sd
    Z = (panel.values - panel.mean) * divide(1, scale)
    if kinship.separate or kinship.groups is not None or plan.one_by_one:
        fit = _in_blocks(Z, scale, problem, panel, plan, flawed)
    else:
        fit = _on_each_other(Z, problem, panel, plan, flawed)
    noise = (Z[:, :count] - fit.residual) * scale[:count]
    coef = fit.coef
    if coef is not None:
        coef = divide(coef, scale[kinship.first :, None]) * scale[:count]
    penalty = fit.penalty * (jnp.nan if plan.method == "ols" else 1)
    result = _result(noise, penalty, coef, problem, plan, panel.mean)
    return result, fit.last_gain.mean() > _WORTH_MORE


@kernel("plan", quick_compile=True)
def subtract_mean(problem: Problem, plan: Plan) -> HalfSiblingResult:
    """Take the mean of the observed siblings, each about its own level, as the noise."""
    present = ~jnp.isnan(problem.values)
    training = problem.training(plan)
    counts = training @ present.astype(training.dtype)
    mean = divide(training @ jnp.where(present, problem.values, 0), counts)
    present &= counts >= problem.least_points
    totals = problem.kinship.total(jnp.where(present, problem.values - mean, 0))
    noise = divide(totals, problem.kinship.total(present.astype(totals.dtype)))
    return _result(noise, jnp.full_like(noise[0], jnp.nan), None, problem, plan, mean)


def _on_each_other(
    Z: jax.Array, problem: Problem, panel: Panel, plan: Plan, flawed: bool
) -> Regression:
    design = features.in_time(Z, plan, panel.persistence)
    weights = problem.row_weights(plan)[:, 0]
    if flawed:  # a row with fewer than two values says nothing about how the series move together
        weights *= panel.trusted.sum(1) > 1
    # A constant series' errors are rounding noise, which must not sway the others' penalty.
    counted = panel.trusted & (panel.sd > 0)
    fit = regress(design, None, counted, weights, panel.persistence, problem, plan)
    if not flawed:
        return fit
    residual = when(panel.flawed, lambda old: old * gaps.echo_correction(panel), fit.residual)
    return fit._replace(residual=residual)


def _in_blocks(
    Z: jax.Array, scale: jax.Array, problem: Problem, panel: Panel, plan: Plan, flawed: bool
) -> Regression:
    """Fit together the targets that have the same siblings and row weights."""
    kinship, first, count = problem.kinship, problem.kinship.first, problem.kinship.targets
    time, candidates = Z[:, first:].shape
    weights = problem.row_weights(plan)
    if plan.one_by_one:
        blocks = jnp.arange(count)[:, None]
    else:
        blocks = jnp.arange(count)[None] if kinship.members is None else kinship.members
    wide = candidates > time and plan.method != "ols"
    # A group's siblings are everyone less the group, which spares a product over all of them.
    subtract = wide and not kinship.separate and not kinship.pairwise
    subtract &= kinship.groups is None or not plan.one_by_one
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
            X = when(_echoes(panel, chosen, first), refilled, X)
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
        design = features.in_time(siblings(chosen, targets), plan, panel.persistence)
        if plan.method == "kernel":
            design = features.with_gaussian_kernel(design.reshape(time, -1), rows > 0)[:, None]
        return regress(design, targets, trusted, rows, panel.persistence, problem, plan)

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


def _echoes(panel: Panel, chosen: jax.Array, first: int) -> jax.Array:
    """Say whether the siblings' stand-ins owe too much to series that are not siblings."""
    if len(chosen) < 1000:  # with few series, one alone can dominate a stand-in
        return panel.flawed
    trusted = panel.trusted.astype(panel.values.dtype)
    known = trusted[:, first:] @ chosen.astype(trusted.dtype)
    echo = (1 - known / chosen.sum()) * (1 - divide(known, trusted.sum(1)))
    return jnp.where(known > 0, echo, 0).max() > _HARMLESS_ECHO


def _result(
    noise: jax.Array,
    penalty: jax.Array,
    coef: jax.Array | None,
    problem: Problem,
    plan: Plan,
    mean: jax.Array,
) -> HalfSiblingResult:
    """Blank what could not be corrected, and centre the rest."""
    kinship, dtype = problem.kinship, noise.dtype
    Y = problem.values[:, : kinship.targets]
    present = ~jnp.isnan(problem.values)
    usable = problem.training(plan) @ present.astype(dtype) >= problem.least_points
    corrected = ~jnp.isnan(Y) & (kinship.total((present & usable).astype(dtype)) > 0)
    points = (corrected & (problem.row_weights(plan) > 0)).sum(0)
    siblings = kinship.total(usable.astype(dtype)[None])[0]
    parameters = siblings * (2 * plan.lags + 1) + problem.least_points - 3
    old = jnp.asarray(np.arange(len(Y)) < plan.points, dtype)
    level = divide(old @ jnp.where(corrected, noise, 0), old @ corrected.astype(dtype))
    finite = jnp.isfinite(jnp.where(corrected, noise - level, 0)).all(0)
    status = first_status(
        (~usable[: kinship.targets], Status.TOO_FEW_POINTS),
        (siblings == 0, Status.NO_SIBLINGS),
        (points < problem.least_points, Status.TOO_FEW_POINTS),
        ((plan.method == "ols") & (parameters >= points), Status.INTERPOLATES),
        (~finite | jnp.isinf(problem.values).any(), Status.NONFINITE),
    )
    ok = status == Status.OK
    intercept = None
    if coef is not None:
        coef = jnp.where(ok, coef, jnp.nan)
        weights = jnp.where(corrected, problem.row_weights(plan), 0)
        rest = divide((weights * jnp.where(corrected, Y - noise, 0)).sum(0), weights.sum(0))
        intercept = rest - mean[kinship.first :] @ coef
    noise = jnp.where(corrected & ok, noise - level, jnp.nan)
    penalty = jnp.where(ok, penalty, jnp.nan)
    return HalfSiblingResult(Y - noise, noise, penalty, coef, intercept, status, status.max())
