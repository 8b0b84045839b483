"""Compare JAX's traced programs, take the numbers out of them, and replace their steps."""

import hashlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var, jaxprs_in_params

from jaxstats.study.fingerprint import digest


class Structure(NamedTuple):
    """Programs with the same structure compute the same from the same constants."""

    operations: str
    callbacks: tuple[Any, ...]


_KNOWN: weakref.WeakKeyDictionary[Jaxpr, Structure] = weakref.WeakKeyDictionary()


def structure(jaxpr: Jaxpr) -> Structure:
    """Hash a program's operations, and list the Python functions that it calls."""
    if jaxpr in _KNOWN:  # JAX keeps the trace of a jitted function, so most are
        return _KNOWN[jaxpr]
    callbacks: list[Any] = []
    numbers: dict[Any, int] = {}

    def variable(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return str(atom.aval), np.asarray(atom.val).tobytes()
        if atom in numbers:
            return numbers[atom]
        numbers[atom] = len(numbers)
        return atom.aval.str_short()

    def parameter(value: Any) -> Any:
        if isinstance(value, Jaxpr):
            callbacks.extend((inner := structure(value)).callbacks)
            return inner.operations, value.consts and digest(value.consts)
        if isinstance(value, tuple | list):
            return list(map(parameter, value))
        # An array prints only in part, and an address differs between processes.
        by_content = isinstance(value, np.ndarray | jax.Array) or " at 0x" in (text := repr(value))
        return digest(value) if by_content else text

    lines: list[Any] = [len(jaxpr.constvars), *map(variable, [*jaxpr.constvars, *jaxpr.invars])]
    for step in jaxpr.eqns:
        name, given = step.primitive.name, dict(step.params)
        if "callback" in given:
            callbacks.append(given.pop("callback"))
        if name.startswith(("custom_jvp", "custom_vjp", "custom_vmap")):
            # Their rules only say how to transform what the inner program computes.
            given = {key: v for key, v in given.items() if isinstance(v, Jaxpr)}
        given.pop("name", None)
        settings = [(key, parameter(value)) for key, value in sorted(given.items())]
        lines.append((name, settings, [*map(variable, [*step.invars, *step.outvars])]))
    lines.append([*map(variable, jaxpr.outvars)])
    found = Structure(hashlib.sha256(repr(lines).encode()).hexdigest(), tuple(callbacks))
    _KNOWN[jaxpr] = found
    return found


def without_numbers(jaxpr: Jaxpr) -> tuple[Jaxpr, list[Any]]:
    """Make a program's constants and written numbers its first arguments, and return those."""
    names, values = list(jaxpr.constvars), list(jaxpr.consts)

    def lift(atom: Any) -> Any:
        if not isinstance(atom, Literal):
            return atom
        names.append(Var(atom.aval))
        values.append(atom.val)
        return names[-1]

    steps = [step.replace(invars=[*map(lift, step.invars)]) for step in jaxpr.eqns]
    outputs = [*map(lift, jaxpr.outvars)]
    inputs = [*names, *jaxpr.invars]
    return jaxpr.replace(constvars=[], invars=inputs, eqns=steps, outvars=outputs), values


def with_steps_replaced(value: Any, name: str, replace: Callable[[Any], Any]) -> Any:
    """Replace each outermost step that has this name, in a program and those within it."""
    if type(value) is tuple:
        return tuple(with_steps_replaced(each, name, replace) for each in value)
    if not isinstance(value, Jaxpr) or all(s.primitive.name != name for s in steps_within(value)):
        return value

    def within(step: Any) -> Any:
        changed = {key: with_steps_replaced(v, name, replace) for key, v in step.params.items()}
        return step.replace(params=changed)

    return value.replace(
        eqns=[replace(step) if step.primitive.name == name else within(step) for step in value.eqns]
    )


def steps_within(jaxpr: Jaxpr) -> Iterator[Any]:
    """Yield a program's steps, and those of its loops, branches and calls."""
    for step in jaxpr.eqns:
        yield step
        for inner in jaxprs_in_params(step.params):
            yield from steps_within(inner)


def as_one_step(function: Callable[..., Any], step: Any) -> Any:
    """Return a step that computes a function in the place of another step."""
    (call,) = jax.make_jaxpr(jax.jit(function))(*(atom.aval for atom in step.invars)).eqns
    return call.replace(invars=step.invars, outvars=step.outvars)


def with_exact_callbacks(jaxpr: Jaxpr) -> Any:
    """Make every `pure_callback` in a program keep its precision.

    XLA may call back on a thread of its own, where JAX knows nothing of the study's precision
    and rounds to 32 bits. So wider numbers cross as pairs of 32-bit words.
    """
    calls_back = structure(jaxpr).callbacks
    return with_steps_replaced(jaxpr, "pure_callback", _in_words) if calls_back else jaxpr


def _in_words(step: Any) -> Any:
    given, wanted = ([atom.aval for atom in atoms] for atoms in (step.invars, step.outvars))
    x64 = jax.dtypes.canonicalize_dtype(float) == np.float64

    def pack(values: Any) -> Any:
        return values[..., None].view(np.uint32) if values.dtype.itemsize > 4 else values

    def unpack(words: Any, aval: Any) -> Any:
        return words.view(aval.dtype)[..., 0] if aval.dtype.itemsize > 4 else words

    def on_host(*words: Any) -> list[Any]:
        with jax.enable_x64(x64):
            found = step.params["callback"](*map(unpack, map(np.array, words), given))
            return [
                pack(np.array(v, a.dtype, order="C")) for v, a in zip(found, wanted, strict=True)
            ]

    def call(*values: Any) -> list[Any]:
        shapes = [jax.eval_shape(pack, aval) for aval in wanted]
        method = step.params["vmap_method"] or "sequential"
        words = (pack(jnp.asarray(value)) for value in values)
        return [
            *map(unpack, jax.pure_callback(on_host, shapes, *words, vmap_method=method), wanted)
        ]

    return as_one_step(call, step)
