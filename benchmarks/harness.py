"""Timing, peak memory, and running the R peers."""

import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

RSCRIPT = os.environ.get("RSCRIPT") or str(Path(__file__).parents[1] / ".peers/bin/Rscript")
_R_PRELUDE = """
folder <- commandArgs(TRUE)[1]
load_array <- function(name, shape) {
  values <- readBin(file.path(folder, name), "double", prod(shape))
  if (length(shape) > 1) array(values, shape) else values
}
seconds <- function(code) { start <- Sys.time(); code; as.numeric(Sys.time() - start, "secs") }
answer <- function(...) writeBin(as.double(c(...)), file.path(folder, "answer"))
"""


@dataclasses.dataclass
class Row:
    """One measurement, with each peer's seconds for the same work."""

    work: str
    seconds: float
    peers: Mapping[str, float] = dataclasses.field(default_factory=dict)
    note: str = ""

    def __str__(self) -> str:
        theirs = ", ".join(f"{name} {_duration(value)}" for name, value in self.peers.items())
        ratios = [value / self.seconds for value in self.peers.values()]
        shown = ", ".join(f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.1f}×" for ratio in ratios)
        return f"| {self.work} | {_duration(self.seconds)} | {theirs} | {shown} | {self.note} |"


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def once(work: Callable[[], object]) -> float:
    """Return the seconds that one call takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm(work: Callable[[], object], repeats: int = 5) -> float:
    """Return the median seconds of a call, after one call to compile."""
    work()
    return statistics.median(once(work) for _ in range(repeats))


def cold(*command: object, cache: str | None = None) -> tuple[float, float]:
    """Return the seconds and peak megabytes of a fresh process. The cache starts empty."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "XDG_CACHE_HOME": cache or folder}
        # A child's peak includes what its parent held at the fork, so start it from a small one.
        done = subprocess.run(
            [sys.executable, "-S", "-c", _MEASURE, *map(str, command)],
            env=environment,
            stdout=subprocess.PIPE,
            check=True,
        )
    seconds, kilobytes = map(float, done.stdout.split())
    return seconds, kilobytes / 1024


_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def in_r(code: str, **arrays: np.ndarray) -> np.ndarray:
    """Run R code with the arrays as variables. It times with seconds() and ends with answer()."""
    with tempfile.TemporaryDirectory() as name:
        folder, loads = Path(name), []
        for variable, values in arrays.items():
            values = np.atleast_1d(np.asarray(values, np.float64))
            np.ascontiguousarray(values.T).tofile(folder / variable)
            shape = ", ".join(map(str, values.shape))
            loads.append(f'{variable} <- load_array("{variable}", c({shape}))')
        (folder / "peer.R").write_text("\n".join([_R_PRELUDE, *loads, code]))
        done = subprocess.run([RSCRIPT, folder / "peer.R", folder], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return np.fromfile(folder / "answer")
