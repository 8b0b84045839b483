"""The bundled SuSiE studies, stored, against a loop in R that draws rows, fits and keeps sets."""

import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jaxstats
from benchmarks.harness import Row, cold, in_r, warm
from jaxstats.study.catalog import bundled, read_toml

_FIVE = """
library(susieR)
root <- chol(covariance)
one <- function() {
  X <- matrix(rnorm(3000), 600) %*% root
  susie(X, X[, 2] + X[, 3] + 3 * rnorm(600), L = 2, standardize = FALSE, min_abs_corr = 0,
        estimate_prior_variance = FALSE, scaled_prior_variance = 1)$sets$cs
}
invisible(replicate(20, one()))
answer(seconds(replicate(5000, one())))
"""
_LASSO = """
library(glmnet)
root <- chol(matrix(c(1, 0.9, 0.9, 1), 2))
one <- function() {
  X <- matrix(rnorm(1200), 600) %*% root
  coef(cv.glmnet(X, X[, 1] + 3 * rnorm(600)))
}
invisible(replicate(5, one()))
answer(seconds(replicate(100, one())) / 100)
"""
_GRID = """
replicates = 1000
data = {{ kind = "regression", effects = [0, 1, 1, 0, 0], structure = "ar1" }}
grid = {{ n = {}, rho = {}, noise_sd = {} }}
methods.susie = {{ model = "susie", options = {{ L = 2 }} }}
"""


def _grid(*sizes: int) -> tuple[float, float]:
    """Run a grid of n, rho and noise from the command line, cold and stored."""
    n, rho, noise = (range(1, size + 1) for size in sizes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "grid.toml")
        path.write_text(_GRID.format([100 * k for k in n], [k / 11 for k in rho], list(noise)))
        return cold(
            sys.executable, "-m", "jaxstats", "study", "run", path, "--out", f"{folder}/out"
        )


def _each(study: str | Path, replicates: int) -> float:
    def stored() -> None:
        with tempfile.TemporaryDirectory() as out:
            jaxstats.run_study(study, replicates=replicates, out=out)

    return warm(stored, 3) / replicates


def run() -> Iterator[Row]:
    declared = read_toml(bundled()["susie-five-variable"])["data"]["correlation"]
    (susier,) = in_r(_FIVE, covariance=jaxstats.nearest_pd(declared))
    each = _each("susie-five-variable", 1_000_000)
    yield Row("five-variable study, a replicate", each, {"susieR": susier / 5000})

    command = sys.executable, "-m", "jaxstats", "study", "run", "susie-five-variable"
    with tempfile.TemporaryDirectory() as folder:
        for state, count in (("cold", 10**6), ("cached", 10**6), ("cached", 10**7)):
            out = Path(folder, f"{state}-{count}")
            seconds, peak = cold(*command, "--replicates", count, "--out", out, cache=folder)
            peer = {"susieR, 5,000 replicates": susier} if count == 10**6 else {}
            yield Row(
                f"{count:,} replicates from the CLI, {state}", seconds, peer, f"{peak:.0f} MB"
            )

    one, _ = _grid(1, 1, 1)
    for sizes in ((4, 3, 2), (10, 10, 10)):
        seconds, peak = _grid(*sizes)
        work = f"{math.prod(sizes):,} conditions of 1,000 replicates from the CLI, cold"
        yield Row(work, seconds, note=f"{seconds / one:.2f} times one condition, {peak:.0f} MB")

    (glmnet,) = in_r(_LASSO)
    each = _each("susie-two-variable", 100_000)
    yield Row("two-variable study, a replicate", each, {"cv.glmnet": glmnet}, "ours fits SuSiE too")
