"""Refuse a job that cannot fit in memory, before allocating anything for it."""

from jaxstats.runner.limits import memory_room

_ALWAYS_FITS = 2**27


def available_bytes() -> int:
    """Return the memory that this process can still take, in any container or job."""
    import psutil

    return int(min(psutil.virtual_memory().available, memory_room()))


def require_memory(job: str, needed: float, remedy: str) -> None:
    """Raise a ValueError, with both sizes, if `needed` bytes are not available."""
    if needed > _ALWAYS_FITS and needed > (available := available_bytes()):
        raise ValueError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is available. {remedy}"
        )
