"""Escape a local optimum by refitting without each credible set in turn."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core import control
from jaxstats.core.ibss.loop import State, run
from jaxstats.core.ibss.protocols import Model
from jaxstats.core.ibss.sets import CredibleSets
from jaxstats.core.numerics import select
from jaxstats.core.status import Status

_MOST_ROUNDS = 100
_Round = tuple[State, jax.Array, jax.Array]


def refine(
    model: Model,
    fresh: State,
    fitted: State,
    sets_of: Callable[[State], CredibleSets],
    tol: ArrayLike,
    max_iter: ArrayLike,
) -> State:
    """Return the fit of highest ELBO that is found from `fitted`. Each try starts `fresh`."""
    places = model.places

    def refit(state: State, weights: jax.Array) -> tuple[State, None]:
        """Keep the effects' means, and restart all else."""
        begin = fresh._replace(effects=state.effects._replace(V=fresh.effects.V))
        total = weights.sum() + places.null
        allowed = places._replace(weights=weights / total, null=places.null / total)
        return run(model._replace(places=allowed), begin, tol, max_iter), None

    def one_round(carry: _Round) -> _Round:
        current, _, rounds = carry
        sets = sets_of(current)
        valid_first = jnp.argsort(~sets.valid)

        def try_without(i: jax.Array, best: State) -> State:
            others = places.weights * ~sets.members[valid_first[i]]
            candidate, _ = control.scan(refit, fresh, jnp.stack([others, places.weights]))
            better = (candidate.status <= Status.NOT_CONVERGED) & (candidate.elbo > best.elbo)
            return select(better, candidate, best)

        best = control.fori_loop(0, sets.valid.sum(), try_without, current)
        gain = best.elbo - current.elbo
        worth_more = gain > tol * jnp.maximum(1, jnp.abs(best.elbo))
        return select(gain > tol, best, current), worth_more, rounds + 1

    first = fitted, jnp.array(True), jnp.int32(0)
    return control.while_loop(lambda c: c[1] & (c[2] < _MOST_ROUNDS), one_round, first)[0]
