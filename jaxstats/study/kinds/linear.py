"""What the kinds with y = Xb + noise share: the keys that declare b, and drawing it."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxstats import core
from jaxstats.core.numerics import divide
from jaxstats.study.schema import DataTable

MOST_VARIABLES = 20_000


class Products(NamedTuple):
    """The sufficient statistics of centred X and y, as `susie_ss` takes them."""

    XtX: Any
    Xty: Any
    yty: Any
    n: int


class LinearData(DataTable):
    """Samples have `effects`, the true coefficients. Methods reach the rest through this table."""

    effects: list[float] | None = pydantic.Field(None, min_length=1)
    noise_sd: pydantic.PositiveFloat | None = None
    causal: pydantic.NonNegativeInt | None = None
    variance_explained: float | None = pydantic.Field(None, gt=0, lt=1)
    panel: int | None = pydantic.Field(None, ge=3, le=10**9)
    noise_df: float | None = pydantic.Field(None, gt=2)  # of Student's t, for heavy tails

    @property
    def true_effects(self) -> int:
        """The number of variables with an effect."""
        return int(np.count_nonzero(self.effects)) if self.effects else self.causal or 0

    def noise(self, key: jax.Array, n: int) -> jax.Array:
        """Draw noise of variance 1."""
        if self.noise_df is None:
            return jax.random.normal(key, (n,))
        return jax.random.t(key, self.noise_df, (n,)) * float(np.sqrt(1 - 2 / self.noise_df))

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variables."""

    @abc.abstractmethod
    def products(self, sample: Any) -> Products:
        """Return a sample's sufficient statistics."""

    @abc.abstractmethod
    def panel_products(self, sample: Any) -> Any:
        """Return X'X of the centred reference panel."""

    @abc.abstractmethod
    def lasso(self, sample: Any, nfolds: int, ratio: float | None) -> core.LassoResult:
        """Cross-validate the lasso on a random split of a sample's rows.

        The path ends at this `ratio` of its first penalty.
        """

    def effect_sampler(self, covariance: Any) -> tuple[Callable[..., Any], float]:
        """Return a function from a key to the coefficients, and the noise's standard deviation.

        With a stack of covariances, the function also takes the index of one.
        """
        p, given = covariance.shape[-1], self.model_fields_set
        fixed, random = {"effects", "noise_sd"}, {"causal", "variance_explained"}
        if given & (fixed | random) not in (fixed, random):
            raise ValueError(
                "effects: declare either effects and noise_sd, or causal and variance_explained."
            )
        if self.effects is not None and self.noise_sd is not None:
            if len(self.effects) != p:
                raise ValueError(f"effects: there are {len(self.effects)}, for {p} variables.")
            return lambda *_: np.array(self.effects), self.noise_sd

        count, share = self.causal or 0, self.variance_explained or 0
        variances = np.diagonal(covariance, 0, -2, -1)
        if count > (varying := np.min(np.count_nonzero(variances, -1))):
            raise ValueError(f"causal: must be at most {varying}, the variables that vary.")

        def draw(key: jax.Array, *design: jax.Array) -> jax.Array:
            place_key, size_key = jax.random.split(key)
            priority = jax.random.uniform(place_key, (p,)) - jnp.asarray(variances == 0)[design]
            places = jax.lax.top_k(priority, count)[1]
            sizes = jax.random.normal(size_key, (count,))
            explained = sizes @ jnp.asarray(covariance)[*design, places[:, None], places] @ sizes
            return jnp.zeros(p).at[places].set(sizes * jnp.sqrt(divide(share, explained)))

        return draw, (1 - share * bool(count)) ** 0.5
