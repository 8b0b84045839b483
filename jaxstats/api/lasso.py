"""The everyday `cv_lasso`."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxstats import core
from jaxstats.api.arrays import (
    Array,
    Data,
    finite_array,
    in_float64,
    require_count,
    require_length,
    require_number,
)
from jaxstats.api.failures import check_status
from jaxstats.api.labels import Labels, align, labels_of
from jaxstats.api.scope import on_threads
from jaxstats.api.staging import padded_samples
from jaxstats.core.docstrings import explained_by
from jaxstats.core.lasso.cross_validation import LassoResult, at_once, choose, deal
from jaxstats.core.lasso.folds import Penalties, Score, fit_without, share
from jaxstats.core.lasso.homotopy import FEW
from jaxstats.core.numerics import layout_of


@dataclasses.dataclass(frozen=True, eq=False)
class LassoFit:
    """A cross-validated lasso. The fields are those of `jaxstats.core.LassoResult`."""

    lambda_min: float
    coef_min: Array
    intercept_min: float
    lambda_1se: float
    coef_1se: Array
    intercept_1se: float
    lambda_path: Array = dataclasses.field(repr=False)
    coef_path: Array = dataclasses.field(repr=False)
    intercept_path: Array = dataclasses.field(repr=False)
    cvm: Array = dataclasses.field(repr=False)
    cvsd: Array = dataclasses.field(repr=False)
    names: Labels = dataclasses.field(repr=False)


@explained_by(core.cv_lasso)
def cv_lasso(
    X: Data,
    y: Data,
    *,
    nfolds: int = 10,
    foldid: Data | None = None,
    seed: int = 0,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    lambda_path: Data | None = None,
    standardize: bool = True,
) -> LassoFit:
    """Fit the lasso and choose its penalty by cross-validation, as `cv.glmnet`.

    Args:
        foldid: Each row's fold, as any labels.
        seed: Deals the rows into folds when there is no `foldid`.

    >>> rng = np.random.default_rng(1)
    >>> X = rng.normal(size=(200, 4))
    >>> np.flatnonzero(cv_lasso(X, X[:, 2] + rng.normal(size=200)).coef_1se)
    array([2])
    """
    samples, names = labels_of(X), labels_of(X, 1)
    y = finite_array("y", align("y", y, samples, "X"), 1)
    X = finite_array("X", X, 2)
    require_length("y", y, len(X), "rows of X")
    if np.ptp(y) == 0 or (X[0] == X).all():
        raise ValueError("y or every column of X is constant, so there is nothing to fit.")
    if foldid is None:
        if require_count("nfolds", nfolds, 3) > len(y):
            raise ValueError(f"nfolds is {nfolds}, but there are only {len(y)} rows. Lower it.")
        foldid = np.random.default_rng(seed).permutation(len(y)) % int(nfolds)
    else:
        foldid = np.ravel(align("foldid", foldid, samples, "X"))
        require_length("foldid", foldid, len(X), "rows of X")
        require_count("The number of folds in foldid", len(np.unique(foldid)), 3)
    if lambda_min_ratio is not None:
        require_number("lambda_min_ratio", lambda_min_ratio, lambda x: 0 < x < 1, "between 0 and 1")
    if lambda_path is not None:
        lambda_path = np.unique(finite_array("lambda_path", lambda_path, 1))[::-1]
        require_number("The least of lambda_path", lambda_path[-1], lambda x: x >= 0, "0 or more")
    nlambda = require_count("nlambda", nlambda, 2)
    wanted = Penalties(lambda_min_ratio, lambda_path, nlambda, bool(standardize))
    result = in_float64(_on_all_cores, X, y, foldid, wanted)
    if result.status == core.Status.NOT_CONVERGED:
        raise ValueError(
            "cv_lasso failed: at the least penalties, X's columns are too nearly collinear for "
            "the path to be followed. Raise lambda_min_ratio, or the least of lambda_path."
        )
    check_status("cv_lasso", result.status)
    fields: dict[str, Any] = {"names": names}
    for field in dataclasses.fields(LassoFit)[:-1]:
        value = getattr(result, field.name)
        whole = field.name.endswith(("_min", "_1se"))
        fields[field.name] = value[()] if whole else value[: int(result.n_lambda)]
    return LassoFit(**fields)


def _padded(X: Array, y: Array, layout: Array) -> tuple[Array, Array, Array]:
    """Add rows that no fold holds, so that many numbers of samples share a program."""
    (folds, largest), n = layout.shape, len(y)
    if n < 3 * folds:  # so few are scored by row, which padding would change
        return X, y, layout
    rows = padded_samples(n, least_step=8)
    wider = np.full((folds, max(largest, -(-rows // folds))), rows, layout.dtype)
    wider[:, :largest] = np.where(layout < n, layout, rows)
    return np.concatenate([X, X[: rows - n]]), np.concatenate([y, y[: rows - n]]), wider


def _on_all_cores(X: Array, y: Array, foldid: Array, wanted: Penalties) -> LassoResult:
    """A long path is many small steps, which XLA can't spread over cores. Folds can be."""
    data = _padded(X, y, layout_of(foldid))
    if X.shape[1] <= FEW:
        return at_once(wanted, *data)
    folds = deal(*data)
    shared, count = share(folds, wanted), len(folds.rows)

    def fit(fold: int) -> tuple[Any, Score]:
        path, score = fit_without(fold, folds, shared, wanted)
        return path if fold == count else None, jax.device_get(score)

    paths, scores = zip(*on_threads(fit, range(count + 1)), strict=True)
    return choose(folds, paths[-1], jax.tree.map(lambda *each: np.stack(each), *scores))
