"""Control flow that skips work which the data don't need."""

from collections.abc import Callable
from typing import Any, cast

import jax
from jax.custom_batching import custom_vmap

from jaxstats.core import control
from jaxstats.core.numerics import select

_CACHED = 2**17  # elements that a batch may hold and still be quicker than a loop


@custom_vmap
def _anywhere(condition: jax.Array) -> jax.Array:
    return condition


@_anywhere.def_vmap
def _anywhere_in_batch(_size: int, _batched: Any, condition: jax.Array) -> tuple[Any, bool]:
    return _anywhere(condition.any()), False


def may_hold(condition: jax.Array) -> bool:
    """Say whether a condition holds, or could once it is no longer traced."""
    return isinstance(condition, jax.core.Tracer) or bool(condition)


def when[T](condition: jax.Array, update: Callable[[T], T], value: T) -> T:
    """Return `update(value)` if the condition holds, and `value` if not.

    Outside `jit` an unneeded update is not even compiled. Under `vmap`, where `lax.cond`
    would always run it, it runs only if some member of the batch needs it.
    """
    if not isinstance(condition, jax.core.Tracer):
        return update(value) if condition else value
    return control.cond(
        _anywhere(condition), lambda: select(condition, update(value), value), lambda: value
    )


def each[T](function: Callable[[Any], T], items: Any, size: int) -> T:
    """Map over the first axis: at once if the items, of `size` elements each, are small."""
    count = len(jax.tree.leaves(items)[0])
    if count == 1 or count * size <= _CACHED:
        return jax.vmap(function)(items)
    return cast(T, control.scan(lambda _, item: (None, function(item)), None, items)[1])
