"""The CPU time and memory that Linux's control groups allow, as a container or a job has them."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The limit, the use, and the part of that which is cache and will give way; in versions 2 and 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
)


def cpu_quota() -> float:
    """Return how many cores' worth of time this process may take, or infinity."""
    least = math.inf
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = (int(w) for n in names for w in (folder / n).read_text().split())
                least = min(least, quota / period) if quota > 0 else least
    return least


def memory_room() -> float:
    """Return the bytes left under the tightest limit, or infinity."""
    least = math.inf
    for folder in _folders("memory"):
        for limit, use, caches in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                room = int((folder / limit).read_text())
                with contextlib.suppress(OSError):
                    room -= int((folder / use).read_text())
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    room += sum(int(counts.get(name, 0)) for name in caches)
                least = min(least, max(room, 0))
    return least


def _folders(controller: str) -> Iterator[Path]:
    """Yield this process's group and those above it, since the limits of all apply."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            root, group = _GROUPS / controller if controllers else _GROUPS, Path(name.lstrip("/"))
            yield from (root / folder for folder in (group, *group.parents))
