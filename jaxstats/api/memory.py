"""Refuse a job that cannot fit in memory, before allocating anything for it."""

import math

from jaxstats.runner.hardware import current_device
from jaxstats.runner.limits import memory_room

_ALWAYS_FITS = 2**27


def available_bytes() -> int:
    """Return the memory that this process can still take, in any container or job."""
    import psutil

    return int(min(psutil.virtual_memory().available, memory_room()))


def device_room() -> float:
    """Return the bytes that this thread's device can still take. A CPU has the process's."""
    stats = current_device().memory_stats() or {}
    if "bytes_limit" not in stats:
        return available_bytes()
    return float(stats["bytes_limit"] - stats["bytes_in_use"])


def require_memory(job: str, needed: float, remedy: str, on_device: bool = True) -> None:
    """Raise a ValueError, with both sizes, unless the host and the device have `needed` bytes."""
    if needed <= _ALWAYS_FITS:
        return
    rooms = {"": available_bytes(), " on the GPU": device_room() if on_device else math.inf}
    for where, available in rooms.items():
        if needed > available:
            raise ValueError(
                f"{job} needs about {needed / 1e9:,.1f} GB of memory, and "
                f"{available / 1e9:,.1f} GB is available{where}. {remedy}"
            )
