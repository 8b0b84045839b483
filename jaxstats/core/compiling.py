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
def hasty(kernel: Callable[P, T], *static: str) -> Callable[P, T]:
    """Return a kernel's twin, which compiles hastily when called outside any transformation."""

    @functools.cache
    def alone() -> Any:
        options = hasty_options(jax.default_backend())
        return jax.jit(kernel, static_argnames=static, compiler_options=options)

    @functools.wraps(kernel)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves = [jax.device_put(0), *jax.tree.leaves((args, kwargs))]
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        return cast(T, (kernel if traced else alone())(*args, **kwargs))

    return run
