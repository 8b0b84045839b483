"""A real Dask scheduler and workers on 127.0.0.1, for the tests and the benchmark.

Dask opens a socket toward an outside address to learn its own, so all of it runs in a network
namespace that has only loopback.
"""

import contextlib
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator

ADDRESS = "tcp://127.0.0.1:8786"
_UNSHARE = "unshare", "--map-root-user", "--net"
_SET_FLAGS, _UP = 0x8914, 1


def can_isolate() -> bool:
    """Whether this machine lets users make a network namespace."""
    return bool(shutil.which("unshare")) and not subprocess.run([*_UNSHARE, "true"]).returncode


def isolated(code: str, *arguments: object) -> str:
    """Run Python code in a namespace of its own, and return what it prints."""
    command = *_UNSHARE, sys.executable, "-c", code, *map(str, arguments)
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout


@contextlib.contextmanager
def cluster(workers: int) -> Iterator[list[subprocess.Popen]]:
    """Inside `isolated` code, start workers of one core each, and yield their processes."""
    import distributed

    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP))
    dask, cores = (sys.executable, "-m", "dask"), sorted(os.sched_getaffinity(0))
    local = "--host", "127.0.0.1", "--no-dashboard"
    commands = [(*dask, "scheduler", *local, "--dashboard-address", "127.0.0.1:0")]
    for worker in range(workers):
        pinned = "taskset", "-c", str(cores[worker % len(cores)])
        commands.append(
            (*pinned, *dask, "worker", ADDRESS, *local, "--no-nanny", "--nthreads", "1")
        )
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with distributed.Client(ADDRESS, timeout=60) as client:
            client.wait_for_workers(workers, timeout=60)
        yield processes[1:]
    finally:
        for process in processes:
            process.kill()
