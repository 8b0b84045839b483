"""Refuse a job that cannot fit in memory, before allocating anything for it."""

import contextlib
from pathlib import Path

_ALWAYS_FITS = 2**27
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    """Return the memory that this process can still take."""
    import psutil

    available: int = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # no container, or one without a limit
        room = int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss
        available = min(available, room)
    return available


def require_memory(job: str, needed: float, remedy: str) -> None:
    """Raise a ValueError, with both sizes, if `needed` bytes are not available."""
    if needed > _ALWAYS_FITS and needed > (available := available_bytes()):
        raise ValueError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is available. {remedy}"
        )
