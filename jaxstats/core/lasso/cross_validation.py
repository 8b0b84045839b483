"""Choose the lasso's penalty by cross-validation, with `cv.glmnet`'s conventions."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxstats.core.lasso.homotopy import lasso_path
from jaxstats.core.numerics import center, divide, floats, kernel, record, static
from jaxstats.core.status import Status, first_status

# glmnet ends a path, after at least 5 penalties, when R² passes 0.999 or grows by under 1e-5.
_LEAST_PENALTIES, _SATURATED, _STALLED = 5, 0.999, 1e-5
# Up to this many variables the folds advance together; beyond it they would spill the cache.
_TOGETHER = 64


@record
class LassoResult:
    """A cross-validated lasso. Path entries from `n_lambda` on are NaN."""

    lambda_path: jax.Array  # (nlambda,) decreasing
    n_lambda: jax.Array  # ()
    coef_path: jax.Array  # (nlambda, p), for the original columns
    intercept_path: jax.Array  # (nlambda,)
    cvm: jax.Array  # (nlambda,) held-out mean squared error
    cvsd: jax.Array  # (nlambda,) its standard error
    lambda_min: jax.Array  # () the penalty of least held-out error
    coef_min: jax.Array  # (p,)
    intercept_min: jax.Array  # ()
    lambda_1se: jax.Array  # () the largest penalty within one standard error of that
    coef_1se: jax.Array  # (p,)
    intercept_1se: jax.Array  # ()
    status: jax.Array  # () a Status


@record
class Folds:
    """Rows [1, x, y] by fold, less `offset` and padded with zeros.

    Only each fold's cross-products matter, so any rotation of its rows may stand for it.
    """

    rows: jax.Array  # (folds, rows, p + 2)
    offset: jax.Array  # (p + 1,) taken off x and y
    n: int = static()


class _Fit(NamedTuple):
    penalties: jax.Array  # (nlambda,)
    length: jax.Array
    weights: jax.Array  # (nlambda, p + 2) turn a row [1, x, y] into its residual, negated
    finished: jax.Array


def cv_lasso(
    X: ArrayLike,
    y: ArrayLike,
    *,
    nfolds: int = 10,
    foldid: ArrayLike | None = None,
    key: jax.Array | None = None,
    nlambda: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    lambda_path: ArrayLike | None = None,
    standardize: bool = True,
) -> LassoResult:
    """Fit the lasso, (1/2n)‖y − a − Xb‖² + λ‖b‖₁, and choose λ by cross-validation.

    Args:
        X: Shape (n, p).
        y: Shape (n,).
        nfolds: The number of folds. Static.
        foldid: Each row's fold, as any labels. If traced, it must have `nfolds` of them.
        key: Deals the rows into folds when there is no `foldid`. Default: `jax.random.key(0)`.
        nlambda: The most penalties on the path. Static.
        lambda_min_ratio: Last penalty over first. Default: 1e-4, or 0.01 when n < p.
        lambda_path: Decreasing penalties for all folds to share, instead of a path for each.
        standardize: Penalise the coefficients of unit-variance columns. Static.
    """
    if foldid is not None and not isinstance(foldid, jax.core.Tracer):
        layout, foldid = _layout(np.asarray(foldid)), None
    else:
        layout = None
    return _cv_lasso(
        X, y, layout, foldid, key, nfolds, nlambda, lambda_min_ratio, lambda_path, standardize
    )


def _layout(foldid: np.ndarray) -> np.ndarray:
    """Return each fold's row numbers, padded with n."""
    _, sizes = np.unique(foldid, return_counts=True)
    layout = np.full((len(sizes), sizes.max()), len(foldid), np.int32)
    layout[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(foldid, kind="stable")
    return layout


@kernel("nfolds", "nlambda", "standardize")
def _cv_lasso(
    X: ArrayLike,
    y: ArrayLike,
    layout: ArrayLike | None,
    foldid: ArrayLike | None,
    key: jax.Array | None,
    nfolds: int,
    nlambda: int,
    lambda_min_ratio: ArrayLike | None,
    lambda_path: ArrayLike | None,
    standardize: bool,
) -> LassoResult:
    X, y = floats(X, y)
    chex.assert_rank([X, y], [2, 1])
    n = len(y)
    if foldid is not None:  # traced, so any fold may hold any number of rows
        layout = jnp.where(jnp.unique(foldid, size=nfolds)[:, None] == foldid, jnp.arange(n), n)
    elif layout is None:
        dealt = jax.random.permutation(jax.random.key(0) if key is None else key, n)
        layout = jnp.append(dealt, n)[_layout(np.arange(n) % nfolds)]
    centered, offset = center(jnp.column_stack([X, y]))
    rows = jnp.column_stack([jnp.ones_like(y), centered]).at[layout].get(mode="fill", fill_value=0)
    return cross_validate(
        Folds(rows, offset, n), nlambda, lambda_min_ratio, lambda_path, standardize
    )


@kernel("nlambda", "standardize")
def cross_validate(
    folds: Folds,
    nlambda: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    lambda_path: ArrayLike | None = None,
    standardize: bool = True,
) -> LassoResult:
    """Run `cv_lasso` on data that are already in folds."""
    rows, dtype = folds.rows, folds.rows.dtype
    count, p = len(rows), rows.shape[2] - 2
    sizes = (rows[..., 0] ** 2).sum(1)
    shared = None if lambda_path is None else jnp.asarray(lambda_path, dtype)
    products = jnp.einsum("kri,krj->kij", rows, rows) if p <= folds.n else None

    def fit(training: jax.Array) -> _Fit:
        ratio = lambda_min_ratio
        if ratio is None:
            ratio = jnp.where(training @ sizes < p - 0.5, 1e-2, 1e-4)
        fractions = jnp.asarray(ratio, dtype) ** jnp.linspace(0, 1, nlambda, dtype=dtype)
        return _fit_path(folds, products, training, fractions, shared, standardize)

    # Each row leaves one fold out, and the last none.
    training = 1 - jnp.eye(count + 1, count, dtype=dtype)
    fits = jax.vmap(fit)(training) if p <= _TOGETHER else jax.lax.map(fit, training)
    full = jax.tree.map(lambda values: values[-1], fits)
    held_out = jax.tree.map(lambda values: values[:-1], fits)
    weights = held_out.weights
    if shared is None:
        weights = jax.vmap(_interpolate, (0, None))(held_out, full.penalties)
    by_row = folds.n < 3 * count  # such small folds have no error of their own worth the name
    if products is None or by_row:
        squares = jnp.einsum("klc,krc->klr", weights, rows) ** 2
        errors = squares.sum(2)
    else:
        errors = (weights @ products * weights).sum(2)
    cvm = errors.sum(0) / folds.n
    if by_row:
        variance = ((squares**2).sum((0, 2)) / folds.n - cvm**2) / (folds.n - 1)
    else:
        variance = sizes @ (divide(errors, sizes[:, None]) - cvm) ** 2 / (folds.n * (count - 1))
    cvsd = jnp.sqrt(jnp.maximum(variance, 0))

    on_path = jnp.arange(len(cvm)) < full.length
    best = jnp.argmin(jnp.where(on_path, cvm, jnp.inf))
    sparsest = jnp.argmax(cvm <= cvm[best] + cvsd[best])
    coef = full.weights[:, 1:-1]
    intercept = full.weights[:, 0] + folds.offset[-1] - coef @ folds.offset[:-1]
    return LassoResult(
        lambda_path=jnp.where(on_path, full.penalties, jnp.nan),
        n_lambda=full.length,
        coef_path=jnp.where(on_path[:, None], coef, jnp.nan),
        intercept_path=jnp.where(on_path, intercept, jnp.nan),
        cvm=jnp.where(on_path, cvm, jnp.nan),
        cvsd=jnp.where(on_path, cvsd, jnp.nan),
        lambda_min=full.penalties[best],
        coef_min=coef[best],
        intercept_min=intercept[best],
        lambda_1se=full.penalties[sparsest],
        coef_1se=coef[sparsest],
        intercept_1se=intercept[sparsest],
        status=first_status(
            (~jnp.isfinite(cvm[best] + cvsd[best]), Status.NONFINITE),
            (~fits.finished.all(), Status.NOT_CONVERGED),
        ),
    )


def _fit_path(
    folds: Folds,
    products: jax.Array | None,
    training: jax.Array,
    fractions: jax.Array,
    shared: jax.Array | None,
    standardize: bool,
) -> _Fit:
    """Fit the path on the folds where `training` is 1. Wide data come without `products`."""
    if products is None:
        rows = folds.rows.reshape(-1, folds.rows.shape[2])
        used = jnp.repeat(training, folds.rows.shape[1])
        raw_squares = used @ rows**2
    else:
        matrix = jnp.tensordot(training, products, 1)
        raw_squares = jnp.diag(matrix)

    def raw_row(column: jax.Array | int) -> jax.Array:
        row: jax.Array = (used * rows[:, column]) @ rows if products is None else matrix[column]
        return row

    n = raw_squares[0]
    mean = raw_row(0) / n
    variance = raw_squares / n - mean**2
    varies = (variance > 100 * jnp.finfo(mean.dtype).eps * mean**2)[1:-1]
    scale = varies * (divide(1, jnp.sqrt(variance[1:-1] * varies)) if standardize else 1)

    def covariance(column: jax.Array | int) -> jax.Array:
        return jnp.multiply((raw_row(column) / n - mean[column] * mean)[1:-1], scale)

    xty = covariance(-1)
    penalties = jnp.abs(xty).max() * fractions if shared is None else shared
    path = lasso_path(
        lambda j: scale[j] * covariance(j + 1),
        xty,
        variance[1:-1] * scale**2,
        penalties,
        rank=min(len(xty), folds.n - 1),
    )
    index = jnp.arange(len(penalties))
    growth = jnp.diff(path.explained, prepend=0)
    done = (growth < _STALLED * path.explained) | (path.explained > _SATURATED * variance[-1])
    done &= (index >= _LEAST_PENALTIES - 1) & (shared is None)
    length = jnp.where(done, index, index[-1]).min() + 1
    coef = path.coef * scale
    intercept = mean[-1] - coef @ mean[1:-1]
    weights = jnp.column_stack([intercept, coef, -jnp.ones_like(intercept)])
    return _Fit(penalties, length, weights, path.finished)


def _interpolate(fit: _Fit, penalties: jax.Array) -> jax.Array:
    """Interpolate a fold's weights from its own path to other penalties."""
    last, own = fit.length - 1, fit.penalties
    penalties = jnp.clip(penalties, own[last], own[0])
    position = divide(jnp.log(divide(penalties, own[0])), jnp.log(divide(own[1], own[0])))
    upper = jnp.clip(jnp.nan_to_num(position).astype(jnp.int32), 0, last)  # the path is geometric
    lower = jnp.minimum(upper + 1, last)
    share = divide(penalties - own[lower], own[upper] - own[lower])
    return fit.weights[lower] + share[:, None] * (fit.weights[upper] - fit.weights[lower])
