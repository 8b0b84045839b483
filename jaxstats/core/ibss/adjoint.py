"""Give a converged state the derivatives of the equations that it satisfies. It knows no model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxstats.core.ibss.coupling import others_times
from jaxstats.core.ibss.effect import Update, of_others, update_effect
from jaxstats.core.ibss.loop import State
from jaxstats.core.ibss.protocols import Evidence, Model
from jaxstats.core.implicit import differentiate_as, fixed_point

_Inputs = tuple[Model, jax.Array]  # and the tolerance


class _Point(NamedTuple):
    """The unknowns. Null effects are held at zero."""

    evidence: Evidence
    V: jax.Array
    parameters: Any


def with_derivatives(model: Model, state: State, tol: ArrayLike) -> State:
    """Return `state`, differentiable in the model."""
    tolerance, effects = jnp.minimum(jax.lax.stop_gradient(tol), 1e-4), state.effects
    inputs = model._replace(prior=model.prior.smooth()), tolerance
    found = _Point(effects.evidence, effects.used, state.used)
    sizes = found._replace(evidence=jax.vmap(lambda each: each.units())(found.evidence))
    units = jax.tree.map(lambda size: jnp.where(size == 0, 1, jnp.abs(size)), sizes)
    point = fixed_point(lambda *at: _sweep(*at)[0], found, inputs, units, tolerance)

    if model.likelihood.elbo_is_stationary:  # to first order the point's movement does not count
        elbo = differentiate_as(lambda given, at: _sweep(at, given)[1], state.elbo, inputs, point)
    else:
        elbo = differentiate_as(lambda both, _: _sweep(*both)[1], state.elbo, (point, inputs))
    V, parameters = differentiate_as(
        lambda at, _: (at.V, at.parameters), (effects.V, state.parameters), point
    )
    effects = effects._replace(evidence=point.evidence, used=point.V, V=V)
    return state._replace(effects=effects, used=point.parameters, parameters=parameters, elbo=elbo)


def _sweep(point: _Point, inputs: _Inputs) -> tuple[_Point, jax.Array]:
    """Update all effects at once, which has the same fixed points as one at a time."""
    model, tolerance = inputs
    likelihood = model.likelihood.given(point.parameters)
    model = model._replace(likelihood=likelihood)

    def update(evidence: Evidence, V: jax.Array) -> Update:
        return update_effect(model, evidence, model.prior.before(evidence, model.places, V))

    new = jax.vmap(update)(point.evidence, point.V)
    fitted = others_times(likelihood.gram, new.b, tolerance)
    found = likelihood.assess(new.b, fitted, new.share)

    def evidence(kept: jax.Array, others: jax.Array, fitted: jax.Array) -> Any:
        return jax.tree.map(lambda x: kept * x, likelihood.evidence(others, fitted))

    following = jax.vmap(evidence)(new.kept, of_others(new.b), fitted)
    return _Point(following, new.V, found.parameters), found.elbo
