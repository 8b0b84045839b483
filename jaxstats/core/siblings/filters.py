"""The methods, as the share of each principal component of the siblings that they use."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import divide, greatest, smallest
from jaxstats.core.siblings.inputs import SiblingSettings
from jaxstats.core.siblings.spectra import resolved

_LEAST_PENALTY = 1e-10  # as a share of the largest squared singular value
_CANDIDATES = 12
_OWN_EVIDENCE = 40  # this many of a series' points count fully, since they may be dependent
_DEPENDENT = 5  # or, if that is more, one in this many
POOLED_EVIDENCE = 150  # the weight of the other series' errors, in points
_MOST_REGRET = 0.4  # in log error: the most that one series holds against a candidate for others


class Filters(NamedTuple):
    """The candidates of one method."""

    penalties: jax.Array | None  # (candidates,)
    distinct: jax.Array | bool  # (candidates,) False for one that repeats the one before
    used: jax.Array  # (folds, candidates, rank) from 0 to 1
    unused: jax.Array  # 1 - used, without cancellation


def candidates(
    squares: jax.Array, settings: SiblingSettings, penalty: jax.Array | None, most: jax.Array
) -> Filters:
    """Return the filters to try on each fold's spectrum. "pca" takes `most` at most."""
    dtype = squares.dtype
    top = jnp.maximum(squares[:, 0].mean(), jnp.finfo(dtype).eps)
    # Far below any real variance, so that collinear siblings get the minimum-norm answer.
    slight = top * float(jnp.finfo(dtype).eps) ** 1.5
    if settings.method == "pca":
        if settings.components is None:
            steps = jnp.linspace(0, 1, _CANDIDATES, dtype=dtype)
            counts = jnp.pad(jnp.minimum(most, squares.shape[1]) ** steps, (1, 0)).round()
        else:
            counts = jnp.minimum(settings.components, most)[None]
        chosen = jnp.arange(squares.shape[1]) < counts[:, None]
        odds = (squares * resolved(squares) / slight)[:, None] * chosen
        return Filters(None, jnp.diff(counts, prepend=-1) > 0, odds / (1 + odds), 1 / (1 + odds))
    if settings.method == "ols":
        penalties = slight[None]
    elif penalty is not None:
        penalties = jnp.maximum(penalty, slight)[None]
    else:
        bottom = smallest(jnp.where(resolved(squares), squares, top), 1).mean()
        steps = jnp.linspace(0, 1, _CANDIDATES - 1, dtype=dtype)
        span = top * (0.3 * jnp.maximum(bottom / top, _LEAST_PENALTY)) ** steps
        penalties = jnp.concatenate([30 * top[None], span])
    ratio = squares[:, None] / penalties[:, None]
    # The default drops weak components faster than ridge does, and still ends in least squares.
    sharp = settings.adaptive
    odds = ratio * (ratio / (1 + ratio / 4)) if sharp else ratio
    return Filters(
        None if settings.method == "ols" else penalties, True, odds / (1 + odds), 1 / (1 + odds)
    )


def bounded(regret: jax.Array) -> jax.Array:
    """Limit a difference in log error, so that no one series decides for the others."""
    return _MOST_REGRET * jnp.tanh(regret / _MOST_REGRET)


def weigh(
    errors: jax.Array, points: jax.Array, pooled: float, distinct: jax.Array | bool
) -> jax.Array:
    """Weigh the candidates for each series by held-out error, shape (candidates, series).

    An average is steadier than the single best candidate, and smooth in the data. The errors
    of all series count as much as `pooled` points.
    """
    varies = errors.max(0) > 0
    least = jnp.maximum(jnp.finfo(errors.dtype).eps ** 2 * greatest(errors), ~varies)
    log_error = jnp.log(errors + least)
    cost = jnp.maximum(jnp.minimum(points, _OWN_EVIDENCE), points / _DEPENDENT) * log_error
    if pooled:
        # Unbounded, two near copies would pull all series towards least squares.
        regret = bounded(log_error - smallest(log_error))
        shares = divide(varies.astype(errors.dtype), varies.sum().astype(errors.dtype))
        cost += pooled * (regret @ shares)[:, None]
    return jax.nn.softmax(-cost / 2, 0, where=jnp.reshape(distinct, (-1, 1)))
