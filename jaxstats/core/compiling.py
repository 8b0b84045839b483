"""Compile kernels: under the settings that they are written for, and only so many at a time."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, cast

import jax
from jax.extend.core import get_opaque_trace_state

from jaxstats.core.control import vary_together

# A program holds up to 20 MB and 400 of the 65,530 memory mappings that Linux allows a process.
KEPT_PROGRAMS = 48
_LOCK, _THREAD = threading.Lock(), threading.local()
Wrapper = Callable[[Any, str, tuple[str, ...]], Any]  # takes a jitted kernel, its name and statics
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def with_own_settings[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Trace with full-precision products (GPUs default to TF32) and NumPy's promotion.

    A derivative's rule is traced after its kernel has returned, and so needs this too. Float64 is
    always multiplied in full, and asking for that makes a CPU's product with a vector slow.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        kinds = {str(getattr(leaf, "dtype", "")) for leaf in jax.tree.leaves((args, kwargs))}
        double = jax.enable_x64.value and not kinds & {"float32", "float16", "bfloat16"}
        with (
            jax.default_matmul_precision(None if double else "highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return run


def kernel[**P, T](*static: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Compile a function like `jax.jit`, but forget the programs that were used longest ago.

    Args:
        *static: The arguments that are fixed at compile time.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            leaves, structure = jax.tree.flatten((args, kwargs))
            wrap = getattr(_THREAD, "wrap", None)
            wrap = None if wrap is None or get_opaque_trace_state() != _UNTRACED else wrap
            with _LOCK:
                program = _program(function, static, wrap, structure, *map(_shape_of, leaves))
            return cast(T, program(*args, **kwargs))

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


@functools.lru_cache(KEPT_PROGRAMS)
def _program(
    function: Any, static: tuple[str, ...], wrap: Wrapper | None, *_signature: Hashable
) -> Any:
    """JAX keeps a program as long as its function lives, so each gets a function of its own."""

    @with_own_settings
    @functools.wraps(function)
    def own(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = vary_together((args, kwargs))
        return function(*args, **kwargs)

    jitted = jax.jit(own, static_argnames=static)
    name = f"{function.__module__}.{function.__qualname__}"
    return jitted if wrap is None else wrap(jitted, name, static)


def _shape_of(leaf: Any) -> Hashable:
    return getattr(leaf, "shape", () if isinstance(leaf, int | float) else leaf)
