"""Trace a function into a form, which conditions can share, and the numbers that are its own."""

import collections
import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstats.core.compiling import KEPT_PROGRAMS, with_own_settings
from jaxstats.study import jaxprs
from jaxstats.study.fingerprint import digest

_PACKED = 4096  # arrays up to this size travel together, as each argument slows a call
_PLACED: weakref.WeakValueDictionary[Any, jax.Array] = weakref.WeakValueDictionary()


class Numbers(NamedTuple):
    """A function's constants."""

    packed: dict[str, Any]  # the small ones, end to end by type
    large: list[Any]


@dataclasses.dataclass(frozen=True)
class Form:
    """A function without its numbers. Equal forms are compiled once."""

    operations: str
    callbacks: tuple[int, ...]  # by id; `jaxpr` keeps them alive
    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    constants: tuple[Any, ...]  # the types of its first arguments, which are the numbers

    def bind(self, numbers: Numbers) -> Callable[..., list[Any]]:
        """Return the function of flat arrays that has these numbers."""
        large, used, constants = iter(numbers.large), collections.Counter[str](), []
        for aval in self.constants:
            if _is_packed(aval):
                kind = str(aval.dtype)
                start, used[kind] = used[kind], used[kind] + aval.size
                constants.append(numbers.packed[kind][start : used[kind]].reshape(aval.shape))
            else:
                constants.append(next(large))
        return functools.partial(jax.core.eval_jaxpr, self.jaxpr, (), *constants)


class Traced:
    """A traced function. In `output`, shapes stand for whatever depends on the replicate."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, whole: bool = False) -> None:
        """Trace on earlier outputs. With `whole`, constant results are computed too."""

        def flat(*leaves: Any) -> list[Any]:
            found, tree = jax.tree.flatten(_keep_order(function(*fill(arguments, leaves))))
            varies = [whole or isinstance(leaf, jax.core.Tracer) for leaf in found]
            pairs = list(zip(found, varies, strict=True))
            self.output = jax.tree.unflatten(tree, [_shape(x) if v else x for x, v in pairs])
            return [leaf for leaf, v in pairs if v]

        self._arguments = arguments
        closed = jax.make_jaxpr(with_own_settings(flat))(*slots(arguments))
        jaxpr, values = jaxprs.without_numbers(closed)
        operations, self.callbacks = jaxprs.structure(jaxpr)
        called = tuple(map(id, self.callbacks))
        constants = tuple(jaxpr.in_avals[: len(values)])
        self.form = Form(operations, called, jaxprs.with_exact_callbacks(jaxpr), constants)
        self._numbers = _pack(constants, values)
        self._placed: dict[Any, Numbers] = {}

    def fingerprint(self) -> str:
        """Return a hash that changes with what the function computes."""
        leaves, tree = jax.tree.flatten(self.output)
        fixed = [None if _is_slot(leaf) else leaf for leaf in leaves]
        return digest(self.form.operations, self.callbacks, self._numbers, fixed, tree)

    def numbers(self, device: Any) -> Numbers:
        """Return the constants on a device, where equal large arrays are held once."""
        if device not in self._placed:
            large = [_place(array, device) for array in self._numbers.large]
            self._placed[device] = Numbers(jax.device_put(self._numbers.packed, device), large)
        return self._placed[device]

    def run(self, device: Any, *arguments: Any) -> Any:
        """Compute the function for one replicate."""
        pairs = zip(jax.tree.leaves(self._arguments), jax.tree.leaves(arguments), strict=True)
        leaves = [leaf for traced, leaf in pairs if _is_slot(traced)]
        found = _alone(self.form)(self.numbers(device), *leaves)
        return fill(self.output, jax.block_until_ready(found))


def slots(tree: Any) -> list[jax.ShapeDtypeStruct]:
    """Return the shapes of what depends on the replicate."""
    return [leaf for leaf in jax.tree.leaves(tree) if _is_slot(leaf)]


def fill(tree: Any, leaves: Sequence[Any]) -> Any:
    """Put arrays in the places of a tree's shapes."""
    following = iter(leaves)
    return jax.tree.map(lambda leaf: next(following) if _is_slot(leaf) else leaf, tree)


def size(tree: Any) -> int:
    """Return the bytes of the arrays or shapes in a tree, and at least 1."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype"))
    return max(sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in arrays), 1)


@functools.lru_cache(KEPT_PROGRAMS)
def _alone(form: Form) -> Any:
    return jax.jit(with_own_settings(lambda numbers, *leaves: form.bind(numbers)(*leaves)))


def _pack(avals: Sequence[Any], values: list[Any]) -> Numbers:
    small, large = collections.defaultdict(list), []
    for aval, value in zip(avals, values, strict=True):
        # Cast, as JAX remembers a NumPy array's type from a trace in double precision.
        array = np.asarray(value, aval.dtype) if isinstance(aval.dtype, np.dtype) else value
        if _is_packed(aval):
            small[str(aval.dtype)].append(array.ravel())
        else:
            large.append(array)
    return Numbers({kind: np.concatenate(arrays) for kind, arrays in small.items()}, large)


def _place(array: Any, device: Any) -> jax.Array:
    key = digest(array), device
    if (placed := _PLACED.get(key)) is None:
        placed = _PLACED[key] = jax.device_put(array, device, may_alias=False)
    return placed


def _keep_order(tree: Any) -> Any:
    """JAX sorts the keys of a plain dictionary."""

    def convert(node: Any) -> Any:
        if type(node) is not dict:
            return node
        return collections.OrderedDict((key, _keep_order(value)) for key, value in node.items())

    return jax.tree.map(convert, tree, is_leaf=lambda node: type(node) is dict)


def _shape(leaf: Any) -> jax.ShapeDtypeStruct:
    aval = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _is_slot(leaf: Any) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)


def _is_packed(aval: Any) -> bool:
    return isinstance(aval.dtype, np.dtype) and aval.size <= _PACKED
