"""Half-sibling regression: remove from each series what the others predict of it.

For centred series Z and Θ = (Z'Z + λI)⁻¹, the residual of series j on all the others
is (ZΘ)_j / Θ_jj. One SVD therefore serves every series and every penalty.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxstats.core import linalg
from jaxstats.core.numerics import center, divide, floats, kernel, record
from jaxstats.core.status import Status, first_status

METHODS = ("crossfit", "ols")
_PENALTIES = np.geomspace(1e-6, 10, 22)  # as shares of the largest squared singular value
_POOLING = 100  # how many points' weight the other series' errors get in choosing a penalty


@record
class HalfSiblingResult:
    """A series split in two. `signal` keeps its mean, and `signal + noise` is the input."""

    signal: jax.Array  # the input's shape
    noise: jax.Array
    coef: jax.Array | None  # "ols" only: (siblings,) or (siblings, series)
    intercept: jax.Array | None  # "ols" only
    status: jax.Array  # () a Status


class _Spectrum(NamedTuple):
    squares: jax.Array  # (rank,) squared singular values, decreasing
    vectors: jax.Array  # (rank, series)


@kernel("method", "folds")
def half_sibling(
    Y: ArrayLike, siblings: ArrayLike | None = None, *, method: str = "crossfit", folds: int = 5
) -> HalfSiblingResult:
    """Remove the noise that series share.

    Args:
        Y: Shape (time, series), or (time,) with `siblings`.
        siblings: Shape (time, siblings). Default: for each series, all the others in `Y`.
        method: "crossfit" predicts each stretch of time from a penalised fit to the
            rest, which keeps the signal. "ols" is in-sample least squares. Static.
        folds: The number of stretches. Static.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, got {method!r}.")
    if siblings is None:
        (Y,) = floats(Y)
        chex.assert_rank(Y, 2)
        return _all_on_others(Y, method, folds)
    Y, X = floats(Y, siblings)
    chex.assert_rank([Y, X], [{1, 2}, 2])

    def one_target(y: jax.Array) -> HalfSiblingResult:
        every = _all_on_others(jnp.column_stack([y, X]), method, folds)
        coef = None if every.coef is None else every.coef[1:, 0]
        intercept = None if every.intercept is None else every.intercept[0]
        return HalfSiblingResult(
            every.signal[:, 0], every.noise[:, 0], coef, intercept, every.status
        )

    if Y.ndim == 1:
        return one_target(Y)
    each = jax.tree.map(jnp.transpose, jax.lax.map(one_target, Y.T))
    return HalfSiblingResult(each.signal, each.noise, each.coef, each.intercept, each.status.max())


def _all_on_others(Y: jax.Array, method: str, folds: int) -> HalfSiblingResult:
    points, series = Y.shape
    centered, mean = center(Y)
    scale = jnp.linalg.norm(centered, axis=0)
    coef = intercept = None
    if method == "ols":
        coef = divide(_least_squares(divide(centered, scale)), scale[:, None]) * scale
        noise, intercept = centered @ coef, mean - mean @ coef
    else:
        # A first pass measures each series' own variation, the natural unit for the second.
        def refit(scale: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            residual = _cross_fit(divide(centered, scale), min(folds, points)) * scale
            own = jnp.linalg.norm(residual, axis=0)
            return jnp.maximum(own, 1e-3 * scale), residual

        _, residuals = jax.lax.scan(refit, scale, length=2)
        noise = centered - residuals[-1]
    status = first_status(
        (method == "ols" and series >= points, Status.INTERPOLATES),
        (~jnp.isfinite(noise + scale).all(), Status.NONFINITE),
    )
    noise = jnp.where(status == Status.OK, noise, jnp.nan)
    return HalfSiblingResult(Y - noise, noise, coef, intercept, status)


def _spectrum(Z: jax.Array) -> _Spectrum:
    _, values, vectors = linalg.svd(Z)
    return _Spectrum(jnp.maximum(values**2, 1e-30), vectors)


def _least_squares(Z: jax.Array) -> jax.Array:
    """Return the matrix whose column j holds series j's slopes on the others."""
    squares, vectors = _spectrum(Z)
    # A penalty far below any real variance gives collinear siblings the minimum-norm answer.
    penalty = squares[0] * jnp.finfo(Z.dtype).eps ** 1.5
    precision = (vectors.T * (penalty / (squares + penalty))) @ vectors
    return jnp.fill_diagonal(divide(-precision, jnp.diag(precision)), 0, inplace=False)


def _cross_fit(Z: jax.Array, folds: int) -> jax.Array:
    """Return centred held-out residuals, at each series' best penalty."""
    points, series = Z.shape
    fold_of = np.arange(points) * folds // points
    training = jnp.asarray(fold_of != np.arange(folds)[:, None], Z.dtype)[..., None]
    means = (training * Z).sum(1, keepdims=True) / training.sum(1, keepdims=True)
    squares, vectors = jax.vmap(_spectrum)(training * (Z - means))
    sizes = np.bincount(fold_of)
    present = np.arange(sizes.max()) < sizes[:, None]
    held_out = Z[
        np.minimum((np.cumsum(sizes) - sizes)[:, None] + np.arange(sizes.max()), points - 1)
    ]
    held_out *= present[..., None]
    scores = jnp.einsum("ftn,frn->ftr", held_out, vectors)
    outside = held_out - scores @ vectors if series > points else 0
    outside_share = jnp.maximum(1 - (vectors**2).sum(1, keepdims=True), 0) if series > points else 0

    # λΘ along each singular vector, for ridge and for a floor under the spectrum.
    penalties = jnp.asarray(_PENALTIES, Z.dtype)[:, None, None] * squares[:, :1].mean()
    filters = jnp.concatenate(
        [penalties / (squares + penalties), penalties / jnp.maximum(squares, penalties)]
    )[:, :, None]

    def residual(filter_: jax.Array) -> jax.Array:
        raw = ((scores * filter_) @ vectors + outside) / (filter_ @ vectors**2 + outside_share)
        flat = raw.reshape(-1, series)[present.ravel()]
        return flat - flat.mean(0)

    residuals = jax.vmap(residual)(filters)
    log_error = jnp.log(jnp.maximum((residuals**2).sum(1), 1e-30))
    varies = (Z != 0).any(0)
    pooled = divide((log_error * varies).sum(1, keepdims=True), varies.sum().astype(Z.dtype))
    best = jnp.argmin(points * log_error + _POOLING * pooled, axis=0)
    return jnp.take_along_axis(residuals, best[None, None], axis=0)[0]
