"""Turn what users pass into checked arrays, and run kernels on them in float64."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np
import numpy.typing as npt

from jaxstats.api.scope import everyday

Array = npt.NDArray[Any]


class _Sparse(Protocol):
    def toarray(self) -> Any: ...


Data = npt.ArrayLike | _Sparse  # what users pass: lists, NumPy, JAX, pandas or SciPy's matrices


def in_float64(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a kernel in double precision and return its result as NumPy."""
    with everyday():
        return jax.tree.map(np.array, function(*args, **kwargs))


def refuse_tracer(name: str, value: Any) -> None:
    """Send callers inside a JAX transformation to the core."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is traced by jit, vmap or grad. "
            "Call the function of the same name in jaxstats.core instead."
        )


def as_array(name: str, value: Any, *ranks: int) -> Array:
    """Convert to a float64 array with one of the given numbers of dimensions."""
    return as_numbers(name, value, *ranks).astype(np.float64, copy=False)


def as_numbers(name: str, value: Any, *ranks: int) -> Array:
    """Convert like `as_array`, but leave numbers in their own type, so that nothing is copied."""
    refuse_tracer(name, value)
    if value is None:
        raise ValueError(f"{name} is required.")
    try:
        if hasattr(value, "toarray"):
            value = value.toarray()
        if np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(float), np.nan)
        array = np.asarray(value)
        if array.dtype == object and hasattr(value, "iloc"):
            array = value.astype(float).to_numpy()  # pandas' own missing value becomes NaN
        if array.dtype.kind in "cMm":
            raise TypeError(f"it holds {array.dtype}")
        if array.dtype.kind not in "biuf":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}.") from None
    if array.ndim not in ranks:
        wanted = " or ".join(str(rank) for rank in ranks)
        raise ValueError(f"{name} must have {wanted} dimensions, but its shape is {array.shape}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}.")
    return array


def finite_array(name: str, value: Any, *ranks: int) -> Array:
    """Convert like `as_array`, and refuse NaN and infinity."""
    array = as_array(name, value, *ranks)
    require_finite(name, array)
    return array


def require_finite(name: str, array: Array) -> None:
    """Refuse NaN and infinity, saying where the first one is."""
    finite = np.isfinite(array)
    if not finite.all():
        first = np.unravel_index(finite.argmin(), array.shape)
        raise ValueError(
            f"{name} has {array.size - finite.sum()} NaN or infinite value(s), the first at "
            f"index {[int(i) for i in first]}. Impute them, or drop the rows or columns."
        )


def require_length(name: str, array: Array, length: int, counted: str) -> None:
    """Refuse an array whose first axis does not have the length of what is `counted`."""
    if len(array) != length:
        raise ValueError(
            f"Lengths differ: {name} has {len(array)} entries for the {length} {counted}. "
            "Pass one for each, in the same order."
        )


def require_square(name: str, array: Array) -> None:
    """Refuse a matrix that is not square."""
    if array.shape[0] != array.shape[1]:
        raise ValueError(f"{name} must be square, but its shape is {array.shape}.")


def require_number(name: str, value: Any, holds: Callable[[float], bool], wanted: str) -> float:
    """Return a number for which `holds` is true, or say what is `wanted`."""
    refuse_tracer(name, value)
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "iuf" or not holds(float(number)):
        raise ValueError(f"{name} must be {wanted}, got {value!r}.")
    return float(number)


def require_count(name: str, value: Any, least: int) -> int:
    """Return a whole number of at least `least`."""
    wanted = f"a whole number of at least {least}"
    return int(require_number(name, value, lambda x: x >= least and x.is_integer(), wanted))
