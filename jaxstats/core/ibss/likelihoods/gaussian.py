"""Independent normal noise of one variance σ²: the usual model, which the others build on."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.effect import total
from jaxstats.core.ibss.evidence import NormalEvidence, second_moments
from jaxstats.core.ibss.likelihoods.reporting import Noise
from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.protocols import Assessment, Evidence, Operator, Posterior
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.numerics import divide, record, select


class Share(NamedTuple):
    """An effect's share of the ELBO and of the estimates of variance."""

    lbf: jax.Array
    divergence: jax.Array  # of its posterior from its prior
    squares: jax.Array  # the expected squared norm of its fit
    second: jax.Array | None = None  # (p,) second moments, where a likelihood needs them


@record
class Gaussian:
    """A `Likelihood`, whose parameter is σ²."""

    data: Statistics
    sigma2: jax.Array
    bounds: tuple[jax.Array, jax.Array] | None  # of σ²; None keeps it fixed

    @property
    def gram(self) -> Operator:
        gram: Operator = self.data.gram
        return gram

    @property
    def gram_moves(self) -> bool:
        return False

    @property
    def watches_alpha(self) -> bool:
        return False

    @property
    def elbo_is_stationary(self) -> bool:
        return True

    def start(self) -> Any:
        return None if self.bounds is None else self.sigma2

    def given(self, parameters: Any) -> Self:
        if parameters is None:
            return self
        return dataclasses.replace(self, sigma2=self.bounded(parameters))

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> Evidence:
        precision = 1 / self.sigma2
        return NormalEvidence((self.data.xty - others_fitted) * precision, self.data.d * precision)

    def share(self, evidence: Any, V: jax.Array, posterior: Posterior, b: jax.Array) -> Share:
        squares = (self.data.d * second_moments(posterior)).sum()
        return Share(posterior.lbf, evidence.divergence(posterior, b), squares)

    def no_share(self) -> Share:
        zero = jnp.zeros_like(self.sigma2)
        return Share(zero, zero, zero)

    def assess(self, b: jax.Array, others_fitted: jax.Array, shares: Share) -> Assessment:
        data, erss = self.data, self.expected_squares(b, others_fitted, shares)
        following = self.sigma2 if self.bounds is None else self.bounded(erss / data.n)
        elbo = self.elbo(self.sigma2, erss, shares)
        if data.n_known:  # no data can leave a negative sum of squares
            diverged = erss < -1e-5 * data.yty
        else:
            strongest = jnp.maximum(divide(data.xty**2, data.d).max(), 1)
            diverged = (b**2 * data.d).max() > 100 * strongest
        return Assessment(
            parameters=None if self.bounds is None else following,
            elbo=elbo,
            elbo_rose=jnp.array(True),
            size=jnp.abs(elbo) + data.yty / self.sigma2 + shares.lbf.sum(),
            gain=data.n / 4 * (following / self.sigma2 - 1) ** 2,
            diverged=diverged,
        )

    def expected_squares(self, b: jax.Array, others_fitted: jax.Array, shares: Share) -> jax.Array:
        """Return the expected residual sum of squares."""
        crossed = total(b * (others_fitted - 2 * self.data.xty)).sum()
        return self.data.yty + crossed + shares.squares.sum()

    def elbo(self, sigma2: jax.Array, erss: jax.Array, shares: Share) -> jax.Array:
        """Return the ELBO at this σ²."""
        normaliser = self.data.n / 2 * jnp.log(2 * jnp.pi * sigma2)
        return -normaliser - erss / (2 * sigma2) - shares.divergence.sum()

    def bounded(self, sigma2: jax.Array) -> jax.Array:
        """Clip σ². At a bound it has that bound's derivative, and none of its own."""
        lower, upper = self.bounds or (self.sigma2, self.sigma2)
        return jnp.where(sigma2 <= lower, lower, jnp.where(sigma2 >= upper, upper, sigma2))

    def resume(self, V: jax.Array, sigma2: jax.Array) -> tuple[jax.Array, Any]:
        return V, dataclasses.replace(self, sigma2=sigma2).start()

    def report(self, state: State, posterior: Posterior) -> Noise:
        return Noise(self.given(self.reported(state)).sigma2, state.effects.V)

    @staticmethod
    def reported(state: State) -> Any:
        """A finished fit reports the parameters that its last sweep used."""
        return select(state.finished, state.used, state.parameters)
