"""Data in folds, and the lasso path without one of them, with `cv.glmnet`'s conventions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.compiling import kernel
from jaxstats.core.lasso.homotopy import FEW, lasso_path
from jaxstats.core.lasso.screening import Gram
from jaxstats.core.linalg import cross_product
from jaxstats.core.numerics import divide, record, static

# glmnet ends a path, after at least 5 penalties, when R² passes 0.999 or grows by under 1e-5.
_LEAST_PENALTIES, _SATURATED, _STALLED = 5, 0.999, 1e-5
_SPOILT = 0.01  # of the outcome's variance


@record
class Folds:
    """Rows [1, x, y] by fold, less `offset` and padded with zeros.

    Only each fold's cross-products matter, so any rotation of its rows may stand for it.
    """

    rows: jax.Array  # (folds, rows, p + 2)
    offset: jax.Array  # (p + 1,) taken off x and y
    n: int = static()  # the samples, or a few more

    @property
    def by_row(self) -> bool:
        """Whether the folds are too small to have an error of their own worth the name."""
        return self.n < 3 * len(self.rows)


@record
class Penalties:
    """Which to try. The fields are `cv_lasso`'s."""

    lambda_min_ratio: ArrayLike | None = None
    lambda_path: ArrayLike | None = None
    nlambda: int = static(100)
    standardize: bool = static(True)


class Shared(NamedTuple):
    """What the fits of all folds need."""

    sums: jax.Array  # (folds, 3, p + 2) of each column times 1, itself and y
    products: jax.Array | None  # (folds, p + 2, p + 2), if they are no larger than the data
    total: jax.Array | None  # (p + 2, p + 2) or else their sum, unless the data are too wide
    scored: jax.Array  # (nlambda,) the penalties of the fit to all rows


class Score(NamedTuple):
    """Of the held-out residuals at the `scored` penalties."""

    squares: jax.Array  # (nlambda,) summed
    fourths: jax.Array | None  # likewise, if the folds are scored by row
    finished: jax.Array


class Fit(NamedTuple):
    """A path of which the first `length` entries count."""

    penalties: jax.Array  # (nlambda,)
    length: jax.Array
    weights: jax.Array  # (nlambda, p + 2) turn a row [1, x, y] into its residual, negated


class _Training(NamedTuple):
    n: jax.Array
    mean: jax.Array  # (p + 2,)
    variance: jax.Array  # (p + 2,)
    scale: jax.Array  # (p,)
    xty: jax.Array  # (p,) the covariance of y with each scaled x
    penalties: jax.Array


@kernel()
def share(folds: Folds, wanted: Penalties) -> Shared:
    """Do the work that is the same for every fold."""
    count, _, width = folds.rows.shape
    rows, products, total = folds.rows, None, None
    # With cross-products, a variable joins a path without a pass over the data.
    if width <= FEW + 2 or count * width <= 10 * (folds.n + 2):
        products = jnp.einsum("kri,krj->kij", rows, rows)
        sums = jnp.stack([products[:, 0], jnp.diagonal(products, 0, 1, 2), products[:, -1]], 1)
    else:
        sums = jnp.stack([(rows * other).sum(1) for other in (1, rows, rows[..., -1:])], 1)
        if width <= 4 * folds.n:
            total = cross_product(rows.reshape(-1, width), rows.reshape(-1, width))
    return Shared(sums, products, total, _training(sums, count, wanted).penalties)


