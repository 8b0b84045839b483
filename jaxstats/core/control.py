"""JAX's loops and branches, made to work under `shard_map`.

There a value's type says along which axes of the mesh it varies, and a loop's state or a branch's
result may not start as a constant and then vary. Elsewhere these are `jax.lax`'s own.
"""

from collections.abc import Callable
from typing import Any, cast

import jax
from jax.custom_batching import custom_vmap

from jaxstats.core.numerics import select

_Axes = frozenset[Any]


def while_loop[T](unfinished: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """Repeat `step` while `unfinished` holds."""
    axes = _axes(state, lambda: (unfinished(state), step(state)))
    return jax.lax.while_loop(unfinished, _varying(step, axes), _vary(state, axes))


def fori_loop[T](first: Any, stop: Any, step: Callable[[Any, T], T], state: T) -> T:
    """Apply `step(i, state)` for each i from `first` up to `stop`."""
    axes = _axes((stop, state), lambda: step(jax.numpy.asarray(first), state))
    return cast(T, jax.lax.fori_loop(first, stop, _varying(step, axes), _vary(state, axes)))


def scan[T](
    step: Callable[[T, Any], tuple[T, Any]], state: T, items: Any, unroll: bool = False
) -> tuple[T, Any]:
    """Carry a state along the first axis of `items`, and stack what else `step` returns."""
    axes = _axes((state, items), lambda: step(state, jax.tree.map(lambda rows: rows[0], items)))
    return jax.lax.scan(_varying(step, axes), _vary(state, axes), items, unroll=unroll)


def cond[T](condition: Any, chosen: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """Compute one of two branches."""
    axes = _axes(condition, lambda: (chosen(), otherwise()))
    return cast(T, jax.lax.cond(condition, _varying(chosen, axes), _varying(otherwise, axes)))


def shortcut[T](condition: Any, cheap: Callable[[], T], costly: Callable[[], T]) -> T:
    """Like `cond`, but a batch of `vmap` too computes `costly` only if some member needs it."""
    return cond(
        _for_all(condition), cheap, lambda: select(_if_batched(condition), cheap(), costly())
    )


@custom_vmap
def _for_all(condition: jax.Array) -> jax.Array:
    return condition


@custom_vmap
def _if_batched(condition: jax.Array) -> jax.Array:
    return condition & False


_for_all.def_vmap(lambda _, __, condition: (_for_all(condition.all(0)), False))
_if_batched.def_vmap(lambda _, __, condition: (condition, True))


def vary_together[T](tree: T) -> T:
    """Let every array vary along the axes that any does.

    The gradient of a shared input is then summed over devices once, and never inside a loop
    that each device leaves at another time.
    """
    return _vary(tree, _axes(tree, tuple))


def _axes(known: Any, result: Callable[[], Any]) -> _Axes:
    """A kernel's inputs all vary alike, so any value that varies shows every axis."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return frozenset()
    return varying_axes(known) or varying_axes(jax.eval_shape(result))


def varying_axes(tree: Any) -> _Axes:
    """Return the axes of the mesh along which any leaf varies."""
    types = (getattr(leaf, "aval", leaf) for leaf in jax.tree.leaves(tree))
    found = (getattr(each, "manual_axis_type", None) for each in types)
    return frozenset().union(*(each.varying for each in found if each is not None))


def _vary[T](tree: T, axes: _Axes) -> T:
    def vary(leaf: Any) -> Any:
        lacking = tuple(sorted(axes - varying_axes(leaf)))
        return jax.lax.pcast(leaf, lacking, to="varying") if hasattr(leaf, "shape") else leaf

    return cast(T, jax.tree.map(vary, tree)) if axes else tree


def _varying[T](function: Callable[..., T], axes: _Axes) -> Callable[..., T]:
    return (lambda *args: _vary(function(*args), axes)) if axes else function
