"""The everyday `cv_lasso` and `nearest_pd` against R, one data set at a time."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import jaxstats
from benchmarks.harness import Row, in_r, warm

_MEDIAN = "invisible({0}); answer(median(replicate(3, seconds({0}))))"


def run() -> Iterator[Row]:
    rng = np.random.default_rng(1)
    for n, p in ((600, 2), (200, 30), (5000, 200), (100, 2000), (500, 1000)):
        X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
        y = X[:, 0] + X[:, 1] + 3 * rng.normal(size=n)
        (glmnet,) = in_r(_MEDIAN.format("glmnet::cv.glmnet(X, y)"), X=X, y=y)
        yield Row(f"`cv_lasso`, {n} × {p}", warm(partial(jaxstats.cv_lasso, X, y)), {"R": glmnet})
    for p in (5, 400):
        A = np.corrcoef(rng.normal(size=(p, p // 2 + 1))).round(1)
        (near_pd,) = in_r(_MEDIAN.format("Matrix::nearPD(A, corr = TRUE)"), A=A)
        ours = warm(partial(jaxstats.nearest_pd, A, corr=True))
        yield Row(f"`nearest_pd`, {p} × {p}", ours, {"R": near_pd})
