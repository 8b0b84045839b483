"""The result of a joint fit."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.docstrings import explained_by
from jaxstats.core.ibss.adjoint import with_derivatives
from jaxstats.core.ibss.fit import solve, summarise
from jaxstats.core.ibss.joint.evidence import JointEvidence
from jaxstats.core.ibss.joint.likelihoods import Ancestries, Stacked
from jaxstats.core.ibss.joint.pairs import run_with_pairs
from jaxstats.core.ibss.joint.prior import SharingPrior
from jaxstats.core.ibss.likelihoods.reporting import Noise
from jaxstats.core.ibss.loop import State, start
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.protocols import Model, Posterior
from jaxstats.core.ibss.result import SusieFields, SusieResult
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.numerics import greatest, result_record, root_or_zero


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SharingFields[Values]:
    """What a joint fit adds, for K ancestries or traits.

    Attributes:
        effect_mean: Each effect's posterior mean size in each of them, shape (L, K). It is signed
            for the likeliest variable, as the others may be negatively correlated with that one.
        effect_sd: Its posterior standard deviation.
        effect_lfsr: The chance that the size is 0 or its sign is called wrongly, shape (L, K).
        effect_probability: The chance that it is not 0, shape (L, K).
        effect_observed: The chance that the effect lies on a variable with a z there, (L, K).
        variable_lfsr: Each variable's local false sign rate, shape (p, K).
        pattern_probability: Each effect's posterior over the C patterns of sharing, (L, C).
        covariance: The estimated prior covariance of its sizes, shape (L, K, K): `V` times the
            patterns, weighted by that posterior.
    """

    effect_mean: Values
    effect_sd: Values
    effect_lfsr: Values
    effect_probability: Values
    effect_observed: Values
    variable_lfsr: Values
    pattern_probability: Values
    covariance: Values


@explained_by(SharingFields, SusieResult, SusieFields)
@result_record
class JointResult(SharingFields[jax.Array], SusieResult):
    """A joint fit of K ancestries or traits.

    `mu`, `mu2`, `coef`, `x_scale`, `sigma2`, `panel_size`, `n_min` and `n_max` have them on one
    more axis, the last.
    """


def fit_jointly(
    data: Statistics, model: Model, options: SusieOptions, observed: jax.Array
) -> JointResult:
    """Fit the model. `observed`, of shape (K, p), says which z were given."""
    state, prior, likelihood = _solve(data, model, options), model.prior, model.likelihood
    assert isinstance(prior, SharingPrior)
    assert isinstance(likelihood, Stacked)

    def report(state: State, posterior: Posterior) -> Noise:
        def own(one: Any, used: Any, following: Any) -> Any:
            return one.report(state._replace(used=used, parameters=following), posterior).sigma2

        return Noise(jax.vmap(own)(likelihood.each, state.used, state.parameters), state.effects.V)

    result, p = summarise(data, model, options, state, report), len(data.varies)
    alpha, covariances = result.alpha[:, :p], prior.covariances()

    def describe(effect: tuple[JointEvidence, jax.Array, jax.Array]) -> Any:
        evidence, V, alpha = effect

        def shared() -> tuple[jax.Array, jax.Array, jax.Array]:
            found = prior.sharing(evidence, V)
            return found.pattern @ alpha, found.acts @ alpha, alpha * (1 - found.lfsr)

        def null() -> Any:
            shapes = len(covariances), len(observed), observed.shape
            return tuple(jnp.zeros(shape, alpha.dtype) for shape in shapes)

        return control.cond(V > 0, shared, null)

    scales = state.effects.used * (result.V > 0)
    pattern, acts, signed = jax.lax.map(describe, (state.effects.evidence, scales, alpha))

    def sizes(alpha: jax.Array, mu: jax.Array, mu2: jax.Array) -> tuple[jax.Array, jax.Array]:
        r = data.gram.correlation(alpha.argmax()[None], jnp.arange(p))[0]
        mean = mu[:, :p] / data.x_scale @ jnp.where(r < 0, -alpha, alpha)
        return mean, root_or_zero(mu2[:, :p] / data.x_scale**2 @ alpha - mean**2)

    turned = {name: getattr(result, name).mT for name in ("mu", "mu2", "coef", "x_scale")}
    mean, sd = jax.vmap(sizes)(alpha, result.mu, result.mu2)
    return JointResult(
        **vars(result) | turned,
        effect_mean=mean,
        effect_sd=sd,
        effect_lfsr=jnp.maximum(1 - signed.sum(2), 0),
        effect_probability=acts,
        effect_observed=alpha @ observed.T.astype(alpha.dtype),
        variable_lfsr=1 - greatest(signed).T,
        pattern_probability=pattern,
        covariance=jnp.tensordot(result.V[:, None] * pattern, covariances, 1),
    )


def _solve(data: Statistics, model: Model, options: SusieOptions) -> State:
    """Several ancestries are refined by pairs, which is far quicker than by refits."""
    L, several = options.effects(len(data.varies)), len(data.xty) > 1
    if not (options.refine and isinstance(model.likelihood, Ancestries) and several and L > 1):
        return solve(data, model, options)
    held, tol, max_iter = jax.lax.stop_gradient((model, options.tol, options.max_iter))
    fresh = start(held, L, data.xty.shape, options.convergence_method == "pip")
    return with_derivatives(model, run_with_pairs(held, fresh, tol, max_iter), options.tol)
