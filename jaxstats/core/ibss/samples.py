"""Individual data as statistics. What depends on X alone is prepared once for all outcomes."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core import linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.decompositions import singular
from jaxstats.core.ibss.operators import Design, Gram, Spectral
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.implicit import differentiate_as
from jaxstats.core.numerics import center, divide, record, root, root_or_zero, static
from jaxstats.core.products import dot_rows


@record
class Samples:
    """What the `Statistics` need of X, apart from the variables themselves."""

    basis: jax.Array  # (k, n) orthonormal rows for the intercept and covariates
    to_nuisance: jax.Array  # (k, k) turns coordinates in that basis into their coefficients
    x_nuisance: jax.Array  # (k, p)
    counted: jax.Array  # (n,) 0 for the rows that are padding
    x_scale: jax.Array
    skewness: Any  # (p,) or None, if no likelihood needs it
    d: jax.Array
    varies: jax.Array
    n: jax.Array
    gram: jax.Array | None
    spectrum: Spectral | None
    intercept: bool = static()


def gram_pays(n: int, p: int, outcomes: int = 1) -> bool:
    """Whether forming X'X costs less than the products it saves, and little memory."""
    return p <= min(256 * outcomes, max(2048, n // 4))


@kernel("intercept", "standardize", "form_gram", "decompose", "skewed")
def prepare_samples(
    variables: jax.Array,
    offset: jax.Array,
    counted: Any,
    covariates: Any,
    intercept: bool,
    standardize: bool,
    form_gram: bool,
    decompose: bool,
    skewed: bool,
) -> Samples:
    """Measure the columns of X = variables' + offset.

    Centring is implicit, so each variable should lie near 0 compared with its spread.
    Rows that are not `counted` come last, and are 0 in the variables and covariates.
    """
    rows, dtype = counted.sum(), offset.dtype
    basis, to_nuisance = _nuisance(covariates, intercept, counted)
    raw, sums = dot_rows(variables, counted, 2), dot_rows(variables, counted)
    cubes = dot_rows(variables, counted, 3) if skewed else None
    coordinates = dot_rows(variables, basis)
    rounding = 1000 * jnp.finfo(dtype).eps * raw
    squares = raw - (coordinates**2).sum(1)
    spread = squares
    if not intercept:  # the standard deviation is about the mean even so
        spread -= (sums - coordinates @ basis.sum(1)) ** 2 / rows
    n = rows - (basis[1:] != 0).any(1).sum().astype(dtype)
    varies = squares > rounding
    x_scale = root(spread / (n - 1), (spread > rounding) & standardize)
    design = Design(variables, basis, varies / x_scale, counted)
    working = design.matrix() if form_gram and intercept else None
    return Samples(
        basis=basis,
        to_nuisance=to_nuisance,
        x_nuisance=(to_nuisance @ coordinates.T).at[0].add(offset),
        counted=counted,
        x_scale=x_scale,
        skewness=_skewness(sums / rows, raw / rows, cubes / rows, varies) if skewed else None,
        d=n - 1 if intercept and standardize else varies * squares / x_scale**2,
        varies=varies,
        n=n,
        gram=None if working is None else working @ working.T,
        spectrum=design.spectrum() if decompose else None,
        intercept=intercept,
    )


def from_samples(
    variables: jax.Array, samples: Samples, y: jax.Array, present: jax.Array
) -> tuple[Statistics, Design, jax.Array]:
    """Return the statistics of one outcome, the design, and what the covariates leave of y."""
    design = Design(variables, samples.basis, samples.varies / samples.x_scale, samples.counted)
    offset = y[0] * samples.intercept
    shifted = samples.counted * (y - offset)
    residual = design.residual(shifted)
    gram: Any = design
    if samples.gram is not None:
        inverse_norm = samples.varies / root(jnp.diag(samples.gram), samples.varies)
        gram = Gram(samples.gram, jnp.ones_like(inverse_norm), inverse_norm)
    data = Statistics(
        gram=gram,
        xty=design.cross(residual),
        d=samples.d,
        varies=samples.varies,
        present=present,
        yty=residual @ residual,
        n=samples.n,
        y_variance=(center(residual, samples.counted)[0] ** 2).sum() / (samples.n - 1),
        x_scale=samples.x_scale,
        x_nuisance=samples.x_nuisance,
        y_nuisance=(samples.to_nuisance @ (samples.basis @ shifted)).at[0].add(offset),
        spectrum=samples.spectrum,
        least_noise=1e-4,
    )
    return data, design, residual


def _skewness(mean: jax.Array, square: jax.Array, cube: jax.Array, varies: jax.Array) -> jax.Array:
    """Return that of each variable, from its first three moments."""
    variance = square - mean**2
    varies &= variance > 1000 * jnp.finfo(mean.dtype).eps * square
    return jnp.where(varies, cube - 3 * mean * variance - mean**3, 0) / root(variance, varies) ** 3


def _nuisance(
    covariates: jax.Array | None, intercept: bool, counted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return a basis, with zero rows for what is redundant, and its map to coefficients."""
    dtype = counted.dtype
    level = jnp.full((1, 1), intercept / counted.sum() ** 0.5, dtype)
    if covariates is None:
        return level * counted, level
    centered, mean = center(covariates, counted) if intercept else (covariates, 0 * covariates[0])
    squares = (centered**2).sum(0)
    norm = root(squares, squares > 0)
    scaled = centered / norm
    left, values, right = differentiate_as(_svd, linalg.svd(jax.lax.stop_gradient(scaled)), scaled)
    kept = values > jnp.finfo(dtype).eps ** 0.5
    slopes = right.T * divide(1, values * kept) / norm[:, None]
    to_nuisance = jnp.block(
        [[level, -(mean @ slopes)[None]], [jnp.zeros((len(mean), 1), dtype), slopes]]
    )
    return jnp.vstack([level * counted, (left * kept).T * counted]), to_nuisance


def _svd(matrix: jax.Array, _: None) -> Any:
    """Less exact than LAPACK's where columns nearly repeat, but differentiable."""
    squares, right = singular(matrix)
    values = root_or_zero(squares)
    return matrix @ right.T * divide(1, values), values, right
