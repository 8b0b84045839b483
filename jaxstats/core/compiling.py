"""Trade a little speed at run time for a much shorter wait at the first call."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import jax

P = ParamSpec("P")
T = TypeVar("T")
# On a CPU these nearly halve the compile time. Programs of many small steps or of large matrix
# products run no slower, and others by about a sixth.
_HASTY: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}


def hasty_options(platform: str) -> dict[str, Any] | None:
    """Return the compiler's options, where they exist. Later versions of XLA have one emitter."""
    return _HASTY if platform == "cpu" and jax.__version_info__ < (0, 11) else None


@functools.cache
def hasty_alone(kernel: Callable[P, T], *static: str) -> Callable[P, T]:
    """Return a kernel's twin, which compiles hastily and can't be used inside a transformation."""
    options = hasty_options(jax.default_backend())
    return cast(Callable[P, T], jax.jit(kernel, static_argnames=static, compiler_options=options))


@functools.cache
def hasty(kernel: Callable[P, T], *static: str) -> Callable[P, T]:
    """Return a function that calls the kernel inside a transformation, and else its twin."""

    @functools.wraps(kernel)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves = [jax.device_put(0), *jax.tree.leaves((args, kwargs))]
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        return (kernel if traced else hasty_alone(kernel, *static))(*args, **kwargs)

    return run
