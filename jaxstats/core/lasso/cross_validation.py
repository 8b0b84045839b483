"""Choose the lasso's penalty by cross-validation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxstats.core.compiling import kernel
from jaxstats.core.lasso.folds import Fit, Folds, Penalties, Score, fit_without, share
from jaxstats.core.lasso.homotopy import FEW
from jaxstats.core.numerics import center, divide, floats, layout_of, require_shape, result_record
from jaxstats.core.status import Status, first_status


@result_record
class LassoResult:
    """A cross-validated lasso. Path entries from `n_lambda` on repeat the last one."""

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
        X: The variables, shape (n, p).
        y: The outcome, shape (n,).
        nfolds: The number of folds. Static.
        foldid: Each row's fold, as any labels. If traced, it must have `nfolds` of them.
        key: Deals the rows into folds when there is no `foldid`. Default: `jax.random.key(0)`.
        nlambda: The most penalties on the path. Static.
        lambda_min_ratio: Last penalty over first. Default: 1e-4, or 0.01 when n < p.
        lambda_path: Decreasing penalties for all folds to share, instead of a path for each.
        standardize: Penalise the coefficients of unit-variance columns. Static.
    """
    wanted = Penalties(lambda_min_ratio, lambda_path, nlambda, standardize)
    if foldid is None or isinstance(foldid, jax.core.Tracer):
        return at_once(wanted, X, y, None, foldid, key, nfolds=nfolds)
    return at_once(wanted, X, y, layout_of(np.asarray(foldid)))


@kernel("nfolds")
def at_once(wanted: Penalties, *data: Any, nfolds: int = 10) -> LassoResult:
    """Deal the rows into folds and cross-validate, in one program."""
    return cross_validate(deal(*data, nfolds=nfolds), wanted)


@kernel("nfolds")
def deal(
    X: ArrayLike,
    y: ArrayLike,
    layout: ArrayLike | None,
    foldid: ArrayLike | None = None,
    key: jax.Array | None = None,
    *,
    nfolds: int = 10,
) -> Folds:
    """Put the rows into folds: by a layout, by traced labels, or else at random."""
    X, y = floats(X, y)
    require_shape("X", X, (None, None))
    require_shape("y", y, X.shape[:1])
    n = len(y)
    if foldid is not None:  # any fold may hold any number of rows
        layout = jnp.where(jnp.unique(foldid, size=nfolds)[:, None] == foldid, jnp.arange(n), n)
    elif layout is None:
        dealt = jax.random.permutation(jax.random.key(0) if key is None else key, n)
        layout = jnp.append(dealt, n)[layout_of(np.arange(n) % nfolds)]
    centered, offset = center(jnp.column_stack([X, y]))
    rows = jnp.column_stack([jnp.ones_like(y), centered]).at[layout].get(mode="fill", fill_value=0)
    return Folds(rows, offset, n)


@kernel()
def cross_validate(folds: Folds, wanted: Penalties) -> LassoResult:
    """Run `cv_lasso` on data that are already in folds."""
    fit = functools.partial(fit_without, folds=folds, shared=share(folds, wanted), wanted=wanted)
    every, p = jnp.arange(len(folds.rows) + 1), len(folds.offset) - 1
    fits, scores = jax.vmap(fit)(every) if p <= FEW else jax.lax.map(fit, every)
    return choose(folds, jax.tree.map(lambda values: values[-1], fits), scores)


@kernel()
def choose(folds: Folds, full: Fit, scores: Score) -> LassoResult:
    """Pick the penalties. `scores` has a row for each fold, and a last one for the `full` fit."""
    errors, sizes = scores.squares[:-1], (folds.rows[..., 0] ** 2).sum(1)
    n = sizes.sum()
    cvm = errors.sum(0) / n
    if scores.fourths is not None:
        variance = (scores.fourths[:-1].sum(0) / n - cvm**2) / (n - 1)
    else:
        spread = sizes @ (divide(errors, sizes[:, None]) - cvm) ** 2
        variance = spread / (n * (len(sizes) - 1))
    cvsd = jnp.sqrt(jnp.maximum(variance, 0))

    on_path = jnp.arange(len(cvm)) < full.length
    held = jnp.minimum(jnp.arange(len(cvm)), full.length - 1)
    best = jnp.argmin(jnp.where(on_path, cvm, jnp.inf))
    sparsest = jnp.argmax(cvm <= cvm[best] + cvsd[best])
    coef = full.weights[:, 1:-1]
    intercept = full.weights[:, 0] + folds.offset[-1] - coef @ folds.offset[:-1]
    return LassoResult(
        lambda_path=full.penalties[held],
        n_lambda=full.length,
        coef_path=coef[held],
        intercept_path=intercept[held],
        cvm=cvm[held],
        cvsd=cvsd[held],
        lambda_min=full.penalties[best],
        coef_min=coef[best],
        intercept_min=intercept[best],
        lambda_1se=full.penalties[sparsest],
        coef_1se=coef[sparsest],
        intercept_1se=intercept[sparsest],
        status=first_status(
            (~jnp.isfinite(cvm[best] + cvsd[best]), Status.NONFINITE),
            (~scores.finished.all(), Status.NOT_CONVERGED),
        ),
    )
