"""The statistics of a regression: centred, scaled, and the same for every kind of input."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.matrices import as_symmetric
from jaxstats.core.ibss.operators import Gram, Spectral
from jaxstats.core.numerics import record, root, static


@record
class Statistics:
    """Of the working X and y."""

    gram: Any  # X'X: an `Operator`, and the `Variables`
    xty: jax.Array  # (p,)
    d: jax.Array  # diag(X'X): shape () when all varying columns share it, else (p,)
    varies: jax.Array  # (p,) False for columns of zeros, which carry no evidence
    present: jax.Array  # (p,) False for variables that are left out, such as padding
    yty: jax.Array
    n: jax.Array  # less the number of covariates
    y_variance: jax.Array
    x_scale: jax.Array  # (p,) what each column was divided by
    x_nuisance: jax.Array | None = None  # (1 + covariates, p) each column's intercept and slopes
    y_nuisance: jax.Array | None = None  # (1 + covariates,) those of y
    spectrum: Spectral | None = None  # of X'X, if it is known already
    least_noise: float = static(1e-8)  # default lower bound of σ², as a share of y_variance
    n_known: bool = static(True)

    def with_spectrum(self, correlations: Spectral | None) -> "Statistics":
        """Take the spectrum of the standardised X'X from that of the correlations."""
        if correlations is None:
            return self
        spectrum = Spectral(correlations.values * (self.n - 1), correlations.vectors)
        return dataclasses.replace(self, spectrum=spectrum)


def from_statistics(
    matrix: Any,
    xty: jax.Array,
    yty: jax.Array,
    n: jax.Array,
    standardize: bool,
    present: jax.Array,
    squares: jax.Array | None = None,
) -> Statistics:
    """Work from centred cross-products.

    X'X is `matrix`, rescaled to have the diagonal `squares` if that is given.
    """
    diagonal = as_symmetric(matrix).diagonal()
    squares = diagonal if squares is None else squares
    varies = present & (diagonal != 0)
    inverse_norm = varies / root(diagonal, varies)
    x_scale = root(squares / (n - 1), varies & standardize)
    return Statistics(
        gram=Gram(matrix, inverse_norm * root(squares, varies) / x_scale, inverse_norm),
        xty=jnp.where(varies, xty, 0) / x_scale,
        d=n - 1 if standardize else jnp.where(varies, squares, 0),
        varies=varies,
        present=present,
        yty=yty,
        n=n,
        y_variance=yty / (n - 1),
        x_scale=x_scale,
    )
