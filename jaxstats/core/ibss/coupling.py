"""What the other effects explain of each one's X'r, as a primitive that stays sparse.

Tangents and cotangents of an effect are as concentrated as the effect is. JAX cannot
transpose the loop that exploits this, but by symmetry the transpose is the same loop.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxstats.core.compiling import with_own_settings
from jaxstats.core.control import vary_together
from jaxstats.core.ibss.effect import of_others
from jaxstats.core.ibss.loop import SPARSE_FROM
from jaxstats.core.ibss.operators import Gram
from jaxstats.core.ibss.protocols import Operator
from jaxstats.core.products import combine_rows

_product = Primitive("others_times")


def others_times(gram: Operator, b: jax.Array, tolerance: jax.Array) -> jax.Array:
    """Return, for each row of b, G times the sum of the other rows, to a relative `tolerance`."""
    if not isinstance(gram, Gram) or b.shape[1] <= SPARSE_FROM:
        return of_others(jax.vmap(gram.times)(b))
    cutoff = (tolerance / b.shape[1] ** 0.5).astype(b.dtype)
    operands = vary_together((gram.scale * b, gram.matrix, cutoff))
    product: jax.Array = _product.bind(*operands, transposed=False)
    return gram.scale * product


def _dense(weights: jax.Array, matrix: jax.Array, transposed: bool) -> jax.Array:
    return of_others(jnp.matmul(weights, matrix.T if transposed else matrix, precision="highest"))


@with_own_settings
def _sparse(weights: jax.Array, matrix: jax.Array, cutoff: jax.Array, transposed: bool) -> Any:
    def skip_light_rows() -> jax.Array:
        heavy = jnp.where(jnp.abs(weights) < cutoff * jnp.abs(weights).max(), 0, weights)
        return of_others(jax.lax.map(lambda row: combine_rows(row, matrix, sparse=True), heavy))

    return jax.lax.platform_dependent(
        cpu=skip_light_rows, default=lambda: _dense(weights, matrix, transposed)
    )


def _along_weights(tangent: Any, _: Any, matrix: Any, cutoff: Any, transposed: bool) -> Any:
    return _product.bind(tangent, matrix, cutoff, transposed=transposed)


def _along_matrix(tangent: Any, weights: Any, _: Any, cutoff: Any, transposed: bool) -> Any:
    return _dense(weights, tangent, transposed)  # a tangent need not be symmetric


def _transpose(cotangent: Any, _: Any, matrix: Any, cutoff: Any, transposed: bool) -> Any:
    if isinstance(cotangent, ad.Zero):
        return None, None, None
    return _product.bind(cotangent, matrix, cutoff, transposed=not transposed), None, None


def _batch(arguments: Any, axes: Any, transposed: bool) -> Any:
    size = next(x.shape[axis] for x, axis in zip(arguments, axes, strict=True) if axis is not None)
    dense: Any = jax.vmap(lambda w, m, _: _dense(w, m, transposed), tuple(axes), axis_size=size)
    return dense(*arguments), 0


_product.def_impl(jax.jit(_sparse, static_argnames="transposed"))
_product.def_abstract_eval(lambda weights, *_, transposed: weights)
mlir.register_lowering(_product, mlir.lower_fun(_sparse, multiple_results=False))
ad.defjvp(_product, _along_weights, _along_matrix, None)
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch
