"""The public function: its options, their defaults, and the order of the stages."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxstats.core.failed_fits import guard_derivatives
from jaxstats.core.numerics import layout_of, require_shape
from jaxstats.core.siblings import confinement, effects, gaps, uncertainty
from jaxstats.core.siblings.correction import correct, subtract_mean
from jaxstats.core.siblings.inputs import EXTRAS, FAMILIES, METHODS, SiblingData, SiblingSettings
from jaxstats.core.siblings.kinship import Kinship
from jaxstats.core.siblings.result import HalfSiblingResult
from jaxstats.core.siblings.skipping import may_hold, when

_LEADING = 40  # components to try first when there are many more
_CHEAP_TO_PASS = 10_000


def half_sibling(
    Y: ArrayLike,
    siblings: ArrayLike | None = None,
    *,
    method: str = "crossfit",
    family: str = "gaussian",
    groups: Sequence[Hashable] | ArrayLike | None = None,
    allowed: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    min_distance: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    protect: ArrayLike | None = None,
    shared: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    robust: bool | None = None,
    penalty: ArrayLike | None = None,
    components: int | None = None,
    lags: int = 0,
    folds: int | None = None,
    new_rows: int = 0,
    extras: Sequence[str] = (),
) -> HalfSiblingResult:
    """Remove the noise that series share. NaN marks a missing value.

    Args:
        Y: Shape (time, series), or (time,) with `siblings`.
        siblings: Shape (time, siblings). Default: for each series, the others in `Y`.
        method: "crossfit" predicts each stretch of time from a penalised fit to the rest,
            which keeps the signal. So do "ridge", "pca" and the nonlinear "kernel". "ols" is
            in-sample least squares, and "mean" subtracts the siblings' mean.
        family: "gaussian" for measurements, or "poisson" for counts, which may be overdispersed
            and differ in library size. Their noise is a factor, so the signal is never negative.
        groups: A label for each series. Siblings come from other groups only.
        allowed: Boolean, shape (series, candidates): who may be each series' sibling.
        positions: Each series' place, shape (series,) or (series, dimensions).
        min_distance: Siblings lie at least this far away, in the units of `positions`.
        mask: Boolean, shape (time,) or that of `Y`. True rows are corrected but not fitted.
        protect: Covariates or templates, shape (time, covariates), whose effect on a series
            must stay. What they do to the siblings too is still taken for noise.
        shared: Observed causes that act on many series, shape (time, covariates). All their
            effect stays, and so does any noise that goes with them.
        weights: Inverse error variances, shape (time,) or that of `Y`.
        robust: Resist outliers. Default: for "crossfit" and "kernel", unless fitting counts.
        penalty: For "ridge", on siblings of unit variance; also for "crossfit" and "kernel".
            Default: chosen for each series by held-out error.
        components: For "pca". Default: chosen likewise.
        lags: Also use the siblings this many rows earlier and later.
        folds: The number of stretches, or 1 to fit in sample. Default: 5, or 20 for series
            much longer than their number of siblings.
        new_rows: This many last rows are corrected by the fit to those before.
        extras: Which of "signal_se", "factors" and "effects" to compute too.

    `method`, `family`, `groups`, `robust`, `components`, `lags`, `folds`, `new_rows` and
    `extras` are static.
    """
    arrays = [Y] if siblings is None else [Y, siblings]
    dtype = jnp.promote_types(jnp.result_type(*arrays, float), jnp.float32)
    data = [_array(values, dtype) for values in arrays]
    require_shape("Y", data[0], (None, None), *[(None,)] * (siblings is not None))
    for other in data[1:]:
        require_shape("siblings", other, (len(data[0]), *other.shape[1:]))
    time = len(data[0])
    targets = data[0].size // time

    def optional(value: Any, kind: Any = dtype, rows: int | None = None) -> Any:
        if value is None:
            return None
        return _array(value, kind) if rows is None else _array(value, kind).reshape(rows, -1)

    _check_choices(method, siblings, groups, positions, min_distance)
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {', '.join(FAMILIES)}, got {family!r}.")
    if not set(extras) <= set(EXTRAS):
        raise ValueError(f"extras must be a list of some of {', '.join(EXTRAS)}, got {extras!r}.")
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
    given = SiblingData(
        data[0] if siblings is None else _library(data).column_stack(data),
        optional(time - new_rows, jnp.int32),
        kinship,
        optional(weights, rows=time),
        optional(mask, bool, time),
        optional(protect, rows=time),
        optional(shared, rows=time),
        optional(penalty),
    )
    chosen = SiblingSettings(
        method,
        folds or 0,
        counts=family == "poisson",
        single=data[0].ndim == 1,
        lags=lags,
        components=components,
        standard_errors="signal_se" in extras,
    )
    settings = _with_defaults(chosen, given, time - new_rows, robust)
    latent = "factors" in extras or "effects" in extras
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given)):
        if given.values.size > _CHEAP_TO_PASS:  # or each stage would copy them
            given = dataclasses.replace(given, values=jax.device_put(given.values))
        return _solve(given, settings, latent)
    return guard_derivatives(lambda given: _solve(given, settings, latent), given)


def _library(value: Any) -> Any:
    """Host data stay in NumPy, since JAX would compile even a reshape for each shape."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)) else np


