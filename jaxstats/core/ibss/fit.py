"""Run IBSS on sufficient statistics, and turn the loop's state into the public result."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp

from jaxstats.core.ibss import loop
from jaxstats.core.ibss.adjoint import with_derivatives
from jaxstats.core.ibss.choices import choose_likelihood, choose_places, choose_prior
from jaxstats.core.ibss.effect import inclusion, log_bayes_factors, normalise, total
from jaxstats.core.ibss.likelihoods.reporting import Noise, Reporting
from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.options import SusieOptions, WarmStart
from jaxstats.core.ibss.protocols import Evidence, Model, Posterior
from jaxstats.core.ibss.refine import refine
from jaxstats.core.ibss.result import SusieResult
from jaxstats.core.ibss.sets import CredibleSets, credible_sets
from jaxstats.core.ibss.statistics import Statistics
from jaxstats.core.status import Status


def fit_model(
    data: Statistics, options: SusieOptions, likelihood: Reporting | None = None
) -> SusieResult:
    """Fit SuSiE, by default with the likelihood that the options ask for."""
    likelihood = likelihood or choose_likelihood(data, options)
    model = Model(likelihood, choose_prior(data, options), choose_places(data, options))
    return summarise(data, model, options, solve(data, model, options), likelihood.report)


def solve(data: Statistics, model: Model, options: SusieOptions) -> State:
    """Return the state at which the loop ends, with its derivatives."""
    state = _iterate(*jax.lax.stop_gradient((data, model, options)))
    return with_derivatives(model, state, options.tol)


def _iterate(data: Statistics, model: Model, options: SusieOptions) -> State:
    L, watch_alpha = options.effects(len(data.varies)), options.convergence_method == "pip"
    fresh = first = loop.start(model, L, data.xty.shape, watch_alpha)
    if options.model_init is not None:
        first = _resume(fresh, options.model_init, data, cast(Reporting, model.likelihood), options)
    state = loop.run(model, first, options.tol, options.max_iter)
    if not options.refine:
        return state
    read = functools.partial(_read, data, model, options)
    return refine(model, fresh, state, lambda at: read(at)[2], options.tol, options.max_iter)


def _resume(
    fresh: State, earlier: WarmStart, data: Statistics, likelihood: Reporting, options: SusieOptions
) -> State:
    """Put an earlier fit's effects in the first rows."""
    effects, rows, dtype = fresh.effects, slice(len(earlier.V)), data.xty.dtype
    means = (earlier.alpha * earlier.mu)[:, : len(data.xty)] / earlier.x_scale * data.x_scale
    b, V = effects.b.at[rows].set(jnp.where(data.varies, means, 0).astype(dtype)), effects.V
    theirs, parameters = likelihood.resume(earlier.V, jnp.asarray(earlier.sigma2, dtype))
    if options.estimate_prior_variance:
        V = V.at[rows].set(jnp.where(theirs > 0, theirs, V[rows]).astype(dtype))
    if options.residual_variance is not None:
        parameters = fresh.parameters
    fitted = jax.vmap(likelihood.gram.times)(b)
    effects = effects._replace(used=b.any(1) * V, V=V, b=b, fitted=fitted)
    return fresh._replace(effects=effects, parameters=parameters)


def _read(
    data: Statistics, model: Model, options: SusieOptions, state: State
) -> tuple[Posterior, jax.Array, CredibleSets]:
    """Return every effect's posterior, whether it counts, and the sets."""
    effects = state.effects
    # Relative, so that the units of X and y don't decide which effects count.
    active = effects.V * data.d.max() / (data.n - 1) / data.y_variance > options.prior_tol

    def posterior_of(evidence: Evidence, V: jax.Array) -> Posterior:
        return normalise(model.prior.conditional(evidence, V), model.places, V)

    posterior = jax.vmap(posterior_of)(effects.evidence, effects.used * active)
    usable = active & (state.status <= Status.NOT_CONVERGED)
    given = posterior.alpha, posterior.null_alpha, usable, data.gram
    sets = credible_sets(*jax.lax.stop_gradient((*given, options.coverage, options.min_abs_corr)))
    return posterior, active, sets


def summarise(
    data: Statistics,
    model: Model,
    options: SusieOptions,
    state: State,
    report: Callable[[State, Posterior], Noise],
) -> SusieResult:
    """Return the public result. Where an effect has several sizes, variables are the last axis."""
    posterior, active, sets = _read(data, model, options, state)
    alpha, given, noise = posterior.alpha, posterior.given, report(state, posterior)
    b = total(jax.vmap(jnp.multiply)(alpha, given.mean))
    coef = (b if noise.theta is None else b + noise.theta) / data.x_scale
    nuisance = None
    if data.x_nuisance is not None and data.y_nuisance is not None:
        own = data.y_nuisance if noise.y_nuisance is None else noise.y_nuisance
        nuisance = own - data.x_nuisance @ coef

    def with_null(values: jax.Array, null: jax.Array | int = 0) -> jax.Array:
        if options.null_weight is None:
            return values
        return jnp.append(values, jnp.full(values.shape[:-1], null, values.dtype)[..., None], -1)

    answered = data.present & (state.status <= Status.NOT_CONVERGED)
    return SusieResult(
        pip=jnp.where(answered, inclusion(alpha * active[:, None]), jnp.nan),
        alpha=with_null(alpha, posterior.null_alpha),
        mu=with_null(given.mean),
        mu2=with_null(given.mean**2 + given.variance),
        lbf_variable=with_null(log_bayes_factors(given)),
        lbf=posterior.lbf,
        V=active * noise.V,
        sigma2=noise.sigma2,
        tau2=noise.tau2,
        theta=noise.theta,
        coef=coef,
        intercept=None if nuisance is None else nuisance[0],
        covariate_coef=coef[:0] if nuisance is None else nuisance[1:],
        x_scale=data.x_scale,
        panel_size=None,
        n_min=None,
        n_max=None,
        sets=sets,
        elbo=state.elbo,
        niter=state.niter,
        converged=state.status == Status.OK,
        status=state.status,
    )
