"""Read the posterior and its credible sets from the loop's state."""

import functools

import jax

from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.noise import nig_freedom, whiten
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.sets import CredibleSets, credible_sets
from jaxstats.core.ibss.single_effect import Prior, SingleEffect, single_effect
from jaxstats.core.status import Status


def read_posterior(
    problem: Problem, prior: Prior, options: SusieOptions, state: State
) -> tuple[SingleEffect, jax.Array, CredibleSets]:
    """Return every effect's posterior, its prior variance (0 if it is null) and the sets."""
    effects, white = state.effects, whiten(problem, state.used)[0]
    # Relative, so that the units of X and y don't decide which effects count.
    share = (
        effects.V * problem.d.max() / (problem.n - 1) / (1 if options.nig else problem.y_variance)
    )
    active = share > options.prior_tol
    freedom = nig_freedom(problem, options)
    posterior = jax.vmap(functools.partial(single_effect, white, prior, freedom=freedom))(
        effects.xtr, effects.ratio * active, effects.noise
    )
    usable = active & (state.status <= Status.NOT_CONVERGED)
    given = posterior.alpha, posterior.null_alpha, usable, problem.gram
    sets = credible_sets(*jax.lax.stop_gradient((*given, options.coverage, options.min_abs_corr)))
    return posterior, active * effects.V * (posterior.sigma2 if options.nig else 1), sets
