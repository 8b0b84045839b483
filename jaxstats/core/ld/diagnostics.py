"""susieR's whole-locus diagnostics, which model z as N(0, (1 − s)R + sI) and cost O(p³)."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from jaxstats.core import control, linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.docstrings import explained_by
from jaxstats.core.ibss.association import explained_share
from jaxstats.core.numerics import divide, floats, require_shape, result_record

SMethod = Literal["null-mle", "null-partialmle", "null-pseudomle"]
_SPACING = 1.05  # between the deviations of the mixture's components
_COMPONENTS = 200  # enough for standardised differences up to about 6,000
_NEWTON_STEPS = 50


@result_record
class Kriging:
    """Each z beside what the others predict of it. A variable left out has NaN."""

    z: jax.Array  # (p,) adjusted for the variance it explains, if n is given
    condmean: jax.Array  # (p,)
    condvar: jax.Array  # (p,)
    z_std_diff: jax.Array  # (p,) (z − condmean) / √condvar
    logLR: jax.Array  # (p,) log likelihood ratio for −z; suspect a flip if it and |z| exceed 2
    s: jax.Array  # ()


class _Null(NamedTuple):
    z: jax.Array
    present: jax.Array
    values: jax.Array
    vectors: jax.Array
    rotated: jax.Array

    def conditional(self, s: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the mean and variance of each z, given the others."""
        weights = divide(1, (1 - s) * self.values + s)
        variance = 1 / (self.vectors**2 @ weights)
        return self.z - variance * (self.vectors @ (weights * self.rotated)), variance


@kernel("method")
def estimate_s_rss(
    z: ArrayLike, R: ArrayLike, n: ArrayLike | None = None, *, method: SMethod = "null-mle"
) -> jax.Array:
    """Estimate the share s of noise in z that R does not explain. 0 is perfect agreement.

    Args:
        z: Shape (p,). A variable whose z is NaN is left out.
        R: The correlations between the variables, shape (p, p).
        n: The number of samples.
        method: "null-mle", "null-partialmle" or "null-pseudomle". Static.
    """
    if method not in get_args(SMethod):
        raise ValueError(f"method must be one of {get_args(SMethod)}, got {method!r}.")
    return _estimate_s(_decompose(z, R, n), method)


@explained_by(estimate_s_rss)
@kernel()
def kriging_rss(
    z: ArrayLike, R: ArrayLike, n: ArrayLike | None = None, *, s: ArrayLike | None = None
) -> Kriging:
    """Predict each z from the others, to find those that disagree with R.

    Args:
        s: The share of noise that R does not explain. Default: its "null-mle" estimate.
    """
    null = _decompose(z, R, n)
    s = _estimate_s(null, "null-mle") if s is None else jnp.asarray(s, null.z.dtype)
    mean, variance = null.conditional(s)
    difference, flipped = ((null.z + sign * mean) / jnp.sqrt(variance) for sign in (-1, 1))
    log_density = _fit_scale_mixture(difference, null.present)
    columns = null.z, mean, variance, difference, log_density(flipped) - log_density(difference)
    return Kriging(*(jnp.where(null.present, column, jnp.nan) for column in columns), s=s)  # type: ignore[misc]


def _decompose(z: ArrayLike, R: ArrayLike, n: ArrayLike | None) -> _Null:
    z, R = floats(z, R)
    require_shape("R", R, z.shape * 2)
    present = ~jnp.isnan(z)
    z = jnp.where(present, z, 0)
    z *= jnp.sqrt(explained_share(z, None if n is None else jnp.asarray(n, z.dtype)))
    # A variable left out becomes independent of the rest, so its variance is 1 for any s.
    values, vectors = linalg.eigh(
        jnp.where(present & present[:, None], R, jnp.eye(len(z), dtype=z.dtype))
    )
    floor = jnp.maximum(1e-8, 10 * jnp.finfo(z.dtype).eps * values[-1])
    return _Null(z, present, jnp.where(values < floor, 0, values), vectors, z @ vectors)


def _estimate_s(null: _Null, method: str) -> jax.Array:
    if method == "null-partialmle":
        singular = (null.values == 0).astype(null.z.dtype)
        return divide(singular @ null.rotated**2, singular.sum())

    def deviance(s: jax.Array) -> jax.Array:
        residual, variance = null.rotated, (1 - s) * null.values + s
        if method == "null-pseudomle":
            mean, variance = null.conditional(s)
            residual = null.z - mean
        return (jnp.log(variance) + residual**2 / variance).sum()

    # A grid over log s, narrowed again and again around its best point.
    def narrow(_: int, ends: jax.Array) -> jax.Array:
        grid = jnp.linspace(ends[0], ends[1], 17)
        best = jnp.argmin(jax.vmap(deviance)(jnp.exp(grid)))
        return grid[jnp.clip(best + jnp.array([-1, 1]), 0, 16)]

    return jnp.exp(control.fori_loop(0, 8, narrow, jnp.array([-20, 0], null.z.dtype)).mean())


def _fit_scale_mixture(t: jax.Array, present: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """Fit a mixture of centred normals by maximum likelihood, and return its log density."""
    steps = jnp.arange(_COMPONENTS, dtype=t.dtype)
    widest = 2 * jnp.maximum(1, jnp.abs(t).max())
    deviations = widest * _SPACING**-steps
    used = steps <= jnp.ceil(jnp.log(widest / 0.8) / math.log(_SPACING))

    def log_components(x: jax.Array) -> jax.Array:
        return jnp.where(
            used, -((x[:, None] / deviations) ** 2) / 2 - jnp.log(deviations), -jnp.inf
        )

    weights = _mixture_weights(
        jax.nn.softmax(log_components(t), axis=1), present / present.sum().astype(t.dtype)
    )
    return lambda x: logsumexp(log_components(x), axis=1, b=weights + 1e-15)


def _mixture_weights(likelihood: jax.Array, share: jax.Array) -> jax.Array:
    """Maximise share · log(likelihood · w) − Σw over w ≥ 0, by primal-dual interior points.

    EM would need 100,000 steps to empty the unused components, which set the far tails.
    """

    def newton(_: int, point: jax.Array) -> jax.Array:
        weights, slack = point
        scaled = likelihood / (likelihood @ weights)[:, None]
        barrier = 0.2 * (weights * slack).mean() / weights
        hessian = (scaled.T * share) @ scaled + jnp.diag(slack / weights)
        move = cho_solve((linalg.cholesky(hessian), True), share @ scaled - 1 + barrier)
        step = jnp.stack([move, barrier - slack - slack / weights * move])
        following = point + step / jnp.maximum(1, (-step / point).max() / 0.99)
        return jnp.where(jnp.isfinite(following).all(), following, point)

    ones = jnp.ones_like(likelihood[0])
    point: jax.Array = control.fori_loop(
        0, _NEWTON_STEPS, newton, jnp.stack([ones / len(ones), ones])
    )
    return point[0]
