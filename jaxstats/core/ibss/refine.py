"""Escape a local optimum by refitting without each credible set in turn."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxstats.core import control
from jaxstats.core.ibss.loop import State, ibss, start
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.core.ibss.posterior import read_posterior
from jaxstats.core.ibss.problem import Problem
from jaxstats.core.ibss.single_effect import Prior
from jaxstats.core.numerics import select
from jaxstats.core.status import Status

_MOST_ROUNDS = 100
_Round = tuple[State, jax.Array, jax.Array]


def refine(problem: Problem, prior: Prior, options: SusieOptions, fitted: State) -> State:
    """Return the fit of highest ELBO that is found from `fitted`."""
    fresh = start(problem, dataclasses.replace(options, L=len(fitted.effects.V), model_init=None))

    def refit(state: State, weights: jax.Array) -> tuple[State, None]:
        """Keep the effects' means, and restart all else."""
        begin = fresh._replace(effects=state.effects._replace(V=fresh.effects.V))
        total = weights.sum() + prior.null
        return ibss(problem, Prior(weights / total, prior.null / total), options, begin), None

    def one_round(carry: _Round) -> _Round:
        current, _, rounds = carry
        sets = read_posterior(problem, prior, options, current)[2]
        valid_first = jnp.argsort(~sets.valid)

        def try_without(i: jax.Array, best: State) -> State:
            others = prior.weights * ~sets.members[valid_first[i]]
            candidate, _ = control.scan(refit, fresh, jnp.stack([others, prior.weights]))
            better = (candidate.status <= Status.NOT_CONVERGED) & (candidate.elbo > best.elbo)
            return select(better, candidate, best)

        best = control.fori_loop(0, sets.valid.sum(), try_without, current)
        gain = best.elbo - current.elbo
        worth_more = gain > options.tol * jnp.maximum(1, jnp.abs(best.elbo))
        return select(gain > options.tol, best, current), worth_more, rounds + 1

    first = fitted, jnp.array(True), jnp.int32(0)
    return control.while_loop(lambda c: c[1] & (c[2] < _MOST_ROUNDS), one_round, first)[0]
