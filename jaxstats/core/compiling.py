"""Compile kernels: under the settings that they are written for, and only so many at a time."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ParamSpec, TypeVar, cast

import jax

from jaxstats.core.control import vary_together

P = ParamSpec("P")
T = TypeVar("T")
# A program holds up to 20 MB and 400 of the 65,530 memory mappings that Linux allows a process.
KEPT_PROGRAMS = 48
# On a CPU these nearly halve the compile time. Programs of many small steps or of large matrix
# products run no slower, and others by about a sixth.
_QUICK: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
_LOCK, _THREAD = threading.Lock(), threading.local()
Wrapper = Callable[[Any, str, tuple[str, ...]], Any]  # takes a jitted kernel, its name and statics


def with_own_settings(function: Callable[P, T]) -> Callable[P, T]:
    """Trace with full-precision products (GPUs default to TF32) and NumPy's promotion.

    A derivative's rule is traced after its kernel has returned, and so needs this too.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return run


def kernel(*static: str, quick_compile: bool = False) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Compile a function like `jax.jit`, but forget the programs that were used longest ago.

    Args:
        *static: The arguments that are fixed at compile time.
        quick_compile: Outside a transformation, trade some speed for a shorter first call.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            leaves, structure = jax.tree.flatten((args, kwargs))
            wrap = getattr(_THREAD, "wrap", None)
            outermost = (quick_compile or wrap) and not _is_traced(leaves)
            how = (quick_compile, wrap) if outermost else (False, None)
            with _LOCK:
                program = _program(function, static, *how, structure, *map(_shape_of, leaves))
            return cast(T, program(*args, **kwargs))

        vars(run)["static"] = static
        return run

    return decorate


@contextlib.contextmanager
def wrapping_kernels(wrap: Wrapper) -> Iterator[None]:
    """Let this thread's calls of kernels, outside any transformation, go through a wrapper."""
    before, _THREAD.wrap = (
        getattr(_THREAD, "wrap", None),
        None if jax.config.jax_disable_jit else wrap,
    )
    try:
        yield
    finally:
        _THREAD.wrap = before


@functools.cache
def compiled_quickly(compiled: Callable[P, T]) -> Callable[P, T]:
    """Return the twin of a `kernel` that has `quick_compile` set."""
    made = vars(compiled)
    return kernel(*made["static"], quick_compile=True)(made["__wrapped__"])


def quick_compile_options(platform: str) -> dict[str, Any] | None:
    """Return the compiler's options, where they exist. Later versions of XLA have one emitter."""
    return _QUICK if platform == "cpu" and jax.__version_info__ < (0, 11) else None


@functools.lru_cache(KEPT_PROGRAMS)
def _program(
    function: Any, static: tuple[str, ...], quick: bool, wrap: Wrapper | None, *_signature: Hashable
) -> Any:
    """JAX keeps a program as long as its function lives, so each gets a function of its own."""

    @with_own_settings
    @functools.wraps(function)
    def own(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = vary_together((args, kwargs))
        return function(*args, **kwargs)

    options = quick_compile_options(jax.default_backend()) if quick else None
    jitted = jax.jit(own, static_argnames=static, compiler_options=options)
    name = f"{function.__module__}.{function.__qualname__} {options}"
    return jitted if wrap is None else wrap(jitted, name, static)


def _shape_of(leaf: Any) -> Hashable:
    return getattr(leaf, "shape", () if isinstance(leaf, int | float) else leaf)


def _is_traced(leaves: list[Any]) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in (*leaves, jax.device_put(_zero())))


@functools.cache
def _zero() -> jax.Array:
    with jax.ensure_compile_time_eval():
        zero: jax.Array = jax.device_put(0)
    return zero
