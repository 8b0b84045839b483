"""Run IBSS on a problem and turn the loop's state into the public result."""

import jax
import jax.numpy as jnp

from jaxstats.core.ibss.loop import State, cold_start, ibss
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.sets import CredibleSets, credible_sets
from jaxstats.core.ibss.single_effect import Prior, single_effect
from jaxstats.core.numerics import record
from jaxstats.core.status import Status


@record
class SusieResult:
    """A SuSiE fit. With `null_weight`, the (L, p) arrays have one more column, the last.

    `mu`, `mu2` and `V` refer to the scaled columns, `coef` to the original ones.
    A failed fit has NaN PIPs and no sets.
    """

    pip: jax.Array  # (p,) posterior inclusion probabilities
    alpha: jax.Array  # (L, p) probability that a variable is each effect
    mu: jax.Array  # (L, p) mean effect size, given that it is
    mu2: jax.Array  # (L, p) second moment, likewise
    lbf_variable: jax.Array  # (L, p) log Bayes factors
    lbf: jax.Array  # (L,) log Bayes factor of each effect
    V: jax.Array  # (L,) prior variances; 0 for a null effect
    sigma2: jax.Array  # () residual variance
    coef: jax.Array  # (p,) posterior mean coefficients
    intercept: jax.Array  # () NaN for summary input without means
    x_scale: jax.Array  # (p,) what each column was divided by
    sets: CredibleSets
    elbo: jax.Array  # () the final value
    niter: jax.Array  # ()
    converged: jax.Array  # ()
    status: jax.Array  # () a Status


def fit_problem(problem: Problem, options: SusieOptions) -> SusieResult:
    """Fit SuSiE to a problem."""
    prior = _prior(problem, options)
    state = ibss(problem, prior, options, cold_start(problem, options))
    return _summarise(problem, prior, options, state)


def _prior(problem: Problem, options: SusieOptions) -> Prior:
    dtype = problem.xty.dtype
    given = 1 if options.prior_weights is None else options.prior_weights
    weights = jnp.broadcast_to(jnp.asarray(given, dtype), problem.xty.shape)
    weights = jnp.where(weights < 0, jnp.nan, weights)
    null = jnp.asarray(0 if options.null_weight is None else options.null_weight, dtype)
    return Prior((1 - null) * weights / weights.sum(), null)


def _summarise(problem: Problem, prior: Prior, options: SusieOptions, state: State) -> SusieResult:
    effects = state.effects
    failed = state.status > Status.NOT_CONVERGED
    # Relative, so that the units of X and y don't decide which effects count.
    active = effects.V * problem.d.max() > options.prior_tol * problem.y_variance * (problem.n - 1)
    posterior = jax.vmap(single_effect, (0, None, None, None, 0, None))(
        effects.xtr, problem.d, problem.varies, prior, effects.V_used * active, state.sigma2_used
    )
    # 1 − Π(1 − α), in a form that keeps small probabilities.
    pip = jnp.zeros_like(problem.xty)
    for alpha in posterior.alpha * active[:, None]:
        pip += (1 - pip) * alpha
    coef = (posterior.alpha * posterior.mu).sum(0) / problem.x_scale
    sets = credible_sets(
        posterior.alpha,
        posterior.null_alpha,
        active & ~failed,
        problem.gram,
        options.coverage,
        options.min_abs_corr,
    )

    def with_null(values: jax.Array, null: jax.Array | int = 0) -> jax.Array:
        if options.null_weight is None:
            return values
        return jnp.column_stack([values, jnp.full(len(values), null, values.dtype)])

    return SusieResult(
        pip=jnp.where(failed, jnp.nan, pip),
        alpha=with_null(posterior.alpha, posterior.null_alpha),
        mu=with_null(posterior.mu),
        mu2=with_null(posterior.mu2),
        lbf_variable=with_null(posterior.lbf_variable),
        lbf=posterior.lbf,
        V=effects.V * active,
        sigma2=state.sigma2,
        coef=coef,
        intercept=problem.y_mean - problem.x_mean @ coef,
        x_scale=problem.x_scale,
        sets=sets,
        elbo=state.elbo,
        niter=state.niter,
        converged=state.status == Status.OK,
        status=state.status,
    )
