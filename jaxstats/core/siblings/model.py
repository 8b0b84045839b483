"""The public function: its options, their defaults, and the order of the stages."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxstats.core.numerics import floats, layout_of
from jaxstats.core.siblings import features, gaps
from jaxstats.core.siblings.correction import correct, subtract_mean
from jaxstats.core.siblings.kinship import Kinship
from jaxstats.core.siblings.problem import METHODS, HalfSiblingResult, Plan, Problem
from jaxstats.core.siblings.skipping import may_hold, when

_FEW_TARGETS = 8  # so few are worth a fit each
_LEADING = 40  # components to try first when there are many more


def half_sibling(
    Y: ArrayLike,
    siblings: ArrayLike | None = None,
    *,
    method: str = "crossfit",
    groups: Any = None,
    allowed: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    min_distance: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    protect: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    robust: bool | None = None,
    penalty: ArrayLike | None = None,
    components: int | None = None,
    lags: int = 0,
    folds: int | None = None,
    new_rows: int = 0,
) -> HalfSiblingResult:
    """Remove the noise that series share. NaN marks a missing value.

    Args:
        Y: Shape (time, series), or (time,) with `siblings`.
        siblings: Shape (time, siblings). Default: for each series, the others in `Y`.
        method: "crossfit" predicts each stretch of time from a penalised fit to the rest,
            which keeps the signal. So do "ridge", "pca" and the nonlinear "kernel". "ols" is
            in-sample least squares, and "mean" subtracts the siblings' mean. Static.
        groups: A label for each series. Siblings come from other groups only. Static.
        allowed: Boolean, shape (series, candidates): who may be each series' sibling.
        positions: Shape (series,) or (series, dimensions). Siblings lie `min_distance`
            or further away.
        mask: Boolean, shape (time,) or that of `Y`. True rows are corrected but not fitted.
        protect: Covariates or templates whose effect must stay, shape (time, covariates).
        weights: Inverse error variances, shape (time,) or that of `Y`.
        robust: Resist outliers. Default: for "crossfit" and "kernel". Static.
        penalty: For "ridge", on siblings of unit variance; also for "crossfit" and "kernel".
            Default: chosen for each series by held-out error.
        components: For "pca". Default: chosen likewise. Static.
        lags: Also use the siblings this many rows earlier and later. Static.
        folds: The number of stretches, or 1 to fit in sample. Default: 5; for series
            much longer than their number of siblings 20, or 40 for a few targets. Static.
        new_rows: This many last rows are corrected by the fit to those before. Static.
    """
    data = floats(Y) if siblings is None else floats(Y, siblings)
    chex.assert_rank(data[0], 2 if siblings is None else {1, 2})
    chex.assert_equal_shape_prefix(data, 1)
    time, dtype = len(data[0]), data[0].dtype
    targets = data[0].size // time

    def optional(value: Any, kind: Any = dtype, rows: int | None = None) -> jax.Array | None:
        if value is None:
            return None
        return (
            jnp.asarray(value, kind) if rows is None else jnp.asarray(value, kind).reshape(rows, -1)
        )

    _check_choices(method, siblings, groups, positions, min_distance)
    shapes_fit = bool(lags) or protect is not None or weights is not None
    check_method(method, penalty, components, folds, shapes_fit)
    codes, members = _members(groups, targets)
    kinship = Kinship(
        optional(codes, jnp.int32),
        optional(members, jnp.int32),
        optional(allowed, bool, targets),
        optional(positions, rows=targets),
        optional(min_distance),
        targets,
        siblings is not None,
    )
    problem = Problem(
        data[0] if siblings is None else jnp.column_stack(data),
        kinship,
        optional(weights, rows=time),
        optional(mask, bool, time),
        optional(protect, rows=time),
        optional(penalty),
    )
    plan = _plan(problem, method, time - new_rows, robust, components, lags, folds)
    result = _solve(problem, plan)
    if data[0].ndim == 2:
        return result
    single: HalfSiblingResult = jax.tree.map(lambda x: x[..., 0] if x.ndim else x, result)
    return single


def _solve(problem: Problem, plan: Plan) -> HalfSiblingResult:
    if plan.method == "mean":
        return subtract_mean(problem, plan)
    panel = gaps.inspect(problem, plan)
    panel = when(panel.flawed, lambda _: gaps.repair(problem, plan), panel)
    flawed = may_hold(panel.flawed)
    if plan.smooth and not may_hold(features.is_slow(panel.persistence)):
        plan = dataclasses.replace(plan, smooth=False)
    result, wants_more = correct(problem, panel, plan, flawed)

    def again(**changes: Any) -> HalfSiblingResult:
        return correct(problem, panel, dataclasses.replace(plan, **changes), flawed)[0]

    if plan.rank is not None:
        return when(wants_more, lambda _: again(rank=None), result)
    if plan.method == "ols" and not plan.one_by_one:  # exact on each target's own rows
        return when(panel.flawed, lambda _: again(one_by_one=True), result)
    return result


def _plan(
    problem: Problem,
    method: str,
    points: int,
    robust: bool | None,
    components: int | None,
    lags: int,
    folds: int | None,
) -> Plan:
    kinship = problem.kinship
    candidates = problem.values.shape[1] - kinship.first
    adaptive = method in ("crossfit", "kernel")
    robust = adaptive if robust is None else robust
    long = method == "crossfit" and points >= max(200, 10 * candidates)
    few = kinship.separate and kinship.targets <= _FEW_TARGETS
    if folds is None:
        folds = 1 if method == "ols" else 5 if not long else 40 if few else 20
    own_rows = any(x is not None and x.shape[1] > 1 for x in (problem.weights, problem.mask))
    on_each_other = not kinship.separate and kinship.groups is None
    leading = method == "crossfit" and problem.penalty is None and not long
    return Plan(
        method=method,
        points=points,
        folds=min(folds, points),
        gap=points // 20 if points >= 100 and folds > 1 else 0,
        smooth=long and not lags and problem.penalty is None,
        lags=lags,
        components=components,
        robust=robust,
        rank=_LEADING if leading and min(points, candidates) > 3 * _LEADING else None,
        one_by_one=few or own_rows or kinship.pairwise or (method == "kernel" and on_each_other),
        reweightings=1 if robust and few else 0,
    )


def _members(groups: Any, targets: int) -> tuple[Any, Any]:
    """Number the groups and list their members. Groups of one restrict nobody."""
    if groups is None:
        return None, None
    if isinstance(groups, jax.core.Tracer):
        raise TypeError("groups sets the shapes of the computation, so it cannot be traced.")
    names, codes = np.unique(np.asarray(groups), return_inverse=True)
    chex.assert_shape(codes, (targets,))
    return (None, None) if len(names) == targets else (codes, layout_of(codes))


def _check_choices(
    method: str, siblings: Any, groups: Any, positions: Any, min_distance: Any
) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}.")
    if (positions is None) != (min_distance is None):
        raise ValueError("positions and min_distance go together. Pass both or neither.")
    if siblings is not None and (groups is not None or positions is not None):
        raise ValueError(
            "groups and positions choose siblings among the series of Y. "
            "Put the siblings in Y, or choose among them with allowed."
        )


def check_method(
    method: str, penalty: Any, components: int | None, folds: int | None, shapes_fit: bool
) -> None:
    """Refuse options that the method would ignore. `shapes_fit` says if others were given."""
    if penalty is not None and method in ("ols", "mean", "pca"):
        raise ValueError(f'method "{method}" has no penalty. Use "ridge", or leave penalty out.')
    if components is not None and method != "pca":
        raise ValueError('components belongs to method "pca". Choose that, or leave it out.')
    if method == "mean" and (shapes_fit or folds is not None):
        raise ValueError(
            'method "mean" fits nothing, so it takes no protect, weights, lags or folds.'
        )
    if method == "ols" and folds not in (None, 1):
        raise ValueError('method "ols" fits in sample. Leave folds out, or use "ridge".')
    if folds == 1 and method != "ols" and penalty is None and components is None:
        raise ValueError("folds=1 holds nothing out to tune on. Pass penalty or components too.")
