"""Hash what a Python function does: its code, and all that it refers to."""

import dis
import functools
import hashlib
import importlib.machinery
import importlib.metadata
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.runner.files import file_hash

_SCRIPTS = ".py", ".r", ".sh", ".jl", ".pl", ".m"  # that a subprocess may run
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PLAIN = type(None), bool, int, float, complex, bytes, type(...), jax.tree_util.PyTreeDef, np.dtype


def digest(*values: Any) -> str:
    """Return a hash of values and functions that is the same in every process."""
    return _digest(values, {})


def _digest(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, str):
        return repr(value) + "".join(map(_script, {value: 0, **dict.fromkeys(value.split())}))
    if id(value) not in seen:
        seen[id(value)] = value, "itself"  # held, so that its id is not used again
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            found = hashlib.sha256(f"{value.dtype}{value.shape}".encode())
            found.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            parts = [_digest(part, seen) for part in _parts(value)]
            parts = sorted(parts) if isinstance(value, set | frozenset) else parts
            found = hashlib.sha256(repr([type(value).__name__, parts]).encode())
        seen[id(value)] = value, found.hexdigest()[:32]
    return seen[id(value)][1]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | set | frozenset):
        yield from value
    elif isinstance(value, dict | types.MappingProxyType):
        yield from value.items()
    elif isinstance(value, os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, jax.Array):
        yield as_numpy(value)
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, types.FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, types.ModuleType):
        yield _release(value.__name__) or _source(getattr(value, "__file__", None))
    elif isinstance(value, type):
        yield value.__qualname__, (release := _release(value.__module__))
        if not release:
            yield value.__bases__
            kept = {k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"}
            yield {name: member for name, member in kept.items() if name != "_abc_impl"}
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif isinstance(value, staticmethod | classmethod) or "__wrapped__" in _attributes(value):
        yield value.__wrapped__
    else:
        yield type(value)
        try:
            state = value.__reduce_ex__(4)
        except Exception:  # a lock or an open file has no content to compare
            return
        yield from (list(part) if isinstance(part, Iterator) else part for part in state)


def _attributes(value: Any) -> Any:
    return getattr(value, "__dict__", ())


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    code, release = function.__code__, _release(function.__globals__.get("__name__") or "")
    if release and "<locals>" not in code.co_qualname:
        yield release, function.__module__, function.__qualname__
        return
    yield code, function.__defaults__, function.__kwdefaults__, release
    steps = list(_instructions(code))
    names = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
    used = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if not release:
        read = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        used += [
            function.__globals__.get(name) for name in dict.fromkeys(read) if name != "__file__"
        ]
        folder = Path(code.co_filename).parent
        yield [_script(str(folder / s.argval)) for s in steps if isinstance(s.argval, str)]
        yield [_imported(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    for value in used:
        yield value
        if isinstance(value, types.ModuleType) and not _release(value.__name__):
            yield [vars(value).get(name) for name in names]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _imported(module: str) -> str:
    """Describe a module that a function imports itself, and that may not be loaded yet."""
    top, *inner = module.split(".")
    spec = importlib.machinery.PathFinder.find_spec(top) if top else None
    if top in sys.stdlib_module_names or top == "jaxstats" or spec is None:
        return top
    if (spec.origin or "").startswith(_INSTALLED):
        return _version(top)
    folders = spec.submodule_search_locations or ()
    files = [Path(folder, *inner).with_suffix(".py") for folder in folders if inner]
    return "".join(_source(file) for file in [spec.origin, *files])


def _release(module: str) -> str:
    """Name the installed package of a module, or return nothing for the user's own code."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names or top == "jaxstats":
        return top
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return _version(top) if top != "__main__" and file.startswith(_INSTALLED) else ""


@functools.cache
def _version(top: str) -> str:
    names = sorted(_distributions().get(top, []))
    return " ".join([top, *map(importlib.metadata.version, names)])


_distributions = functools.cache(importlib.metadata.packages_distributions)


def _script(word: str) -> str:
    return _source(word) if word.lower().endswith(_SCRIPTS) else ""


def _source(file: str | Path | None) -> str:
    return file_hash(Path(file)) if file and os.path.isfile(file) else ""  # noqa: PTH113


def as_numpy(leaf: Any) -> np.ndarray:
    """Copy an array to the host. A random key becomes its data."""
    is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.array(jax.random.key_data(leaf) if is_key else leaf)
