"""The working form of a regression: centred, scaled, and the same for every kind of input."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.operators import Design, Gram, Operator
from jaxstats.core.numerics import center, divide, record

# Up to this many variables, forming X'X costs less than the products it saves.
_GRAM_LIMIT = 256
_LEAST_NOISE = 1e-4


@record
class Problem:
    """Sufficient statistics of the working X and y."""

    gram: Operator
    xty: jax.Array  # (p,)
    d: jax.Array  # diag(X'X): shape () when all varying columns share it, else (p,)
    varies: jax.Array  # (p,) False for columns of zeros, which carry no evidence
    yty: jax.Array
    n: jax.Array
    y_variance: jax.Array
    least_noise: float  # default lower bound of σ², as a share of y_variance
    y_mean: jax.Array  # NaN when unknown
    x_mean: jax.Array  # (p,)
    x_scale: jax.Array  # (p,) what each column was divided by


def from_statistics(
    XtX: jax.Array,
    Xty: jax.Array,
    yty: jax.Array,
    n: jax.Array,
    x_mean: jax.Array,
    y_mean: jax.Array,
    standardize: bool,
) -> Problem:
    """Build a problem from centred cross-products."""
    diagonal = jnp.diag(XtX)
    varies = diagonal != 0
    inverse_norm = divide(1, jnp.sqrt(diagonal))
    x_scale = jnp.where(varies & standardize, jnp.sqrt(diagonal / (n - 1)), 1)
    return Problem(
        gram=Gram(XtX, varies / x_scale, inverse_norm),
        xty=Xty * varies / x_scale,
        d=n - 1 if standardize else diagonal,
        varies=varies,
        yty=yty,
        n=n,
        y_variance=yty / (n - 1),
        least_noise=1e-8,
        y_mean=y_mean,
        x_mean=x_mean,
        x_scale=x_scale,
    )


def from_rows(X: jax.Array, y: jax.Array, intercept: bool, standardize: bool) -> Problem:
    """Build a problem from individual data."""
    rows, p = X.shape
    n = jnp.array(rows, X.dtype)
    (X_centered, x_mean), (y_centered, y_mean) = center(X), center(y)
    if intercept and p <= min(rows, _GRAM_LIMIT):
        products = X_centered.T @ X_centered, y_centered @ X_centered, y_centered @ y_centered
        problem = from_statistics(*products, n, x_mean, y_mean, standardize)
        return dataclasses.replace(problem, least_noise=_LEAST_NOISE)
    squares = (X_centered**2).sum(0)
    x_scale = jnp.where((squares != 0) & standardize, jnp.sqrt(squares / (n - 1)), 1)
    if intercept:
        X, y = X_centered, y_centered
    else:
        squares += n * x_mean**2
    variables = (X / x_scale).T
    return Problem(
        gram=Design(variables),
        xty=variables @ y,
        d=n - 1 if intercept and standardize else squares / x_scale**2,
        varies=squares != 0,
        yty=y @ y,
        n=n,
        y_variance=y_centered @ y_centered / (n - 1),
        least_noise=_LEAST_NOISE,
        y_mean=y_mean * intercept,
        x_mean=x_mean * intercept,
        x_scale=x_scale,
    )
