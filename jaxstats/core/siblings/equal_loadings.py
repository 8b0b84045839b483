"""The siblings' mean, which beats any fitted slopes when noise moves all series alike."""

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import divide, greatest
from jaxstats.core.siblings.filters import bounded
from jaxstats.core.siblings.gaps import Panel
from jaxstats.core.siblings.inputs import SiblingData
from jaxstats.core.siblings.kinship import Kinship
from jaxstats.core.siblings.least_squares import fit_each

_WITNESSES = 9  # other series whose errors count as fully as a series' own
_HOPELESS = 1e6  # in a series' own standard deviations. Its square fits in single precision


def mean_of_siblings(
    changes: jax.Array, counted: jax.Array, unit: jax.Array, kinship: Kinship
) -> jax.Array:
    """Average in the data's own units. Input and result are in each series' `unit`."""
    unit = divide(unit, greatest(unit))
    totals = kinship.total(jnp.where(counted, changes * unit, 0))
    return divide(totals, kinship.total(counted.astype(unit.dtype)) * unit[: kinship.targets])


def blend(noise: jax.Array, given: SiblingData, panel: Panel) -> tuple[jax.Array, jax.Array]:
    """Move the noise towards the siblings' mean, by the odds that their errors give it.

    Also returns the mean's weight for each series.
    """
    count, training = given.kinship.targets, given.training()
    changes = panel.values - panel.mean
    changes -= divide(training @ changes, training.sum())
    mean = mean_of_siblings(
        changes, panel.trusted & (panel.sd > 0), panel.scale.unit, given.kinship
    )
    own_sd, design = panel.own_sd[:count], given.covariates()
    mean = jnp.clip(mean, -_HOPELESS * own_sd, _HOPELESS * own_sd)
    weights, trusted = given.row_weights(), panel.trusted[:, :count]

    def log_error(predicted: jax.Array) -> jax.Array:
        left = (changes[:, :count] - predicted) * divide(1, own_sd)
        if design.shape[1] > 1 or weights.shape[1] > 1 or given.weights is not None:
            left -= design @ fit_each(design, left, weights * trusted)[0]
        return jnp.log(training @ (weights * trusted * left**2) + jnp.finfo(left.dtype).eps)

    varies = own_sd > 0
    gain = jnp.where(varies, log_error(noise) - log_error(mean), 0)
    others = divide(bounded(gain).sum() - bounded(gain), jnp.maximum(varies.sum() - 1, _WITNESSES))
    points = training @ ((weights > 0) & trusted).astype(training.dtype)
    share = varies * jax.nn.sigmoid(points / 2 * (gain + _WITNESSES * others))
    return noise + share * (mean - noise), share
