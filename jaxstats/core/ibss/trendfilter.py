"""Change points in a series, as SuSiE on step functions. No n × n matrix is formed."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.compiling import kernel
from jaxstats.core.failed_fits import guard_derivatives
from jaxstats.core.ibss.choices import choose_places
from jaxstats.core.ibss.fit import fit_model
from jaxstats.core.ibss.kernels import Fitted
from jaxstats.core.ibss.models import takes_options
from jaxstats.core.ibss.options import SusieKeywords, SusieOptions, WarmStart, parse_options
from jaxstats.core.ibss.result import SusieResult
from jaxstats.core.ibss.segmentation import clear_changes
from jaxstats.core.ibss.sets import Candidate
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.numerics import center, divide, floats, record, require_shape, root, root_or_zero


@record
class Steps:
    """An `Operator` for X_ij = −1 where i ≤ j, centred: a unit rise after point j."""

    counted: jax.Array  # (n,) 1 for a point, and 0 for the padding after the last
    scale: jax.Array  # (n,) 0 from the last point on, where there is no step

    def times(self, b: jax.Array, sparse: bool = False) -> jax.Array:
        """Return G·b."""
        level = -jax.lax.cumsum(self.scale * b, reverse=True)
        return self.cross(center(level, self.counted)[0])

    def cross(self, centred: jax.Array) -> jax.Array:
        """Return X'r."""
        return -self.scale * jnp.cumsum(centred)

    def correlation(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Two steps correlate as the ratio of their `_root_odds`."""
        first, second = self._root_odds()[rows, None], self._root_odds()[columns]
        return divide(jnp.minimum(first, second), jnp.maximum(first, second))

    def smallest_set(self, alpha: jax.Array, null_alpha: jax.Array, coverage: Any) -> Candidate:
        """A set may hold thousands of points, so it is found by sorting, and measured by sums."""
        order = jnp.argsort(-alpha)
        ranked = alpha[order]
        taken = (jnp.cumsum(ranked) - ranked < coverage) & (ranked > 0)
        members = jnp.zeros_like(taken).at[order].set(taken)
        odds, size = members * self._root_odds(), taken.sum().astype(alpha.dtype)
        least = divide(jnp.where(members, odds, jnp.inf).min(), odds.max())
        mean = divide(divide(jnp.cumsum(odds) - odds, odds).sum(), size * (size - 1) / 2)
        mass = (taken * ranked).sum() * (~taken | (ranked >= null_alpha)).all()
        return Candidate(members, order[0], mass, *jnp.where(size > 1, jnp.stack([least, mean]), 1))

    def _root_odds(self) -> jax.Array:
        before = jnp.cumsum(self.counted)
        return root_or_zero(divide(before, before[-1] - before))


@takes_options()
def susie_trendfilter(
    y: ArrayLike, order: int = 0, **options: Unpack[SusieKeywords]
) -> SusieResult:
    """Find the points after which the mean of a series changes.

    Variable j is a change between points j and j + 1, and its coefficient is the rise there.

    Args:
        y: The series, shape (n,).
        order: 0, for a mean that is constant between changes. No other is supported.
        standardize: Scale each step to unit variance. Default: False. Static.
    """
    return _susie_trendfilter(y, trend_options(options, order))


def trend_options(keywords: Mapping[str, Any], order: int) -> SusieOptions:
    """Parse the options of `susie_trendfilter`."""
    if order != 0:
        raise ValueError(f"order must be 0, got {order!r}. For changes of slope, fit np.diff(y).")
    if keywords.get("unmappable_effects") == "inf":
        raise ValueError('unmappable_effects="inf" does not go with change points. Leave it out.')
    return parse_options({"standardize": False, **keywords})


@kernel()
def _susie_trendfilter(y: Any, options: SusieOptions) -> SusieResult:
    def fit(y: jax.Array, options: SusieOptions) -> SusieResult:
        require_shape("y", y, (None,))
        return fit_trend(y, jnp.ones_like(y), options).result

    return guard_derivatives(fit, *floats(y), options)


@kernel()
def fit_trend(y: jax.Array, counted: jax.Array, options: SusieOptions) -> Fitted:
    """Fit a series, by default from its clear changes."""
    data = _statistics(y, counted, options.standardize)
    if options.model_init is None:
        start = _start(*jax.lax.stop_gradient((y, counted, data, options)))
        options = dataclasses.replace(options, model_init=start)
    return Fitted(fit_model(data, options))


def _start(y: jax.Array, counted: jax.Array, data: Statistics, options: SusieOptions) -> WarmStart:
    """Changes not yet found would inflate σ², so a first fit takes it from the differences."""
    allowed = data.varies & (choose_places(data, options).weights > 0)
    start = clear_changes(y, counted, allowed, options.effects(len(y)))
    start = start._replace(sigma2=jnp.maximum(start.sigma2, data.least_noise * data.y_variance))
    if options.nig:
        return start
    if not options.estimate_residual_variance:
        return start._replace(sigma2=data.y_variance)
    fixed = dataclasses.replace(
        options, estimate_residual_variance=False, residual_variance=start.sigma2, model_init=start
    )
    first = fit_model(data, fixed)
    return WarmStart(*(getattr(first, name) for name in WarmStart._fields))


def _statistics(y: jax.Array, counted: jax.Array, standardize: bool) -> Statistics:
    (centred, mean), before = center(y, counted), jnp.cumsum(counted)
    n, varies = before[-1], before < before[-1]
    squares = before * (1 - before / n)
    x_scale = root(squares / (n - 1), varies & standardize)
    steps, yty = Steps(counted, varies / x_scale), centred @ centred
    return Statistics(
        gram=steps,
        xty=steps.cross(centred),
        d=n - 1 if standardize else varies * squares,
        varies=varies,
        present=counted > 0,
        yty=yty,
        n=n,
        y_variance=yty / (n - 1),
        x_scale=x_scale,
        x_nuisance=-before[None] / n,
        y_nuisance=mean[None],
    )