@kernel()
def fit_without(
    fold: jax.Array | int, folds: Folds, shared: Shared, wanted: Penalties
) -> tuple[Fit, Score]:
    """Fit a path and score it on the fold. A number past the last fold leaves none out."""
    training = _training(shared.sums, fold, wanted)
    _, mean, variance, scale, xty, penalties = training
    gram, rank = _gram(fold, folds, shared, training), min(len(scale), folds.n - 1)
    path = lasso_path(gram, xty, variance[1:-1] * scale**2, penalties, rank)
    index, own_path = jnp.arange(len(penalties)), wanted.lambda_path is None
    growth = jnp.diff(path.explained, prepend=0)
    done = (growth < _STALLED * path.explained) | (path.explained > _SATURATED * variance[-1])
    done &= (index >= _LEAST_PENALTIES - 1) & own_path
    coef = path.coef * scale
    intercept = mean[-1] - coef @ mean[1:-1]
    weights = jnp.column_stack([intercept, coef, -jnp.ones_like(intercept)])
    fit = Fit(penalties, jnp.where(done, index, index[-1]).min() + 1, weights)

    # No solution explains less than the one before, or more than all, unless rounding took over.
    sound = (growth >= -_SPOILT * variance[-1]) & (path.explained <= (1 + _SPOILT) * variance[-1])
    finished = path.finished & (sound | (index >= fit.length)).all()

    def scored(values: jax.Array) -> jax.Array:
        return _interpolate(values, fit, shared.scored) if own_path else values

    rows = folds.rows[fold]
    if shared.products is None or folds.by_row or len(rows) < rows.shape[1]:
        squares = scored(weights @ rows.T) ** 2
        fourths = (squares**2).sum(1) if folds.by_row else None
        return fit, Score(squares.sum(1), fourths, finished)
    weights = scored(weights)
    return fit, Score((weights @ shared.products[fold] * weights).sum(1), None, finished)


def _training(sums: jax.Array, fold: jax.Array | int, wanted: Penalties) -> _Training:
    dtype = sums.dtype
    totals = jnp.where((jnp.arange(len(sums)) != fold)[:, None, None], sums, 0).sum(0)
    n = totals[1, 0]
    mean, squares, with_y = totals / n
    variance = squares - mean**2
    varies = (variance > 100 * jnp.finfo(dtype).eps * mean**2)[1:-1]
    scale = varies * (divide(1, jnp.sqrt(variance[1:-1] * varies)) if wanted.standardize else 1)
    xty = (with_y - mean[-1] * mean)[1:-1] * scale
    if wanted.lambda_path is not None:
        return _Training(n, mean, variance, scale, xty, jnp.asarray(wanted.lambda_path, dtype))
    ratio = wanted.lambda_min_ratio
    if ratio is None:
        ratio = jnp.where(n < len(scale) - 0.5, 1e-2, 1e-4)
    fractions = jnp.asarray(ratio, dtype) ** jnp.linspace(0, 1, wanted.nlambda, dtype=dtype)
    return _Training(n, mean, variance, scale, xty, jnp.abs(xty).max() * fractions)


def _gram(fold: jax.Array | int, folds: Folds, shared: Shared, training: _Training) -> Gram:
    """Return a function for covariances of the scaled x, without the fold."""
    count, size, width = folds.rows.shape
    kept = (jnp.arange(count) != fold).astype(folds.rows.dtype)
    if shared.products is not None:
        whole, data, weights = jnp.tensordot(kept, shared.products, 1), None, kept
    elif shared.total is not None:
        whole, data, weights = shared.total, folds.rows[fold], jnp.full(size, kept[fold] - 1)
    else:
        whole, data, weights = None, folds.rows.reshape(-1, width), jnp.repeat(kept, size)

    def gram(rows: jax.Array | None, columns: jax.Array | None) -> jax.Array:
        def at(values: jax.Array, places: jax.Array | None) -> jax.Array:
            return values if places is None else values[..., places + 1]

        raw: jax.Array | int = 0
        if whole is not None:
            raw = at(whole if rows is None else whole[rows + 1], columns)
        if data is not None:
            raw += cross_product(at(data, rows) * weights[:, None], at(data, columns))
        mean, scale = training.mean, jnp.pad(training.scale, 1)
        covariance = raw / training.n - at(mean, rows)[:, None] * at(mean, columns)
        scaled = covariance * at(scale, rows)[:, None] * at(scale, columns)
        return scaled[tuple(slice(1, -1) if x is None else slice(None) for x in (rows, columns))]

    return gram


def _interpolate(values: jax.Array, fit: Fit, penalties: jax.Array) -> jax.Array:
    """Interpolate rows from a fold's own path to other penalties."""
    last, own = fit.length - 1, fit.penalties
    penalties = jnp.clip(penalties, own[last], own[0])
    position = divide(jnp.log(divide(penalties, own[0])), jnp.log(divide(own[1], own[0])))
    upper = jnp.clip(jnp.nan_to_num(position).astype(jnp.int32), 0, last)  # the path is geometric
    lower = jnp.minimum(upper + 1, last)
    part = divide(penalties - own[lower], own[upper] - own[lower])
    return values[lower] + part[:, None] * (values[upper] - values[lower])
