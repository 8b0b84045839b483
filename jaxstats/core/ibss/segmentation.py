"""A start for change points, by binary segmentation.

Steps are so correlated that IBSS from zero sizes its first effects wrongly, and then spends all
the others, and thousands of sweeps, on correcting them. Least squares sizes them at once.
"""

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.options import WarmStart
from jaxstats.core.numerics import center, divide

_QUARTILE = 0.6745  # of the standard normal
_MARGIN = 10  # by which a clear change's χ² exceeds about the greatest that noise gives


def clear_changes(y: jax.Array, counted: jax.Array, allowed: jax.Array, L: int) -> WarmStart:
    """Return up to L changes with their rises, and σ². Weaker ones are left for the fit to find."""
    n, places, sigma2 = counted.sum(), jnp.arange(len(y)), _noise(y, counted)
    sums, points = (jnp.pad(jnp.cumsum(x), (1, 0)) for x in (center(y, counted)[0], counted))
    least = sigma2 * (2 * jnp.log(n) + _MARGIN)

    def splits(changes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the rise after each point between the nearest other changes, and what it gains."""
        first = jnp.pad(jax.lax.cummax(changes * (places + 1))[:-1], (1, 0))
        ends = jax.lax.cummin(jnp.where(changes, places + 1, len(y)), reverse=True)
        stop = jnp.append(ends[1:], len(y))
        before, after = points[1:] - points[first], points[stop] - points[1:]
        rise = divide(sums[stop] - sums[1:], after) - divide(sums[1:] - sums[first], before)
        return rise, rise**2 * divide(before * after, before + after)

    def add(changes: jax.Array, _: jax.Array) -> tuple[jax.Array, jax.Array]:
        gain = jnp.where(allowed & ~changes, splits(changes)[1], 0)
        found = (places == gain.argmax()) & (gain > least)
        return changes | found, found

    changes, each = control.scan(add, jnp.zeros_like(allowed), jnp.arange(L))
    changes &= splits(changes)[1] > least  # one may only have stood in for a later neighbour
    alpha, rise = (each & changes).astype(y.dtype), splits(changes)[0]
    left = center(y - jnp.cumsum(changes * rise) + changes * rise, counted)[0]
    sigma2 = jnp.minimum(sigma2, left @ left / n)  # where points repeat, differences overstate it
    return WarmStart(
        alpha=alpha, mu=alpha * rise, V=0 * alpha[:, 0], sigma2=sigma2, x_scale=jnp.ones_like(y)
    )


def _noise(y: jax.Array, counted: jax.Array) -> jax.Array:
    """Estimate σ² by the median difference, or by the mean square where most points repeat."""
    real, jumps = counted[1:] > 0, jnp.abs(jnp.diff(y))
    ranked, count = jnp.sort(jnp.where(real, jumps, jnp.inf)), real.sum()
    median = (ranked[(count - 1) // 2] + ranked[count // 2]) / 2
    return jnp.where(median > 0, (median / _QUARTILE) ** 2, (jumps**2).mean(where=real)) / 2
