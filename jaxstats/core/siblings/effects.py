"""Each protected covariate's effect, allowing for noise that is confounded with it.

Every series is regressed on the covariates and on factors that are uncorrelated with them. Its
slope on a covariate then holds its own effect and, through its loadings, the factors' change
with that covariate. A robust regression of the siblings' slopes on their loadings finds that
change, as in RUV-4 (Gagnon-Bartsch et al., 2013) and CATE (Wang et al., 2017).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, polygamma

from jaxstats.core import control, linalg
from jaxstats.core.compiling import kernel
from jaxstats.core.numerics import divide, greatest, root_or_zero
from jaxstats.core.siblings import working
from jaxstats.core.siblings.gaps import Panel
from jaxstats.core.siblings.inputs import SiblingData, SiblingSettings, magnitude
from jaxstats.core.siblings.latent import find_factors
from jaxstats.core.siblings.result import Effects
from jaxstats.core.siblings.series_fits import SeriesFits, fit_counts, fit_measurements
from jaxstats.core.status import Status

_CAUCHY = 2.385  # in standard errors: 95% efficient for normal errors
_REWEIGHTINGS = 12
_NODES = 64
# So few series can hide a factor that is strong enough to bias their tests, and so get a spare one.
_FEW_SERIES = 40


class Confounding(NamedTuple):
    """Shapes are in `HalfSiblingResult`."""

    factors: jax.Array
    n_factors: jax.Array
    effects: Effects | None


@kernel("settings")
def estimate(
    given: SiblingData, panel: Panel, settings: SiblingSettings, status: jax.Array
) -> Confounding:
    """Return the factors, and the effects on the series whose `status` is OK."""
    covariates, values, training = given.covariates(), panel.values, given.training()
    sizes = working.log_sizes(given) if settings.counts else None
    if sizes is not None and panel.scale.depth is not None:
        observed = jnp.where(panel.trusted, given.values, 0) * jnp.exp(-sizes) + working.PSEUDOCOUNT
        values = jnp.where(panel.trusted, jnp.log(observed), values + panel.scale.depth - sizes)
    spare = int(given.protect is not None and values.shape[1] <= _FEW_SERIES)
    weights = given.row_weights().mean(1)
    factors, _ = find_factors(values, covariates, weights, panel.own_sd, spare)
    found, effects = (training @ factors**2 > 0).sum(), None
    if given.protect is not None:
        design, protected = jnp.hstack([covariates, factors]), given.protect.shape[1]
        if sizes is None:  # outliers stay, since they may be the very effect
            fits = fit_measurements(design, working.to_working(given, settings)[0], given)
        else:
            fits = fit_counts(design, sizes, given)
        changes, effects = _adjust(fits, given, panel, covariates.shape[1], sizes is not None)
        moved = covariates[:, 1 : protected + 1] @ changes
        factors += moved[:, -factors.shape[1] :]
        sizes = None if sizes is None else sizes + moved[:, :1]
        effects = jax.tree.map(lambda x: jnp.where(status == Status.OK, x, jnp.nan), effects)
        effects = jax.tree.map(lambda x: x[:, 0], effects) if settings.single else effects
    if sizes is not None:
        factors, found = jnp.hstack([sizes, factors]), found + 1
    return Confounding(factors, found, effects)


def _adjust(
    fits: SeriesFits, given: SiblingData, panel: Panel, known: int, counts: bool
) -> tuple[jax.Array, Effects]:
    """Return the factors' slopes on each protected covariate, and the targets' effects."""
    assert given.protect is not None
    kinship, loadings = given.kinship, fits.slopes[known:]
    if counts:  # the library sizes are a factor too, on which every series has a loading of 1
        loadings = jnp.vstack([jnp.ones_like(loadings[:1]), loadings])
    products, factors = loadings * loadings[:, None], len(fits.slopes) - known
    usable = (panel.sd > 0) & (fits.freedom > 0) & (fits.variance > 0)
    unit = divide(panel.scale.unit, greatest(panel.scale.unit))

    # A series helped to make the factors, which therefore hold part of its residual.
    precision = usable * divide(1, fits.variance * fits.inverse[0, 0])
    leverage = precision * jnp.einsum(
        "ab,abs->s", linalg.invert_small(products @ precision), products
    )
    variance = fits.variance / jnp.maximum(1 - leverage, 0.01)
    variance *= _overfitting(fits, variance, usable, known)
    variance, freedom = _moderate(variance, fits.freedom, usable, unit, fits.trend)
    variance = jnp.maximum(variance, fits.least)

    # Error in the loadings shrinks the change that is found, and so hides part of its cost.
    blur = jnp.diagonal(fits.inverse)[:, known:].T * variance * fits.inflation[known:]
    sharpness = jnp.clip(1 - divide(blur @ precision, fits.slopes[known:] ** 2 @ precision), 0.3, 1)

    def one(_: None, column: jax.Array) -> tuple[None, tuple[jax.Array, ...]]:
        slopes, inverse = fits.slopes[column], fits.inverse[column]
        scaled = variance * fits.inflation[column]

        def own_variance(change: jax.Array) -> jax.Array:
            change = change[-factors:] / jnp.sqrt(sharpness)[:, None]
            spread = (fits.inverse[known:, known:] * change * change[:, None]).sum((0, 1))
            return scaled * (inverse[column] - 2 * (inverse[known:] * change).sum(0) + spread)

        def weigh(change: jax.Array, outlying: jax.Array | bool) -> jax.Array:
            misfit = outlying * ((slopes - change @ loadings) / _CAUCHY) ** 2
            return usable * divide(1, own_variance(change[:, None]) + misfit)

        def refit(turn: jax.Array, change: jax.Array) -> jax.Array:
            weights = weigh(change, turn > 0)
            return linalg.invert_small(products @ weights) @ (loadings @ (weights * slopes))

        change = control.fori_loop(0, _REWEIGHTINGS, refit, jnp.zeros_like(loadings[:, 0]))
        weights, size = weigh(change, True), len(loadings)
        moments = kinship.total((products * weights).reshape(size * size, -1))
        covariance = linalg.invert_small(moments.reshape(size, size, -1))
        by_siblings = (covariance * kinship.total(loadings * weights * slopes)).sum(1)
        own, others = loadings[:, : kinship.targets], len(slopes) - kinship.targets
        error = own_variance(jnp.pad(by_siblings, ((0, 0), (0, others))))[: kinship.targets]
        error += (covariance * own * own[:, None]).sum((0, 1))
        return None, (change, slopes[: kinship.targets] - (by_siblings * own).sum(0), error)

    columns = jnp.arange(1, given.protect.shape[1] + 1)
    _, (changes, estimates, errors) = control.scan(one, None, columns)
    p = two_sided_p(divide(estimates**2, errors), jnp.maximum(freedom[: kinship.targets], 1))
    units = divide(panel.scale.unit[: kinship.targets], magnitude(given.protect)[:, None])
    # A covariate that is constant, or that earlier ones determine, has no effect to estimate.
    known_effect = (fits.inverse[columns, columns] > 0) & (fits.freedom > 0)
    fields = estimates * units, root_or_zero(errors) * units, p
    return changes, Effects(
        *(jnp.where(known_effect[:, : kinship.targets], x, jnp.nan) for x in fields)
    )


def _overfitting(fits: SeriesFits, variance: jax.Array, usable: jax.Array, known: int) -> jax.Array:
    """Return how much too small the variances are, because weak factors lean towards the noise.

    A factor of true strength θ takes θ + n + p + np/θ from the squares of n rows and p series
    (Benaych-Georges and Nadakuditi, 2012). Degrees of freedom allow only for n + p.
    """
    errors = jnp.diagonal(fits.inverse)[:, known:].T * variance
    taken = divide(fits.slopes[known:] ** 2, errors) @ usable.astype(errors.dtype)
    count, series = (taken > 0).sum(), usable.sum().astype(taken.dtype)
    rows = divide((fits.freedom * usable).sum(), series)
    cells = rows * jnp.maximum(series - count, 0)
    beyond = jnp.maximum(taken - rows - series, 0)
    return 1 + divide((beyond - root_or_zero(beyond**2 - 4 * cells)).sum() / 2, cells)


def two_sided_p(squares: jax.Array, freedom: jax.Array) -> jax.Array:
    """Return Student's tails beyond the root of `squares`, by Craig's integral over an angle.

    JAX's `betainc` fails under `shard_map`, and has no derivative in the degrees of freedom.
    """
    nodes, weights = (x.astype(squares.dtype) for x in np.polynomial.legendre.leggauss(_NODES))
    sines = np.sin(np.pi / 4 * (nodes + 1))
    logs = jnp.log1p((squares / freedom)[..., None] / sines**2)
    return jnp.minimum(jnp.exp(-freedom[..., None] / 2 * logs) @ weights / 2, 1)


def _moderate(
    variance: jax.Array, freedom: jax.Array, usable: jax.Array, unit: jax.Array, trend: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Shrink variances towards their trend as far as they agree (Smyth, 2004), and add freedom."""
    half = jax.lax.stop_gradient(jnp.maximum(freedom, 1) / 2)
    usable &= unit > 0
    log_unit = 2 * jnp.log(jnp.where(usable, unit, 1))
    logs = jnp.log(jnp.where(usable, variance, 1)) + log_unit - digamma(half) + jnp.log(half)
    basis = trend * usable[:, None]
    expected = basis @ (linalg.invert_small(basis.T @ basis) @ (basis.T @ logs))
    count = jnp.maximum(usable.sum() - trend.shape[1], 1).astype(logs.dtype)
    spread = (usable * (logs - expected) ** 2).sum() / count
    chance = (usable * polygamma(1, half)).sum() / jnp.maximum(usable.sum(), 1)
    # Few series, or series that happen to agree, must not lend more than they have.
    excess = jnp.maximum(spread - chance, 0) + (chance + 1e-9) * jnp.sqrt(2 / count)
    prior = 0.5 + 1 / excess  # half its freedom: the inverse of the trigamma function, nearly
    centre = expected + digamma(prior) - jnp.log(prior)
    # A series far noisier than the rest is of another kind, and keeps its own variance.
    surprise = (logs - expected) / jnp.sqrt(excess + chance + 1e-9)
    prior *= usable * jax.nn.sigmoid(4 * (3 - surprise)) * (usable.sum() > trend.shape[1])
    typical = jnp.exp(jnp.clip(centre - log_unit, -80, 10))
    return (half * variance + prior * typical) / (half + prior), freedom + 2 * prior
