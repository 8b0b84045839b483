"""Keep compiled kernels between processes. Unlike JAX's own cache, this also saves the tracing.

A program is machine code, so it is read only from a folder that nobody else can write.
"""

import contextlib
import ctypes
import functools
import hashlib
import inspect
import os
import platform
import threading
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, cast

import jax
import jaxlib.version
import numpy as np

from jaxstats.runner.compile_cache import cache_folder
from jaxstats.runner.files import atomic_path
from jaxstats.runner.hardware import current_device
from jaxstats.runner.pool import visible_cores

MOST_BYTES = 2**29
_PACKAGE = Path(__file__).parents[1]


class StoredKernel:
    """Is called like the jitted function that it wraps."""

    def __init__(self, jitted: Any, name: str, static: tuple[str, ...]) -> None:
        self._jitted, self._name, self._static = jitted, name, static
        self._static_places = {
            i
            for i, each in enumerate(inspect.signature(jitted).parameters.values())
            if each.name in static and each.kind != each.KEYWORD_ONLY
        }
        self._programs: dict[Hashable, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        fixed = [args[i] for i in sorted(self._static_places) if i < len(args)]
        fixed += [kwargs[name] for name in self._static if name in kwargs]
        given = [value for i, value in enumerate(args) if i not in self._static_places]
        named = {name: value for name, value in kwargs.items() if name not in self._static}
        leaves = jax.tree.leaves((given, named))
        key = current_device(), *fixed, *map(_type_of, leaves)
        with self._lock:
            if key not in self._programs:
                shapes = jax.tree.map(np.shape, (given, named))
                described = f"{self._name} {key} {shapes} {jax.tree.structure((given, named))}"
                self._programs[key] = _fetch(
                    described, lambda: self._jitted.lower(*args, **kwargs).compile(_options(leaves))
                )
                _release_memory()
        return self._programs[key](*given, **named)


def _options(leaves: list[Any]) -> dict[str, Any]:
    """On a CPU, LLVM's first level gives code as quick as its third, and sooner.

    XLA's library of kernels serves only products of narrow matrices, at which it is quickest.
    Its sums queue work for threads that other fits are using, which can take gigabytes.
    """
    if current_device().platform != "cpu":
        return {}
    narrow = any(np.ndim(leaf) > 1 and leaf.dtype in (np.int8, np.float32) for leaf in leaves)
    return {
        "xla_backend_optimization_level": int(
            not jax.config.values["jax_disable_most_optimizations"]
        ),
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" * narrow,
    }


def _release_memory() -> None:
    """The compiler's freed memory is so scattered that glibc keeps it, and a process would grow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _type_of(leaf: Any) -> tuple[Any, bool]:
    return getattr(leaf, "dtype", type(leaf)), getattr(leaf, "weak_type", False)


def _fetch(described: str, compile: Callable[[], jax.stages.Compiled]) -> jax.stages.Compiled:
    """Load a program, or else compile and store it. No fault of the store stops a fit."""
    folder = cache_folder()
    if folder is None or " at 0x" in described:  # an address means nothing to the next process
        return compile()
    key = hashlib.sha256(f"{_surroundings()} {_settings()} {described}".encode()).hexdigest()
    path = folder / f"{key[:40]}.program"
    with contextlib.suppress(Exception):  # absent, damaged, or refused by the runtime
        return _load(path)
    compiled = compile()
    if jax.config.jax_compilation_cache_dir:  # what came from there would be stored incomplete
        return compiled
    with contextlib.suppress(Exception):  # a full disk, or a backend that cannot serialise
        _store(path, compiled)
    return compiled


def _load(path: Path) -> jax.stages.Compiled:
    import pickle

    from jax.experimental.serialize_executable import deserialize_and_load

    content = zlib.decompress(path.read_bytes())  # which checks its sum
    device = current_device()
    if b"lapack_" in content:
        _link_lapack()
    program, inputs, outputs = pickle.loads(content)
    loaded = deserialize_and_load(program, inputs, outputs, device.client, [device])
    with contextlib.suppress(OSError):
        path.touch()
    return cast(jax.stages.Compiled, loaded)


def _store(path: Path, compiled: jax.stages.Compiled) -> None:
    import pickle

    from jax.experimental.serialize_executable import serialize

    with atomic_path(path) as scratch:
        scratch.write_bytes(zlib.compress(pickle.dumps(serialize(compiled)), 1))
    kept, room = [(each.stat(), each) for each in path.parent.glob("*.program")], MOST_BYTES
    for found, each in sorted(kept, key=lambda pair: -pair[0].st_mtime):
        if (room := room - found.st_size) < 0:
            each.unlink(missing_ok=True)


@functools.cache
def _link_lapack() -> None:
    """JAX looks LAPACK's routines up only when it lowers a call to one."""
    matrix = jax.ShapeDtypeStruct((1, 1), np.float32)
    factor = functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False)
    jax.jit(factor).trace(matrix).lower(lowering_platforms=("cpu",))


def _settings() -> str:
    values = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    device = current_device()
    return f"{sorted(values.items())} {device.device_kind} {device.client.platform_version}"


@functools.cache
def _surroundings() -> str:
    """Describe all else that a program depends on: the source, the compiler and the processor."""
    source = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        source.update(path.read_bytes())
    processor = [platform.machine()]
    try:
        with Path("/proc/cpuinfo").open() as lines:
            processor.append(next(x for x in lines if x.startswith(("flags", "Features"))))
    except (OSError, StopIteration):
        processor.append(platform.node())
    versions = (
        platform.python_version(),
        jax.__version__,
        jaxlib.version.__version__,
        np.__version__,
    )
    threads = visible_cores(), os.environ.get("PJRT_NPROC")
    return f"{source.hexdigest()} {versions} {processor} {threads} {os.environ.get('XLA_FLAGS')}"
