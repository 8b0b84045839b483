"""Run work on this machine's threads or on a Dask cluster, through one interface."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from jaxstats.runner.extras import require_extra
from jaxstats.runner.pool import core_count, in_order, map_in_order

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 2


class Workers(Protocol):
    """Somewhere to run work."""

    def width(self) -> int:
        """Return how many pieces of work can run at once."""

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield `work(item)` for each item, in order."""


@contextlib.contextmanager
def open_workers(
    scheduler: str | None, devices: Callable[[], int] = lambda: 1
) -> Iterator[Workers]:
    """Connect to the Dask scheduler at an address, or else use local threads."""
    if scheduler is None:
        yield _Threads(max(core_count(), devices()))
        return
    distributed = require_extra("cluster", "distributed")
    try:
        # Checked first, as a client with a malformed address hangs on closing.
        distributed.comm.get_address_host_port(scheduler, strict=False)
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise ValueError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, "
            "and pass its address, like tcp://127.0.0.1:8786."
        ) from None
    with client:
        try:
            yield _Dask(client)
        except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
            raise ValueError(
                f"The cluster lost a piece of work ({error}). Check that the scheduler runs and "
                "the workers have enough memory, and repeat the command to resume."
            ) from None


class _Threads:
    def __init__(self, count: int) -> None:
        self._count = count

    def width(self) -> int:
        return self._count

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        return map_in_order(work, items, self._count)


class _Dask:
    def __init__(self, client: Any) -> None:
        self._client, self._width, self._asked = client, 1, -math.inf

    def width(self) -> int:
        if time.monotonic() > self._asked + _RECOUNT_SECONDS:  # workers come and go
            self._width = max(sum(self._client.nthreads().values()), 1)
            self._asked = time.monotonic()
        return self._width

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        import cloudpickle

        # Sent once, as a task: unlike scattered data, that outlives the worker that holds it.
        held = self._client.submit(_load, cloudpickle.dumps(work), pure=False)
        return in_order(
            lambda item: self._client.submit(_call, held, item, pure=False), items, self.width
        )


def share_gpus() -> None:
    """Let JAX take a GPU's memory as it needs it, and not most of it at the start.

    JAX reads this when it first uses a device.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _load(pickled: bytes) -> Any:
    import cloudpickle

    share_gpus()
    return cloudpickle.loads(pickled)


def _call(work: Callable[[Any], Any], item: Any) -> Any:
    share_gpus()  # another worker may have loaded the work
    return work(item)
