"""Noise that is not normal, which makes the score of a rare variant far from normal too.

By the saddlepoint method, a score z is as surprising as a normal one of size √(2I), where I is
the Legendre transform of its cumulant generating function. That function comes from the
outcome's own distribution, and from a two-valued variable that is as skewed as the real one. So
one small table for each outcome serves all the variables and all the effects.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from jaxstats.core import control
from jaxstats.core.ibss.evidence import ScaledEvidence
from jaxstats.core.ibss.likelihoods.adjusted import Adjusted
from jaxstats.core.ibss.likelihoods.reporting import Reporting
from jaxstats.core.numerics import divide, greatest, record, root_or_zero, smallest

_PLAINLY = 4  # standard errors by which skewness or kurtosis must exceed a normal's
_SLIGHT = 0.8  # the share of a z² of 25 that every variable must keep for nothing to be done
_TILTS = np.geomspace(1e-6, 1, 128)  # as shares of the largest
_SHARES, _SCORES, _MOST_SCORE = 24, 48, 6.0  # the table's shape, and its greatest asinh z


@record
class Saddlepoint(Adjusted):
    """A `Likelihood` that takes from each z² what the tails of the noise account for."""

    table: jax.Array  # the share of z² that is kept, by the share of carriers and by z
    row: jax.Array  # (p,) each variable's place in it
    sign: jax.Array  # (p,) −1 where the rare value is the lower

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> ScaledEvidence:
        plain = self.base.evidence(others, others_fitted)
        z = self.sign * divide(plain.score, root_or_zero(plain.precision))
        kept = jnp.sqrt(jnp.where(self.active, _look_up(self.table, self.row, z), 1))
        return ScaledEvidence(plain.score * kept, plain.precision, 1 / kept)


def with_saddlepoint(
    base: Reporting, residual: jax.Array, counted: jax.Array, skewness: jax.Array
) -> Saddlepoint:
    """Correct a likelihood, if the outcome's `residual` and the variables' `skewness` need it."""
    n, suspect = counted.sum(), has_heavy_tails(residual, counted)
    table = control.shortcut(
        ~suspect,
        lambda: jnp.ones((_SHARES, _SCORES), n.dtype),
        lambda: _tabulate(residual / jnp.sqrt(residual @ residual / n), counted),
    )
    share, sign = _carriers(skewness)
    row = jnp.log(2 * share) / jnp.log(2 / n) * (_SHARES - 1)
    rarest = _look_up(table, jnp.full(2, row.max()), jnp.array([-5, 5], n.dtype))
    return Saddlepoint(base, rarest.min() < _SLIGHT, table, row, sign)


def has_heavy_tails(residual: Any, counted: Any) -> Any:
    """Test a centred outcome, in NumPy or JAX. Padding is 0 in both arguments."""
    n = counted.sum()
    scaled = residual / abs(residual).max()
    squares = scaled * scaled
    variance = squares.sum() / n
    skewness = (squares * scaled).sum() / n / variance**1.5
    kurtosis = (squares * squares).sum() / n / variance**2 - 3
    return (abs(skewness) > _PLAINLY * (6 / n) ** 0.5) | (kurtosis > _PLAINLY * (24 / n) ** 0.5)


def _carriers(skewness: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the share of the rarer value in a two-valued variable this skewed, and its side."""
    spread = jnp.sqrt(skewness**2 + 4)
    return 2 / (spread * (spread + jnp.abs(skewness))), jnp.copysign(1, skewness)


def _look_up(table: jax.Array, row: jax.Array, z: jax.Array) -> jax.Array:
    column = (jnp.arcsinh(z) / _MOST_SCORE + 1) * (_SCORES - 1) / 2
    return jnp.asarray(map_coordinates(table, [row, column], order=1, mode="nearest"))


def _tabulate(noise: jax.Array, counted: jax.Array) -> jax.Array:
    n, dtype = counted.sum(), noise.dtype
    # Tilted further, the largest value would take all the weight. Stopping here gives the noise
    # an exponential tail beyond it.
    ends = (jnp.log(n) + 2) / jnp.stack([smallest(noise), greatest(noise)])
    tilts = jnp.sort((ends[:, None] * jnp.asarray(_TILTS, dtype)).ravel())
    excess = jax.lax.map(lambda u: (jnp.expm1(u * noise) - u * noise).sum(), tilts, batch_size=16)
    over_normal = 2 * jnp.log1p(excess / n) / tilts**2
    z = jnp.sinh(jnp.linspace(-_MOST_SCORE, _MOST_SCORE, _SCORES, dtype=dtype))

    def at(share: jax.Array) -> jax.Array:
        rest = -tilts * share / (1 - share)  # the tilt of those who are not carriers
        theirs = jnp.interp(rest, tilts, over_normal) * rest**2
        cumulants = n / 2 * (share * over_normal * tilts**2 + (1 - share) * theirs)
        lines = z[:, None] * tilts * jnp.sqrt(n * share / (1 - share)) - cumulants
        rate = greatest(jnp.where((rest >= ends[0]) & (rest <= ends[1]), lines, 0), 1)
        return jnp.clip(2 * rate / z**2, 1e-4, 1)

    return jax.vmap(at)((2 / n) ** jnp.linspace(0, 1, _SHARES, dtype=dtype) / 2)
