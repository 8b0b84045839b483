"""weights @ matrix for a symmetric matrix, as a primitive that stays sparse in every derivative.

Tangents and cotangents of an effect are as concentrated as the effect is. JAX cannot
transpose the loop that exploits this, but by symmetry the transpose is the same loop.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxstats.core.ibss.products import combine_rows

_product = Primitive("symmetric_product")


def symmetric_product(weights: jax.Array, matrix: jax.Array, cutoff: jax.Array) -> jax.Array:
    """Return weights @ matrix, skipping weights below `cutoff` times the largest of their row."""
    result: jax.Array = _product.bind(weights, matrix, cutoff, transposed=False)
    return result


def _dense(weights: jax.Array, matrix: jax.Array, transposed: bool) -> jax.Array:
    return jnp.matmul(weights, matrix.T if transposed else matrix, precision="highest")


def _sparse(weights: jax.Array, matrix: jax.Array, cutoff: jax.Array, transposed: bool) -> Any:
    def one(row: jax.Array) -> Any:
        largest = jnp.abs(row).max()
        heavy = jnp.where(jnp.abs(row) < cutoff * largest, 0, row)
        return jax.lax.cond(largest == 0, lambda: row, lambda: combine_rows(heavy, matrix, True))

    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.map(one, weights), default=lambda: _dense(weights, matrix, transposed)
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
    dense = jax.vmap(lambda w, m, _: _dense(w, m, transposed), tuple(axes), axis_size=size)
    return dense(*arguments), 0


_product.def_impl(jax.jit(_sparse, static_argnames="transposed"))
_product.def_abstract_eval(lambda weights, *_, transposed: weights)
mlir.register_lowering(_product, mlir.lower_fun(_sparse, multiple_results=False))
ad.defjvp(_product, _along_weights, _along_matrix, None)
ad.primitive_transposes[_product] = _transpose
batching.primitive_batchers[_product] = _batch
