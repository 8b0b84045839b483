"""Run IBSS on a problem and turn the loop's state into the public result."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.derivatives import with_derivatives
from jaxstats.core.ibss.loop import State, ibss, start
from jaxstats.core.ibss.noise import whiten
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.posterior import read_posterior
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.refine import refine
from jaxstats.core.ibss.sets import CredibleSets
from jaxstats.core.ibss.single_effect import Prior, inclusion, total
from jaxstats.core.numerics import result_record
from jaxstats.core.status import Status


@result_record
class SusieResult:
    """A SuSiE fit. With `null_weight`, the (L, p) arrays have one more column, the last.

    `mu`, `mu2`, `theta` and `V` refer to the scaled columns, `coef` to the original ones.
    A failed fit has NaN PIPs and no sets.
    """

    pip: jax.Array  # (p,) posterior inclusion probabilities; NaN for a variable left out
    alpha: jax.Array  # (L, p) probability that a variable is each effect
    mu: jax.Array  # (L, p) mean effect size, given that it is
    mu2: jax.Array  # (L, p) second moment, likewise
    lbf_variable: jax.Array  # (L, p) log Bayes factors
    lbf: jax.Array  # (L,) log Bayes factor of each effect
    V: jax.Array  # (L,) prior variances; 0 for a null effect
    sigma2: jax.Array  # () residual variance
    tau2: jax.Array | None  # () variance of the infinitesimal effects, if they are modelled
    theta: jax.Array | None  # (p,) their posterior means
    coef: jax.Array  # (p,) posterior mean coefficients, theta included
    intercept: jax.Array  # () NaN for summary input without means
    covariate_coef: jax.Array  # (covariates,)
    x_scale: jax.Array  # (p,) what each column was divided by
    sets: CredibleSets
    elbo: jax.Array  # () the final value
    niter: jax.Array  # ()
    converged: jax.Array  # ()
    status: jax.Array  # () a Status


def fit_problem(problem: Problem, options: SusieOptions) -> SusieResult:
    """Fit SuSiE to a problem."""
    if options.infinitesimal and problem.spectrum is None:
        problem = dataclasses.replace(problem, spectrum=problem.gram.spectrum())
    prior = _prior(problem, options)
    state = _solve(*jax.lax.stop_gradient((problem, prior, options)))
    return _summarise(problem, prior, options, with_derivatives(problem, prior, options, state))


def _solve(problem: Problem, prior: Prior, options: SusieOptions) -> State:
    state = ibss(problem, prior, options, start(problem, options))
    return refine(problem, prior, options, state) if options.refine else state


def _prior(problem: Problem, options: SusieOptions) -> Prior:
    dtype = problem.xty.dtype
    given = jnp.asarray(1 if options.prior_weights is None else options.prior_weights, dtype)
    weights = jnp.where(problem.present, jnp.where(given < 0, jnp.nan, given), 0)
    null = jnp.asarray(0 if options.null_weight is None else options.null_weight, dtype)
    return Prior((1 - null) * weights / weights.sum(), null)


def _summarise(problem: Problem, prior: Prior, options: SusieOptions, state: State) -> SusieResult:
    posterior, V, sets = read_posterior(problem, prior, options, state)
    pip = inclusion(posterior.alpha * (V > 0)[:, None])
    b = total(posterior.alpha * posterior.mu)
    coef, theta = b / problem.x_scale, None
    if state.used.tau2 is not None:
        white = whiten(problem, state.used)[0]
        theta = state.used.tau2 / state.used.sigma2 * (white.xty - white.gram.times(b))
        coef += theta / problem.x_scale
    # Unknown means stay out of the product, where they would make every derivative NaN.
    nuisance = problem.y_nuisance - jnp.nan_to_num(problem.x_nuisance) @ coef
    nuisance = jnp.where(jnp.isnan(problem.x_nuisance).any(1), jnp.nan, nuisance)

    def with_null(values: jax.Array, null: jax.Array | int = 0) -> jax.Array:
        if options.null_weight is None:
            return values
        return jnp.column_stack([values, jnp.full(len(values), null, values.dtype)])

    return SusieResult(
        pip=jnp.where(problem.present & (state.status <= Status.NOT_CONVERGED), pip, jnp.nan),
        alpha=with_null(posterior.alpha, posterior.null_alpha),
        mu=with_null(posterior.mu),
        mu2=with_null(posterior.mu**2 + posterior.variance),
        lbf_variable=with_null(posterior.lbf_variable),
        lbf=posterior.lbf,
        V=V,
        sigma2=state.variances.sigma2,
        tau2=state.variances.tau2,
        theta=theta,
        coef=coef,
        intercept=nuisance[0],
        covariate_coef=nuisance[1:],
        x_scale=problem.x_scale,
        sets=sets,
        elbo=state.elbo,
        niter=state.niter,
        converged=state.status == Status.OK,
        status=state.status,
    )
