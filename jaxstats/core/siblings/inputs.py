"""What is asked, and how it will be fitted."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import record
from jaxstats.core.siblings.kinship import Kinship

METHODS = ("crossfit", "ols", "ridge", "mean", "pca", "kernel")


@dataclasses.dataclass(frozen=True)
class SiblingSettings:
    """The choices that are fixed at compile time."""

    method: str
    folds: int
    gapped: bool  # each fit also leaves out the rows around its fold, if rows are ordered
    single: bool  # the result has no axis for series
    smooth: bool  # add running means of the siblings, if they change slowly
    lags: int
    components: int | None
    robust: bool
    rank: int | None  # use only this many leading components of the siblings
    one_by_one: bool  # each target has row weights of its own
    reweightings: int  # refits that give a target's large residuals less weight


@record
class SiblingData:
    """The arrays of one call."""

    values: jax.Array  # (time, targets and then any separate siblings), NaN where missing
    points: jax.Array  # () rows that the fit may learn from; later ones are new
    kinship: Kinship
    weights: jax.Array | None  # (time,) or (time, targets)
    mask: jax.Array | None
    protect: jax.Array | None  # (time, covariates)
    penalty: jax.Array | None

    def row_weights(self) -> jax.Array:
        """Return each row's weight in the fit, shape (time, 1) or (time, targets)."""
        rows = len(self.values)
        weights = (jnp.arange(rows) < self.points).astype(self.values.dtype)[:, None]
        if self.weights is not None:
            weights *= jnp.where(self.weights > 0, self.weights, 0).reshape(rows, -1)
        if self.mask is not None:
            weights *= ~self.mask.reshape(rows, -1)
        return weights

    def training(self) -> jax.Array:
        """Return 1 for the rows that some target is fitted on, and 0 for the rest."""
        return (self.row_weights() > 0).any(1).astype(self.values.dtype)

    @property
    def least_points(self) -> int:
        """The fewest points that a series can be fitted on."""
        return 4 + (0 if self.protect is None else self.protect.shape[1])
