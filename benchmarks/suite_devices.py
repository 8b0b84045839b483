"""Every model on the GPU, checked against this machine's CPU and timed beside it."""

import concurrent.futures
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.device_cases import Case, cases
from benchmarks.harness import Row


def run() -> Iterator[Row]:
    if jax.default_backend() == "cpu":
        print("There is no GPU, so the CPU is compared with itself.", file=sys.stderr)
    devices, faulty = (jax.devices("cpu")[0], jax.devices()[0]), []
    with tempfile.TemporaryDirectory() as folder:
        # Compiling takes longest, so all of it is done at once, and before any timing.
        with concurrent.futures.ThreadPoolExecutor() as pool:
            firsts = [
                (case, [pool.submit(_first, case, device) for device in devices])
                for case in cases(Path(folder))
            ]
        for case, started in firsts:
            try:
                row, agreed = _compared(case, devices, [each.result() for each in started])
                yield row
            except Exception:  # the other cases still tell much
                traceback.print_exc(limit=-6)
                agreed = False
            faulty += [case.work] * (not agreed)
    if faulty:
        sys.exit(f"The GPU fails or differs from the CPU in: {'; '.join(faulty)}.")


def _compared(case: Case, devices: Any, results: list[np.ndarray]) -> tuple[Row, bool]:
    gap = np.abs(results[0] - results[1]).max()
    cpu, ours = (_timed(case, device)[0] for device in devices)
    if max(cpu, ours) < 1 and not case.counts:
        cpu, ours = (np.median([_timed(case, device)[0] for _ in range(3)]) for device in devices)
    rate = f"{1 / ours:,.0f} a second; " if case.counts else ""
    return Row(case.work, ours, {"CPU": cpu}, f"{rate}differs by {gap:.0e}"), gap <= case.tolerance


def _first(case: Case, device: Any) -> np.ndarray:
    start, (_, found) = time.perf_counter(), _timed(case, device)
    print(f"{time.perf_counter() - start:4.0f} s: {case.work}, on {device}", file=sys.stderr)
    return found


def _timed(case: Case, device: Any) -> tuple[float, np.ndarray]:
    count = [case.counts[device.platform != "cpu"]] if case.counts else []
    start = time.perf_counter()
    with jax.default_device(device):
        found = np.asarray(case.call(*count), float)
    return (time.perf_counter() - start) / np.prod(count), found