def _array(value: Any, dtype: Any) -> Any:
    return _library(value).asarray(value, dtype)


def _solve(given: SiblingData, settings: SiblingSettings, latent: bool) -> HalfSiblingResult:
    if settings.method == "mean" and not (latent or settings.standard_errors):
        return subtract_mean(given, None, settings)
    panel = gaps.inspect(given, settings)
    panel = when(panel.flawed, lambda first: gaps.repair(given, first, settings), panel)
    if settings.standard_errors:
        panel = uncertainty.with_own_variances(given, panel)
    if settings.method == "mean":
        result = subtract_mean(given, panel, settings)
    else:
        result = _regress(given, panel, settings)
    if not latent:
        return result
    found = effects.estimate(given, panel, settings, result.series_status)
    return dataclasses.replace(result, **found._asdict())


def _regress(given: SiblingData, panel: gaps.Panel, settings: SiblingSettings) -> HalfSiblingResult:
    if settings.pins:
        panel = when(panel.crowded, lambda old: confinement.pin(given, old, settings), panel)
        if not isinstance(panel.pinned, jax.core.Tracer) and not np.asarray(panel.pinned).any():
            settings = dataclasses.replace(settings, pins=False)
    flawed = may_hold(panel.flawed)
    if settings.smooth and not may_hold(panel.slow):
        settings = dataclasses.replace(settings, smooth=False)
    result, wants_more = correct(given, panel, settings, flawed)

    def again(**changes: Any) -> HalfSiblingResult:
        return correct(given, panel, dataclasses.replace(settings, **changes), flawed)[0]

    if settings.rank is not None:
        return when(wants_more, lambda _: again(rank=None), result)
    if settings.method == "ols" and not settings.one_by_one:  # exact on each target's own rows
        return when(panel.flawed, lambda _: again(one_by_one=True), result)
    return result


def _with_defaults(
    chosen: SiblingSettings, given: SiblingData, points: int, robust: bool | None
) -> SiblingSettings:
    kinship, method = given.kinship, chosen.method
    candidates = given.values.shape[1] - kinship.first
    long = method == "crossfit" and points >= max(200, 10 * candidates)
    folds = min(chosen.folds or (1 if method == "ols" else 20 if long else 5), points)
    own_rows = any(x is not None and x.shape[1] > 1 for x in (given.weights, given.mask))
    on_each_other = not kinship.separate and kinship.groups is None
    leading = method == "crossfit" and given.penalty is None and not long
    return dataclasses.replace(
        chosen,
        folds=folds,
        smooth=long and not chosen.lags and given.penalty is None,
        robust=chosen.adaptive and not chosen.counts if robust is None else robust,
        rank=_LEADING if leading and min(points, candidates) > 3 * _LEADING else None,
        one_by_one=own_rows or kinship.pairwise or (method == "kernel" and on_each_other),
        pins=chosen.adaptive and folds > 1,
    )


def _members(groups: Any, targets: int) -> tuple[Any, Any]:
    """Number the groups and list their members. Groups of one restrict nobody."""
    if groups is None:
        return None, None
    if isinstance(groups, jax.core.Tracer):
        raise TypeError("groups sets the shapes of the computation, so it cannot be traced.")
    names, codes = np.unique(np.asarray(groups), return_inverse=True)
    require_shape("groups", codes, (targets,))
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
