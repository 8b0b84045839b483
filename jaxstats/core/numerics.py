"""Conventions that all kernels share: dtypes, safe arithmetic and result containers."""

import dataclasses
import functools
from typing import Any, cast, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


@dataclass_transform(frozen_default=True)
def record[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX can trace through."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


@dataclass_transform(frozen_default=True)
def result_record[T](cls: type[T]) -> type[T]:
    """Make a `record` without static fields that an exported program can return."""
    return jax.export.register_pytree_node_serialization(
        record(cls),
        serialized_name=f"jaxstats.{cls.__name__}",
        serialize_auxdata=lambda _: b"",
        deserialize_auxdata=lambda _: (),
    )


def static(default: Any = dataclasses.MISSING) -> Any:
    """Mark a record's field as fixed at compile time."""
    return dataclasses.field(default=default, metadata={"static": True})


def floats(*arrays: ArrayLike) -> list[jax.Array]:
    """Convert to the inputs' common floating type, at least float32."""
    dtype = jnp.promote_types(jnp.result_type(*arrays, float), jnp.float32)
    return [jnp.asarray(array, dtype) for array in arrays]


def require_shape(name: str, array: ArrayLike, *shapes: tuple[int | None, ...]) -> None:
    """Refuse an array that has none of these shapes, in which None is any length."""
    found = jnp.shape(array)
    for shape in shapes:
        if len(shape) == len(found) and all(n in (None, found[i]) for i, n in enumerate(shape)):
            return
    wanted = " or ".join(map(str, shapes)).replace("None", "any")
    raise ValueError(f"{name} has shape {found}, but must have {wanted}. For a batch, use vmap.")


def divide(numerator: ArrayLike, denominator: jax.Array) -> jax.Array:
    """Divide, giving 0 where the denominator is 0."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def root(squares: jax.Array, keep: jax.Array) -> jax.Array:
    """Return the square root where `keep` holds and 1 elsewhere, with finite derivatives."""
    return jnp.sqrt(jnp.where(keep, squares, 1))


def root_or_zero(squares: jax.Array) -> jax.Array:
    """Return square roots, with 0 and a finite derivative at and below zero. NaN stays NaN."""
    return jnp.where(squares <= 0, 0, root(squares, ~(squares <= 0)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _greatest(values: jax.Array, axis: int) -> jax.Array:
    return values.max(axis)


@_greatest.defjvp
def _(axis: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    place = primals[0].argmax(axis, keepdims=True)
    return _greatest(primals[0], axis), jnp.take_along_axis(tangents[0], place, axis).squeeze(axis)


def greatest(values: jax.Array, axis: int = 0) -> jax.Array:
    """Return the maximum of computed values, with a derivative that is always finite.

    JAX's own finds it again by equality. Where XLA computes the values twice and rounds
    differently, none is equal, and that gives NaN.
    """
    return _greatest(values, axis)


def smallest(values: jax.Array, axis: int = 0) -> jax.Array:
    """Return the minimum likewise."""
    return -_greatest(-values, axis)


def center(values: jax.Array, counted: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
    """Return centred columns and their means. Rows that are not `counted` become 0.

    The first row comes off first: constant columns then give exact zeros,
    and a large offset costs no precision.
    """
    shifted = values - values[0]
    weights = jnp.ones(len(values), values.dtype) if counted is None else counted
    mean = weights @ shifted / weights.sum()
    centered = shifted - mean
    return centered if counted is None else (counted * centered.T).T, values[0] + mean


def layout_of(labels: np.ndarray) -> np.ndarray:
    """Return a row for each label, in sorted order: its positions, padded with `len(labels)`."""
    _, sizes = np.unique(labels, return_counts=True)
    layout = np.full((len(sizes), sizes.max()), len(labels), np.int32)
    layout[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(labels, kind="stable")
    return layout


def select[T](condition: jax.Array, chosen: T, otherwise: T) -> T:
    """Choose between two pytrees of the same structure."""
    return cast(T, jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise))
