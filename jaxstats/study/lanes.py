"""Batch a function of tiny arrays with the replicates on the last axis.

`vmap` puts them first, so that a CPU's vector instructions run along five variables. Here they
run along the replicates. Any operation without a rule below is left to `vmap`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jaxstats.study import threefry

# XLA must keep the barriers below, and not hand such small sums to a library.
COMPILER_OPTIONS = {
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_experimental_ynn_fusion_type": "",
}
# XLA vectorises these only when they are not fused with others.
_APART = {"exp", "log", "erf_inv"}
_ELEMENTWISE = _APART | {
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "clamp", "square"),
    *("sqrt", "rsqrt", "log1p", "expm1", "pow", "integer_pow", "is_finite", "select_n"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "xor", "shift_right_logical"),
    *("convert_element_type", "stop_gradient"),
}
_ALONG_AXES = {  # that they name, and which a further one at the end leaves alone
    *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or"),
    *("argmax", "argmin", "cumsum", "squeeze", "rev", "split"),
}


class _Lanes(NamedTuple):
    """A value that differs between replicates. Any other stays as it is."""

    values: Any


def map_in_lanes(function: Callable[[jax.Array], Any], items: jax.Array) -> Any:
    """Return what `jax.vmap(function)(items)` does, for a vector of items."""
    one = jax.ShapeDtypeStruct((), items.dtype)
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(one)
    block = _Block(len(items))
    found = block.spread(block.call(closed, [_Lanes(items)]))
    return jax.tree.unflatten(jax.tree.structure(shapes), [jnp.moveaxis(x, -1, 0) for x in found])


class _Block:
    def __init__(self, width: int) -> None:
        self._width = width

    def call(self, jaxpr: Any, given: Sequence[Any]) -> list[Any]:
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *given], strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

        for step in jaxpr.eqns:
            known.update(zip(step.outvars, self._step(step, read(step.invars)), strict=True))
        return read(jaxpr.outvars)

    def spread(self, given: Sequence[Any], shape: tuple[int, ...] | None = None) -> list[Any]:
        """Return arrays with the replicates' axis, and if it is given, this shape before that."""

        def one(value: Any) -> Any:
            varies = isinstance(value, _Lanes)
            own = np.shape(value.values)[:-1] if varies else np.shape(value)
            full = own if shape is None else shape
            places = *range(len(own)), *[len(full)] * varies
            return lax.broadcast_in_dim(_bare(value), (*full, self._width), places)

        return [*map(one, given)]

    def _step(self, step: Any, given: list[Any]) -> list[Any]:
        name = step.primitive.name
        if not any(isinstance(value, _Lanes) for value in given):
            return _bind(step, given)
        if name in ("jit", "custom_jvp_call"):
            return self.call(step.params.get("jaxpr") or step.params["call_jaxpr"], given)
        rules = {"while": self._while, "scan": self._scan, "cond": self._cond}
        rules |= dict.fromkeys(("random_bits", "random_split", "random_fold_in"), self._random)
        found = rules.get(name, self._simple)(step, given)
        if found is None:
            axes = [-1 if isinstance(value, _Lanes) else None for value in given]
            found = jax.vmap(functools.partial(_bind, step), [axes], -1)([*map(_bare, given)])
        return _in_lanes(found)

    def _simple(self, step: Any, given: list[Any]) -> Any:
        name, own, first = step.primitive.name, step.params, _bare(given[0])
        shape = step.outvars[0].aval.shape if step.outvars else ()
        last, whole = len(shape), (*shape, self._width)
        if name in _APART:
            return lax.optimization_barrier(_bind(step, [lax.optimization_barrier(first)]))
        if name in _ELEMENTWISE:
            return _bind(step, self.spread(given, shape))
        if name in _ALONG_AXES or (name == "bitcast_convert_type" and first.shape == whole):
            return _bind(step, [first])
        if name == "concatenate":
            return _bind(step, lax.optimization_barrier(self.spread(given)))
        if name == "broadcast_in_dim":
            return [lax.broadcast_in_dim(first, whole, (*own["broadcast_dimensions"], last))]
        if name == "transpose":
            return [lax.transpose(first, (*own["permutation"], last))]
        if name == "reshape" and own["dimensions"] is None:
            return [first.reshape(whole)]
        if name == "slice":
            ends = (*own["start_indices"], 0), (*own["limit_indices"], self._width)
            return [lax.slice(first, *ends, own["strides"] and (*own["strides"], 1))]
        if name == "gather" and not isinstance(given[1], _Lanes):
            axes = own["dimension_numbers"]
            wider = {"slice_sizes": (*own["slice_sizes"], self._width)}
            wider["dimension_numbers"] = axes._replace(offset_dims=(*axes.offset_dims, last))
            return _bind(step, [lax.optimization_barrier(first), given[1]], **wider)
        if name == "dot_general" and jnp.issubdtype(kind := step.outvars[0].aval.dtype, float):
            factors = (x.astype(kind) for x in self.spread(given))
            return [_product(*factors, axes=own["dimension_numbers"]).reshape(whole)]
        return None

    def _random(self, step: Any, given: list[Any]) -> Any:
        keys, *data = self.spread(given)
        wanted = step.outvars[0].aval
        with step.ctx.manager:  # JAX's settings as they were when it was traced
            if keys.ndim > 1 or not threefry.is_default(keys):
                return None
        places = np.arange(wanted.size, dtype=np.uint32).reshape(*wanted.shape, 1)
        high, low = threefry.words(keys, data[0] if data else places)
        if step.primitive.name != "random_bits":
            return [jax.random.wrap_key_data(jnp.stack([high, low], -1), impl="threefry2x32")]
        if wanted.dtype == np.uint64:
            return [high.astype(np.uint64) << np.uint64(32) | low.astype(np.uint64)]
        return [(high ^ low).astype(wanted.dtype)]

    def _while(self, step: Any, given: list[Any]) -> Any:
        own = step.params
        tested, used, start = _cut(given, own["cond_nconsts"], own["body_nconsts"])

        def with_test(state: list[Any]) -> tuple[Any, list[Any]]:
            return self.spread(self.call(own["cond_jaxpr"], tested + _in_lanes(state)))[0], state

        def advance(both: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            going, old = both
            new = self.spread(self.call(own["body_jaxpr"], used + _in_lanes(old)))
            return with_test(self._select(going, [old, new]))

        return lax.while_loop(lambda both: both[0].any(), advance, with_test(self.spread(start)))[1]

    def _scan(self, step: Any, given: list[Any]) -> Any:
        own = step.params
        used, start, items = _cut(given, *map(len, own["ft_in"].unpack()[:2]))

        def advance(state: list[Any], item: list[Any]) -> Any:
            found = self.spread(self.call(own["jaxpr"], used + _in_lanes(state) + item))
            return found[: len(start)], found[len(start) :]

        settings = own["length"], own["reverse"], own["unroll"]
        state, stacked = lax.scan(advance, self.spread(start), items, *settings)
        return state + stacked

    def _cond(self, step: Any, given: list[Any]) -> Any:
        if not isinstance(given[0], _Lanes):
            return None
        branches = [self.spread(self.call(each, given[1:])) for each in step.params["branches"]]
        return self._select(given[0].values, branches)

    def _select(self, which: Any, choices: list[list[Any]]) -> list[Any]:
        return [
            lax.select_n(*self.spread([_Lanes(which)], cases[0].shape[:-1]), *cases)
            for cases in zip(*choices, strict=True)
        ]


def _product(*factors: jax.Array, axes: Any) -> jax.Array:
    """Multiply and add, since a library's matrix product wants the batch first."""

    def arranged(x: jax.Array, summed: Any, shared: Any) -> jax.Array:
        free = [axis for axis in range(x.ndim - 1) if axis not in (*summed, *shared)]
        sizes = (math.prod(x.shape[axis] for axis in some) for some in (summed, shared, free))
        return x.transpose(*summed, *shared, *free, x.ndim - 1).reshape(*sizes, x.shape[-1])

    left, right = map(arranged, factors, *axes)
    return (left[:, :, :, None] * right[:, :, None]).sum(0)


def _bind(step: Any, arrays: Sequence[Any], **changes: Any) -> list[Any]:
    primitive = step.primitive
    with step.ctx.manager:
        found = primitive.bind(*arrays, **primitive.get_bind_params(step.params | changes))
    return list(found) if primitive.multiple_results else [found]


def _cut(values: list[Any], first: int, second: int) -> tuple[list[Any], list[Any], list[Any]]:
    return values[:first], values[first : first + second], values[first + second :]


def _in_lanes(arrays: Sequence[Any]) -> list[Any]:
    return [*map(_Lanes, arrays)]


def _bare(value: Any) -> Any:
    return value.values if isinstance(value, _Lanes) else value
