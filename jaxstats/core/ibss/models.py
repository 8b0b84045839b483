"""SuSiE's entry points, one for each kind of input."""

from typing import Any

import chex
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.ibss.fit import SusieResult, fit_problem
from jaxstats.core.ibss.options import SusieOptions, parse_options
from jaxstats.core.ibss.problem import from_rows, from_statistics
from jaxstats.core.numerics import floats, kernel


def susie(X: ArrayLike, y: ArrayLike, *, intercept: bool = True, **options: Any) -> SusieResult:
    """Fit SuSiE to individual data.

    Args:
        X: Shape (n, p).
        y: Shape (n,).
        intercept: Centre X and y. Static.
        **options: The fields of `SusieOptions`.
    """
    return _susie(X, y, intercept, parse_options(options))


def susie_ss(
    XtX: ArrayLike,
    Xty: ArrayLike,
    yty: ArrayLike,
    n: ArrayLike,
    *,
    X_colmeans: ArrayLike = jnp.nan,
    y_mean: ArrayLike = jnp.nan,
    **options: Any,
) -> SusieResult:
    """Fit SuSiE to the sufficient statistics of centred X and y.

    Args:
        XtX: Shape (p, p), symmetric.
        Xty: Shape (p,).
        yty: The sum of squares of y.
        n: The number of samples.
        X_colmeans: Column means before centring. Only the intercept needs them.
        y_mean: The mean of y before centring, likewise.
        **options: The fields of `SusieOptions`.
    """
    return _susie_ss(XtX, Xty, yty, n, X_colmeans, y_mean, parse_options(options))


@kernel("intercept")
def _susie(X: ArrayLike, y: ArrayLike, intercept: bool, options: SusieOptions) -> SusieResult:
    X, y = floats(X, y)
    chex.assert_rank([X, y], [2, 1])
    chex.assert_equal_shape_prefix([X, y], 1)
    return fit_problem(from_rows(X, y, intercept, options.standardize), options)


@kernel()
def _susie_ss(
    XtX: ArrayLike,
    Xty: ArrayLike,
    yty: ArrayLike,
    n: ArrayLike,
    x_mean: ArrayLike,
    y_mean: ArrayLike,
    options: SusieOptions,
) -> SusieResult:
    XtX, Xty = floats(XtX, Xty)
    chex.assert_shape(XtX, Xty.shape * 2)
    yty, n, x_mean, y_mean = (jnp.asarray(value, Xty.dtype) for value in (yty, n, x_mean, y_mean))
    x_mean = jnp.broadcast_to(x_mean, Xty.shape)
    problem = from_statistics(XtX, Xty, yty, n, x_mean, y_mean, options.standardize)
    return fit_problem(problem, options)
