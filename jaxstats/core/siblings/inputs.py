"""What is asked, and how it will be fitted."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxstats.core.numerics import divide, record
from jaxstats.core.siblings.kinship import Kinship

METHODS = ("crossfit", "ols", "ridge", "mean", "pca", "kernel")
FAMILIES = ("gaussian", "poisson")
EXTRAS = ("signal_se", "factors", "effects")


@dataclasses.dataclass(frozen=True)
class SiblingSettings:
    """The choices that are fixed at compile time."""

    method: str
    folds: int
    counts: bool = False  # the values are counts, and are fitted as logarithms
    single: bool = False  # the result has no axis for series
    smooth: bool = False  # add running means of the siblings, if they change slowly
    lags: int = 0
    components: int | None = None
    robust: bool = False
    rank: int | None = None  # use only this many leading components of the siblings
    one_by_one: bool = False  # each target has siblings or row weights of its own
    pins: bool = False  # every fold learns from the rows of confined noise
    standard_errors: bool = False

    @property
    def adaptive(self) -> bool:
        """Whether the method goes beyond a textbook's."""
        return self.method in ("crossfit", "kernel")


@record
class SiblingData:
    """The arrays of one call."""

    values: jax.Array  # (time, targets and then any separate siblings), NaN where missing
    points: jax.Array  # () rows that the fit may learn from; later ones are new
    kinship: Kinship
    weights: jax.Array | None = None  # (time, 1) or (time, targets)
    mask: jax.Array | None = None
    protect: jax.Array | None = None  # (time, covariates)
    shared: jax.Array | None = None
    penalty: jax.Array | None = None

    def old_rows(self) -> jax.Array:
        """Return 1 for the rows that are not new, and 0 for the rest."""
        return (jnp.arange(len(self.values)) < self.points).astype(self.values.dtype)

    def row_weights(self) -> jax.Array:
        """Return each row's relative weight in the fit, shape (time, 1) or (time, targets)."""
        weights = self.old_rows()[:, None]
        if self.mask is not None:
            weights *= ~self.mask
        if self.weights is not None:
            weights *= jnp.where(self.weights > 0, self.weights, 0)
            weights = divide(weights, magnitude(weights))
        return weights

    def cell_weights(self) -> jax.Array:
        """Return the weight of every value. Separate siblings have the targets' average."""
        weights = self.row_weights()
        if self.kinship.separate and weights.shape[1] > 1:
            others = self.values.shape[1] - self.kinship.targets
            weights = jnp.hstack([weights, jnp.tile(weights.mean(1, keepdims=True), others)])
        return weights * ~jnp.isnan(self.values)

    def training(self) -> jax.Array:
        """Return 1 for the rows that some target is fitted on, and 0 for the rest."""
        return (self.row_weights() > 0).any(1).astype(self.values.dtype)

    def covariates(self) -> jax.Array:
        """Return a constant and then `protect` and `shared`, centred and of a size near 1."""
        columns = [jnp.ones_like(self.values[:, :1])]
        training = self.training()
        for values in (self.protect, self.shared):
            if values is not None:
                values = divide(values - values[training.argmax()], magnitude(values))
                columns.append(values - divide(training @ values, training.sum()))
        return jnp.hstack(columns)

    @property
    def least_points(self) -> int:
        """The fewest points that a series can be fitted on."""
        return 4 + sum(x.shape[1] for x in (self.protect, self.shared) if x is not None)


def magnitude(values: jax.Array) -> jax.Array:
    """Return each column's largest size. In that unit its squares neither vanish nor overflow."""
    values = jax.lax.stop_gradient(values)
    return jnp.where(jnp.isnan(values), 0, jnp.abs(values)).max(0)
