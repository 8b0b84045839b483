"""A likelihood that corrects the evidence of another, and is otherwise that one."""

import dataclasses
from typing import Any, Self

import jax

from jaxstats.core.ibss.likelihoods.reporting import Noise, Reporting
from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.protocols import Assessment, Evidence, Operator, Posterior
from jaxstats.core.numerics import record


@record
class Adjusted:
    """The ELBO stays that of `base`: a bound for its model, which the fit no longer maximises."""

    base: Reporting
    active: jax.Array  # False where the correction changes nothing

    def evidence(self, others: jax.Array, others_fitted: jax.Array) -> Evidence:
        raise NotImplementedError

    def assess(self, b: jax.Array, others_fitted: jax.Array, shares: Any) -> Assessment:
        found = self.base.assess(b, others_fitted, shares)
        return found._replace(elbo_rose=found.elbo_rose & ~self.active)

    @property
    def gram(self) -> Operator:
        return self.base.gram

    @property
    def gram_moves(self) -> bool:
        return self.base.gram_moves

    @property
    def watches_alpha(self) -> bool:
        return self.base.watches_alpha

    @property
    def elbo_is_stationary(self) -> bool:
        return False

    def start(self) -> Any:
        return self.base.start()

    def given(self, parameters: Any) -> Self:
        return dataclasses.replace(self, base=self.base.given(parameters))

    def share(self, evidence: Any, V: jax.Array, posterior: Posterior, b: jax.Array) -> Any:
        return self.base.share(evidence, V, posterior, b)

    def no_share(self) -> Any:
        return self.base.no_share()

    def resume(self, V: jax.Array, sigma2: jax.Array) -> tuple[jax.Array, Any]:
        return self.base.resume(V, sigma2)

    def report(self, state: State, posterior: Posterior) -> Noise:
        return self.base.report(state, posterior)
