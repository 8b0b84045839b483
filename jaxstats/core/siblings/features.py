"""What the siblings are turned into before the regression."""

import jax
import jax.numpy as jnp

from jaxstats.core import decompositions
from jaxstats.core.numerics import divide
from jaxstats.core.siblings import spectra
from jaxstats.core.siblings.inputs import SiblingSettings

_SMOOTHER = {-2: 1 / 16, -1: 4 / 16, 0: 6 / 16, 1: 4 / 16, 2: 1 / 16}
_SLOW = 0.3  # the lag-1 autocorrelation above which neighbouring rows tell of each other
_LANDMARKS = 256


def is_slow(persistence: jax.Array) -> jax.Array:
    """Say whether smoothed siblings are of any use."""
    return persistence[0] > _SLOW


def in_time(
    Z: jax.Array, points: jax.Array, settings: SiblingSettings, persistence: jax.Array
) -> jax.Array:
    """Return each series with its shifted or smoothed versions, shape (time, versions, series).

    A running mean lets slow noise get slopes of its own, so that following it
    does not add the siblings' point-to-point scatter to the target.
    """
    rows = jnp.arange(len(Z))
    new = rows >= points
    first, last = jnp.where(new, points, 0), jnp.where(new, len(Z), points) - 1

    def shifted(by: int) -> jax.Array:
        return Z[jnp.clip(rows + by, first, last)]

    versions = [Z, *(shifted(by) for by in range(-settings.lags, settings.lags + 1) if by)]
    if settings.smooth:
        smoothed = sum(weight * shifted(by) for by, weight in _SMOOTHER.items())
        versions.append(is_slow(persistence) * smoothed)
    return jnp.stack(versions, axis=1)


def overlap_of_versions(settings: SiblingSettings, persistence: jax.Array) -> jax.Array:
    """Return the covariance that white noise of unit variance has between its versions."""
    rows = 2 * max(settings.lags, *_SMOOTHER) + 1
    impulse = jnp.eye(rows, 1, -(rows // 2), persistence.dtype)
    responses = in_time(impulse, jnp.asarray(rows), settings, persistence)[..., 0]
    return responses.T @ responses


def with_gaussian_kernel(X: jax.Array, training: jax.Array) -> jax.Array:
    """Append Nyström features of a Gaussian kernel as wide as the rows' spread."""
    count = min(_LANDMARKS, len(X))
    (used,) = jnp.nonzero(training, size=len(X), fill_value=training.argmax())
    points = (training > 0).sum()
    chosen = jnp.where(points > count, jnp.arange(count) * points // count, jnp.arange(count))
    landmarks = X[used[chosen]]
    spread = divide(training @ (X**2).sum(1), training.sum())

    def similarity(rows: jax.Array) -> jax.Array:
        squares = (rows**2).sum(1)[:, None] + (landmarks**2).sum(1) - 2 * rows @ landmarks.T
        return jnp.exp(-divide(squares, 2 * spread))

    squares, vectors = spectra.of_gram(similarity(landmarks))
    real = squares > jnp.finfo(X.dtype).eps ** 0.5 * squares[0]
    scale = real * jnp.sqrt(spread / jnp.where(real, squares, 1))
    features = similarity(X) @ vectors.T * scale
    # Centred, or the folds' differing slopes would shift each stretch by a constant of its own.
    return jnp.hstack([X, features - divide(training @ features, points)])


def square_root(gram: jax.Array, total: jax.Array) -> jax.Array:
    """Return as many columns as rows, with these inner products between the rows.

    They stand in for any number of siblings. `total` bounds the trace before any subtraction.
    """
    rounding = jnp.maximum(4 * jnp.finfo(gram.dtype).eps * total, jnp.finfo(gram.dtype).tiny)
    return decompositions.cholesky(gram + rounding * jnp.eye(len(gram), dtype=gram.dtype))
