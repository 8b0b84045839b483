"""The derivative of a failed fit: NaN wherever it is used, and zero where it is masked."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, cast

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxstats.core.compiling import with_own_settings
from jaxstats.core.control import varying_axes
from jaxstats.core.implicit import along_moving
from jaxstats.core.status import Status


class _HasStatus(Protocol):
    @property
    def status(self) -> jax.Array: ...


def guard_derivatives[T: _HasStatus](fit: Callable[..., T], *inputs: Any) -> T:
    """Return `fit(*inputs)`. Unless its status is OK, no derivative passes through its steps.

    `fit` must not close over anything that is differentiated.
    """
    guarded = jax.custom_jvp(fit)

    @functools.partial(guarded.defjvp, symbolic_zeros=True)
    @with_own_settings
    def _(primals: Any, tangents: Any) -> tuple[T, T]:
        of_moving, moving, directions = along_moving(lambda x: fit(*x), primals, tangents)
        result, push = jax.linearize(of_moving, moving)
        ok = result.status == Status.OK
        if any(x.ndim > 1 for x in moving):  # a shared matrix is not masked, so 0 × NaN must go
            push = jax.tree.map(lambda held: _masked(held, held, ok, 1), push)
        passed = push([_masked(v, x, ok, 0) for v, x in zip(directions, moving, strict=True)])
        spoilt = jnp.where(ok, 0, sum(_nan_unless_zero.bind(v).sum() for v in directions))

        def finish(tangent: Any) -> Any:
            if tangent.dtype == jax.dtypes.float0:
                return tangent
            nan = _nan_unless_zero.bind(jnp.broadcast_to(spoilt, tangent.shape))
            return jnp.where(ok, tangent, nan.astype(tangent.dtype))

        return result, cast(T, jax.tree.map(finish, passed))

    return guarded(*inputs)


def _masked(values: Any, primal: Any, ok: jax.Array, fill: int) -> Any:
    constant = varying_axes(values) != varying_axes(ok)
    if constant or not jnp.issubdtype(jnp.result_type(values), jnp.floating):
        return values
    if jnp.ndim(primal) > 1:
        ok = _unless_shared(ok, jax.lax.stop_gradient(primal))
    return jnp.where(ok, values, fill)


@custom_vmap
def _unless_shared(ok: jax.Array, matrix: jax.Array) -> jax.Array:
    return ok


@_unless_shared.def_vmap
def _in_batch(_: int, batched: list[bool], ok: jax.Array, matrix: jax.Array) -> tuple[Any, bool]:
    """Masking a matrix that a batch shares would copy it for each member."""
    return (ok, batched[0]) if batched[1] or not batched[0] else (ok.any(), False)


def _spoil(values: jax.Array) -> jax.Array:
    return jnp.where(values == 0, values, jnp.nan)


# A product with NaN, but for 0 × NaN = 0. It is its own transpose.
_nan_unless_zero = Primitive("nan_unless_zero")
_nan_unless_zero.def_impl(_spoil)
_nan_unless_zero.def_abstract_eval(lambda values: values)
mlir.register_lowering(_nan_unless_zero, mlir.lower_fun(_spoil, multiple_results=False))
ad.deflinear2(_nan_unless_zero, lambda cotangent, _: [_nan_unless_zero.bind(cotangent)])
batching.defvectorized(_nan_unless_zero)
