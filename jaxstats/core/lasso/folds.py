"""Data in folds, and the lasso path without one of them, with `cv.glmnet`'s conventions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.compiling import kernel
from jaxstats.core.lasso.homotopy import lasso_path
from jaxstats.core.numerics import divide, record, static

# glmnet ends a path, after at least 5 penalties, when R² passes 0.999 or grows by under 1e-5.
_LEAST_PENALTIES, _SATURATED, _STALLED = 5, 0.999, 1e-5
_SPARE_ENTRIES = 2**24  # that cross-products may take, however small the data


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

    products: jax.Array | None  # (folds, p + 2, p + 2), unless the data are too wide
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
    mean: jax.Array  # (p + 2,)
    variance: jax.Array  # (p + 2,)
    scale: jax.Array  # (p,)
    covariance: Callable[[jax.Array | int], jax.Array]  # of one column with each scaled x
    penalties: jax.Array


@kernel()
def share(folds: Folds, wanted: Penalties) -> Shared:
    """Do the work that is the same for every fold."""
    count, _, width = folds.rows.shape
    # With cross-products, a variable joins a path without a pass over the data.
    modest = count * width <= 10 * (folds.n + 2)
    spare = count * width**2 <= _SPARE_ENTRIES and width <= 4 * folds.n
    products = jnp.einsum("kri,krj->kij", folds.rows, folds.rows) if modest or spare else None
    return Shared(products, _training(folds, products, count, wanted).penalties)


@kernel()
def fit_without(
    fold: jax.Array | int, folds: Folds, shared: Shared, wanted: Penalties
) -> tuple[Fit, Score]:
    """Fit a path and score it on the fold. A number past the last fold leaves none out."""
    mean, variance, scale, covariance, penalties = _training(folds, shared.products, fold, wanted)
    path = lasso_path(
        lambda j: scale[j] * covariance(j + 1),
        covariance(-1),
        variance[1:-1] * scale**2,
        penalties,
        rank=min(len(scale), folds.n - 1),
    )
    index, own_path = jnp.arange(len(penalties)), wanted.lambda_path is None
    growth = jnp.diff(path.explained, prepend=0)
    done = (growth < _STALLED * path.explained) | (path.explained > _SATURATED * variance[-1])
    done &= (index >= _LEAST_PENALTIES - 1) & own_path
    coef = path.coef * scale
    intercept = mean[-1] - coef @ mean[1:-1]
    weights = jnp.column_stack([intercept, coef, -jnp.ones_like(intercept)])
    fit = Fit(penalties, jnp.where(done, index, index[-1]).min() + 1, weights)

    def scored(values: jax.Array) -> jax.Array:
        return _interpolate(values, fit, shared.scored) if own_path else values

    rows = folds.rows[fold]
    if shared.products is None or folds.by_row or len(rows) < rows.shape[1]:
        squares = scored(weights @ rows.T) ** 2
        fourths = (squares**2).sum(1) if folds.by_row else None
        return fit, Score(squares.sum(1), fourths, path.finished)
    weights = scored(weights)
    return fit, Score((weights @ shared.products[fold] * weights).sum(1), None, path.finished)


def _training(
    folds: Folds, products: jax.Array | None, fold: jax.Array | int, wanted: Penalties
) -> _Training:
    count, size, width = folds.rows.shape
    dtype = folds.rows.dtype
    kept = (jnp.arange(count) != fold).astype(dtype)
    if products is None:
        rows, used = folds.rows.reshape(-1, width), jnp.repeat(kept, size)
        raw_squares = used @ rows**2
    else:
        raw_squares = kept @ jnp.diagonal(products, 0, 1, 2)

    def raw_row(column: jax.Array | int) -> jax.Array:
        if products is None:
            return jnp.matmul(used * rows[:, column], rows)
        return kept @ products[:, column]

    n = raw_squares[0]
    mean = raw_row(0) / n
    variance = raw_squares / n - mean**2
    varies = (variance > 100 * jnp.finfo(dtype).eps * mean**2)[1:-1]
    scale = varies * (divide(1, jnp.sqrt(variance[1:-1] * varies)) if wanted.standardize else 1)

    def covariance(column: jax.Array | int) -> jax.Array:
        return jnp.multiply((raw_row(column) / n - mean[column] * mean)[1:-1], scale)

    if wanted.lambda_path is not None:
        return _Training(mean, variance, scale, covariance, jnp.asarray(wanted.lambda_path, dtype))
    ratio = wanted.lambda_min_ratio
    if ratio is None:
        ratio = jnp.where(n < len(scale) - 0.5, 1e-2, 1e-4)
    fractions = jnp.asarray(ratio, dtype) ** jnp.linspace(0, 1, wanted.nlambda, dtype=dtype)
    return _Training(mean, variance, scale, covariance, jnp.abs(covariance(-1)).max() * fractions)


def _interpolate(values: jax.Array, fit: Fit, penalties: jax.Array) -> jax.Array:
    """Interpolate rows from a fold's own path to other penalties."""
    last, own = fit.length - 1, fit.penalties
    penalties = jnp.clip(penalties, own[last], own[0])
    position = divide(jnp.log(divide(penalties, own[0])), jnp.log(divide(own[1], own[0])))
    upper = jnp.clip(jnp.nan_to_num(position).astype(jnp.int32), 0, last)  # the path is geometric
    lower = jnp.minimum(upper + 1, last)
    part = divide(penalties - own[lower], own[upper] - own[lower])
    return values[lower] + part[:, None] * (values[upper] - values[lower])
