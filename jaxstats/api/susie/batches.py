"""Run many fits of one shape at once, as an accelerator wants."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxstats.api.memory import device_room
from jaxstats.api.scope import everyday
from jaxstats.core import Status
from jaxstats.core.compiling import kernel
from jaxstats.core.ibss.kernels import Fitted
from jaxstats.core.ibss.options import SusieOptions
from jaxstats.runner import hardware

_MOST_ENTRIES = 2**24  # in each (fits, L, p) array
_WORKING_ARRAYS = 24  # of that shape, which a fit holds at once
_SWEEPS = 12, 96  # after which the fits that go on start again, in a narrower batch


class Job(NamedTuple):
    """The arguments of one call of a kernel."""

    trait: Any
    shared: Any
    options: SusieOptions

    def signature(self) -> Hashable:
        """Return what jobs must have in common to be stacked."""
        leaves, structure = jax.tree.flatten(self)
        return structure, *((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)

    def bytes(self) -> int:
        """Return the size of its arrays."""
        return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(self))


def in_batches() -> bool:
    """Whether this thread's device wants them."""
    return hardware.wants_batches(hardware.current_device().platform)


def widest(job: Job, size: int, one_locus: bool) -> int:
    """Return how many such jobs, of `size` variables, a batch on this device should hold."""
    if job.options.infinitesimal:  # each has a p × p matrix of its own
        return 1
    entries = job.options.effects(size) * size
    each = 8 * _WORKING_ARRAYS * entries + (0 if one_locus else 3 * job.bytes())
    return max(int(min(_MOST_ENTRIES / entries, device_room() / 2 / each)), 1)


def run_together(
    fit: Callable[..., Fitted], jobs: Sequence[Job], width: int, one_locus: bool
) -> list[Fitted | MemoryError]:
    """Return each job's result. Those of `one_locus` have all but the trait in common.

    A batch lasts as long as its slowest fit, so the slow ones are stopped and run again together.
    """
    results: dict[int, Fitted | MemoryError] = {}
    pending, options = list(range(len(jobs))), jobs[0].options
    limits = [] if options.refine else [n for n in _SWEEPS if n < np.asarray(options.max_iter)]
    for limit in (*limits, None):
        for first in range(0, len(pending), width):
            some = pending[first : first + width]
            batch = [_limited(jobs[i], limit) for i in some]
            results |= zip(some, _within_memory(fit, batch, width, one_locus), strict=True)
        pending = [i for i in pending if _was_stopped(results[i], limit)]
    return [results[i] for i in range(len(jobs))]


def _limited(job: Job, sweeps: int | None) -> Job:
    if sweeps is None:
        return job
    return job._replace(options=dataclasses.replace(job.options, max_iter=sweeps))


def _was_stopped(found: Fitted | MemoryError, limit: int | None) -> bool:
    if isinstance(found, MemoryError):
        return False
    return bool(found.result.niter == limit and found.result.status <= Status.NOT_CONVERGED)


def _within_memory(
    fit: Callable[..., Fitted], jobs: list[Job], width: int, one_locus: bool
) -> list[Fitted | MemoryError]:
    """Few widths, as each compiles. Where the device runs out of memory, halve the batch."""
    width = min(4 ** -(-(len(jobs) - 1).bit_length() // 2), width)
    try:
        with everyday():
            return list(_run(fit, jobs, width, one_locus))
    except MemoryError as error:
        if width == 1:
            return [MemoryError(*error.args)]  # without the traceback, which holds the arrays
    half = width // 2
    parts = (jobs[first : first + half] for first in range(0, len(jobs), half))
    return [found for part in parts for found in _within_memory(fit, part, half, one_locus)]


def _run(fit: Callable[..., Fitted], jobs: list[Job], width: int, one_locus: bool) -> list[Fitted]:
    filled = jobs + jobs[:1] * (width - len(jobs))
    if one_locus:
        stacked = jobs[0]._replace(trait=jax.tree.map(_stack, *(job.trait for job in filled)))
    else:
        stacked = jax.tree.map(_stack, *filled)
    leaves, structure = jax.tree.flatten(jax.device_get(batched(fit, one_locus)(*stacked)))
    return [jax.tree.unflatten(structure, [leaf[i] for leaf in leaves]) for i in range(len(jobs))]


def _stack(*leaves: Any) -> Any:
    return jnp.stack(leaves) if isinstance(leaves[0], jax.Array) else np.stack(leaves)


@functools.cache
def batched(fit: Callable[..., Fitted], one_locus: bool) -> Callable[..., Fitted]:
    """Return a kernel that takes a stack of traits, or of whole jobs."""

    def together(trait: Any, shared: Any, options: SusieOptions) -> Fitted:
        return jax.vmap(fit, (0, None, None) if one_locus else 0)(trait, shared, options)

    together.__qualname__ += (
        f"({fit.__module__}.{fit.__qualname__}, {one_locus})"  # names it on disk
    )
    return kernel()(together)
