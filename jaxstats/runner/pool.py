"""Map work over an executor, in order and with bounded memory."""

import collections
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from jaxstats.runner.limits import cpu_quota

_quota = functools.cache(cpu_quota)


def core_count() -> int:
    """Return the number of cores that this process may use, and has the CPU time for."""
    return math.ceil(min(visible_cores(), _quota()))


def visible_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_order[A, B](work: Callable[[A], B], items: Iterable[A], workers: int) -> Iterator[B]:
    """Yield `work(item)` for each item, computed on `workers` threads."""
    with ThreadPoolExecutor(workers) as executor:
        yield from in_order(lambda item: executor.submit(work, item), items, lambda: workers)


def in_order[A, B](
    submit: Callable[[A], Future[B]], items: Iterable[A], workers: Callable[[], int]
) -> Iterator[B]:
    """Yield the results of futures in order, with a few submitted ahead for each worker."""
    pending: collections.deque[Future[B]] = collections.deque()
    try:
        for item in items:
            pending.append(submit(item))
            while pending and (len(pending) > 4 * workers() or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
