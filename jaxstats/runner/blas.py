"""How many threads BLAS gets. Idle ones spin, and take the cores from other work.

Their number can change the order of a sum, and so a result's last digits.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

import threadpoolctl

from jaxstats.runner.pool import core_count

_LOCK = threading.Lock()
_RESTORE = contextlib.ExitStack()
_VARIABLES = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"
_holders = 0


def sharing_cores(tasks: int) -> contextlib.AbstractContextManager[None]:
    """Give BLAS each task's share of the cores."""
    return blas_threads(max(core_count() // max(tasks, 1), 1))


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Set the number, up to any that the user has set.

    It is the whole process's, so of scopes that overlap the first decides.
    """
    global _holders
    with _LOCK:
        if not _holders:
            _RESTORE.enter_context(_libraries().limit(limits=min(count, _users_limit() or count)))
        _holders += 1
    try:
        yield
    finally:
        with _LOCK:
            _holders -= 1
            if not _holders:
                _RESTORE.close()


def _users_limit() -> int | None:
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in _VARIABLES)
    return next((int(value) for value in values if value.isdecimal() and int(value)), None)


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    import scipy.linalg  # noqa: F401 (JAX calls its BLAS, which must be loaded to be found)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")
