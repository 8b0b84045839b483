"""Run a study: chunks of replicates on all cores, devices or workers, kept as they finish."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxstats.api.arrays import require_count
from jaxstats.runner.cluster import Workers, open_workers
from jaxstats.runner.hardware import Hardware, find_hardware, local_devices
from jaxstats.runner.progress import progress_bar
from jaxstats.runner.store import Store, encode
from jaxstats.study import archive
from jaxstats.study.chunks import chunk_name, chunk_range, group_name
from jaxstats.study.declaration import load_study
from jaxstats.study.model import Study
from jaxstats.study.program import program_for, stream_key
from jaxstats.study.records import from_table, to_table
from jaxstats.study.result import StudyResult
from jaxstats.study.summary import Tallies, merge, summarise, summarise_condition, tally

MOST_REPLICATES = 2 * 10**9  # a replicate's index has 32 bits
_CHUNKS_PER_THREAD = 8  # at least, so that a short run still shares out evenly


class _Chunk(NamedTuple):
    condition: int
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class _Run:
    """All that a worker needs."""

    study: Study
    seed: int
    hardware: Hardware
    stored: bool

    def __call__(self, chunk: _Chunk) -> tuple[_Chunk, Tallies, bytes | None]:
        self.hardware.require_here()
        condition = self.study.conditions[chunk.condition]
        key, count = stream_key(condition, self.seed), chunk.stop - chunk.start
        records = program_for(condition, self.hardware).run(key, chunk.start, count)
        payload = encode(to_table(records, chunk.start)) if self.stored else None
        return chunk, tally(records, self.study.baseline), payload


def run_study(
    study: Study | str | os.PathLike[str],
    *,
    replicates: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str | None = None,
    precision: str = "float64",
    scheduler: str | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> StudyResult:
    """Simulate, fit and score the replicates of a study.

    Args:
        study: A `Study`, the name of a bundled one, or the path of a TOML file.
        replicates: For each condition. Default: the study's own.
        seed: Default: the study's own.
        out: A folder for the results. A run that it already holds is resumed or extended.
        device: "cpu" or "gpu". Default: all GPUs if there are any.
        precision: "float64" or "float32".
        scheduler: The address of a Dask scheduler to run the chunks on.
        chunk_size: The most replicates in a chunk. The results don't depend on it.
        progress: Show a progress bar. Default: on a terminal or in a notebook.
    """
    study = study if isinstance(study, Study) else load_study(study)
    replicates = require_count(
        "replicates", study.replicates if replicates is None else replicates, 1
    )
    if replicates > MOST_REPLICATES:
        raise ValueError(f"replicates must be at most {MOST_REPLICATES:,}, got {replicates:,}.")
    seed = study.seed if seed is None else seed
    require_count("seed", seed, 0)
    most = MOST_REPLICATES if chunk_size is None else require_count("chunk_size", chunk_size, 1)
    with contextlib.ExitStack() as stack:
        workers = stack.enter_context(open_workers(scheduler, lambda: len(local_devices(device))))
        (hardware,) = workers.map(functools.partial(find_hardware, precision=precision), [device])
        run = _Run(study, int(seed), hardware, out is not None)
        outline = archive.outline(study, run.seed)
        _rehearse(run, outline, 0)
        store = None
        if out is not None:
            store = stack.enter_context(archive.claim_folder(Path(out), study, outline, hardware))
        total = replicates * len(study.conditions)
        advance = stack.enter_context(progress_bar(study.name, total, progress))
        tallies: list[Tallies] = [{} for _ in study.conditions]
        gaps = list(_resume(run, store, replicates, tallies, advance))
        chunks = _divide(run, outline, gaps, replicates, most, workers)
        for chunk, more, payload in workers.map(run, chunks):
            if store is not None:
                store.write(*chunk_name(*chunk), payload)
            merge(tallies[chunk.condition], more)
            advance(chunk.stop - chunk.start)
        result = StudyResult(summarise(outline, replicates, tallies), store)
        if store is not None:
            archive.write_outputs(store, result)
    return result


def _rehearse(run: _Run, outline: dict[str, Any], index: int) -> None:
    """Summarise a blank replicate, so that faults show before the work."""
    blank = program_for(run.study.conditions[index], run.hardware).blank()
    summarise_condition(outline["conditions"][index], tally(blank, run.study.baseline))


def _resume(
    run: _Run,
    store: Store | None,
    replicates: int,
    tallies: list[Tallies],
    advance: Callable[[int], None],
) -> Iterator[_Chunk]:
    """Tally what is stored, and yield the ranges that are not."""
    for index, total in enumerate(tallies):
        reached = 0
        for name, table in store.intact(group_name(index)) if store else ():
            start, stop = chunk_range(name)
            if stop > replicates:
                raise ValueError(
                    f"The folder already holds more than {replicates:,} replicates. "
                    "Ask for at least as many as before, or use another folder."
                )
            if start >= reached:  # an overlap can only be a copy
                yield _Chunk(index, reached, start)
                merge(total, tally(from_table(table), run.study.baseline))
                advance(stop - start)
                reached = stop
        yield _Chunk(index, reached, replicates)


def _divide(
    run: _Run,
    outline: dict[str, Any],
    gaps: list[_Chunk],
    replicates: int,
    most: int,
    workers: Workers,
) -> Iterator[_Chunk]:
    """Cut the gaps into chunks. Each condition is traced while the one before it runs."""
    for index, start, stop in gaps:
        if start < stop:
            _rehearse(run, outline, index)
            program = program_for(run.study.conditions[index], run.hardware)
            blocks = -(-replicates // (program.block * _CHUNKS_PER_THREAD * workers.width()))
            size = min(program.capacity, blocks * program.block, most)
            for first in range(start, stop, size):
                yield _Chunk(index, first, min(first + size, stop))
