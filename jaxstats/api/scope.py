"""The scope in which the everyday functions run their kernels."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import jax

from jaxstats.core.compiling import wrapping_kernels
from jaxstats.runner.hardware import current_device, out_of_memory
from jaxstats.runner.pool import core_count, map_in_order
from jaxstats.runner.programs import StoredKernel


@contextlib.contextmanager
def everyday() -> Iterator[None]:
    """Compute in float64, with programs that outlive the process. It holds for one thread."""
    try:
        with jax.enable_x64(True), wrapping_kernels(StoredKernel):
            yield
    except jax.errors.JaxRuntimeError as error:
        if not out_of_memory(error):
            raise
        raise MemoryError(
            f"The {current_device().platform.upper()} ran out of memory. "
            "Use a smaller input, or a device with more."
        ) from error


def on_threads[A, B](work: Callable[[A], B], items: Iterable[A], per_core: int = 1) -> Iterator[B]:
    """Yield `work(item)` in order, from threads that have that scope and the caller's device."""
    device = current_device()

    def run(item: A) -> B:
        with jax.default_device(device), everyday():
            return work(item)

    return map_in_order(run, items, per_core * core_count())
