"""Let a wide batch go on with its unfinished fits alone.

Under `vmap` a loop takes all replicates through as many steps as the slowest needs. Here, once
few are left, they are gathered into a narrower batch, and later into a narrower one still.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.extend.core import Jaxpr, jaxpr_as_fun

from jaxstats.study.jaxprs import as_one_step, with_steps_replaced

_NARROWING = 8
_STAGES = 3  # each compiles the loop's body again
_NARROWEST = 16


def with_narrowing_loops(jaxpr: Jaxpr) -> Jaxpr:
    """Return the same program, whose outermost loops narrow when it is batched."""
    changed: Jaxpr = with_steps_replaced(jaxpr, "while", _narrowing)
    return changed


def _narrowing(step: Any) -> Any:
    def loop(*given: Any) -> list[Any]:
        return list(step.primitive.bind(*given, **step.params))

    def in_batch(width: int, batched: list[bool], *given: Any) -> tuple[list[Any], list[bool]]:
        plain = jax.vmap(loop, [0 if flag else None for flag in batched])
        (traced,) = (s for s in jax.make_jaxpr(plain)(*given).eqns if s.primitive.name == "while")
        in_step = not _is_batched(traced)
        found = plain(*given) if in_step else _run(step.params, width, batched, given)
        return found, [True] * len(found)

    if _is_batched(step):  # by the method itself
        return step
    narrowing = custom_vmap(loop)
    narrowing.def_vmap(in_batch)
    return as_one_step(narrowing, step)


def _is_batched(loop: Any) -> bool:
    return bool(loop.params["cond_jaxpr"].out_avals[0].shape)


def _run(own: Any, width: int, batched: list[bool], given: Sequence[Any]) -> list[Any]:
    tested, count = own["cond_nconsts"], own["cond_nconsts"] + own["body_nconsts"]
    axes = [0 if flag else None for flag in batched[:count]]

    @functools.partial(jax.vmap, in_axes=(axes, 0))
    def unfinished(fixed: list[Any], state: list[Any]) -> Any:
        return jaxpr_as_fun(own["cond_jaxpr"])(*fixed[:tested], *state)[0]

    @functools.partial(jax.vmap, in_axes=(axes, 0, 0))
    def advance(fixed: list[Any], going: Any, state: list[Any]) -> list[Any]:
        new = jaxpr_as_fun(own["body_jaxpr"])(*fixed[tested:], *state)
        return [jax.lax.select(going, *pair) for pair in zip(new, state, strict=True)]

    def stage(fixed: list[Any], state: list[Any], left: int) -> list[Any]:
        narrower = len(state[0]) // _NARROWING
        narrower *= left > 1 and narrower >= _NARROWEST

        def step(both: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            new = advance(fixed, *both)
            return unfinished(fixed, new), new

        start = unfinished(fixed, state), state
        going, state = jax.lax.while_loop(lambda both: both[0].sum() > narrower, step, start)
        if not narrower:
            return state
        (places,) = jnp.nonzero(going, size=narrower, fill_value=-1)
        places = jnp.where(places < 0, going.argmin(), places)  # a finished one fills the rest
        few = [x if axis is None else x[places] for x, axis in zip(fixed, axes, strict=True)]
        ended = stage(few, [x[places] for x in state], left - 1)
        return [x.at[places].set(new) for x, new in zip(state, ended, strict=True)]

    pairs = zip(given[count:], batched[count:], strict=True)
    state = [x if flag else jax.lax.broadcast(x, (width,)) for x, flag in pairs]
    return stage(list(given[:count]), state, _STAGES)
