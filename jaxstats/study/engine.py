"""Run a study: chunks of replicates on all cores, devices or workers, kept as they finish."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxstats.api.arrays import require_count
from jaxstats.runner.blas import sharing_cores
from jaxstats.runner.cluster import Workers, open_workers
from jaxstats.runner.hardware import Hardware, find_hardware, local_devices
from jaxstats.runner.pool import core_count
from jaxstats.runner.progress import progress_bar
from jaxstats.runner.store import Store, encode
from jaxstats.study import archive, contents
from jaxstats.study.blocks import longest_chunk
from jaxstats.study.chunks import Reader, Stretch, chunk_name
from jaxstats.study.declaration import load_study
from jaxstats.study.model import Study
from jaxstats.study.records import Records, to_table
from jaxstats.study.replicates import Replicates
from jaxstats.study.result import StudyResult
from jaxstats.study.summary import (
    Tallies,
    merge,
    require_baseline,
    summarise,
    summarise_condition,
    tally,
)

MOST_REPLICATES = 2 * 10**9  # a replicate's index has 32 bits
_CHUNKS_PER_THREAD = 8  # at least, so that a short run still shares out evenly
_KEPT_CONDITIONS = 32  # traced at a time, with their constants


class _Chunk(NamedTuple):
    condition: int
    start: int
    stop: int
    methods: tuple[str, ...]  # to compute
    group: str | None  # to store them in
    stored: Records  # the other methods', to pair with


@dataclasses.dataclass(frozen=True, eq=False)
class _Run:
    """All that a worker needs."""

    study: Study
    seed: int
    hardware: Hardware
    longest: int | None  # of the chunks, where a block follows that

    def __call__(self, chunk: _Chunk) -> tuple[_Chunk, Tallies, bytes | None]:
        self.hardware.require_here()
        records = _replicates(self, chunk.condition).run(chunk.methods, chunk.start, chunk.stop)
        payload = encode(to_table(records, chunk.start)) if chunk.group else None
        tallies = tally(chunk.stored | records, self.study.baseline)
        return chunk._replace(stored={}), tallies, payload


@functools.lru_cache(_KEPT_CONDITIONS)
def _replicates(run: _Run, index: int) -> Replicates:
    return Replicates(run.study.conditions[index], run.seed, run.hardware, run.longest)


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
    allow_code: bool = False,
) -> StudyResult:
    """Simulate, fit and score the replicates of a study.

    Args:
        study: A `Study`, the name of a bundled one, or the path of a TOML file.
        replicates: For each condition. Default: the study's own.
        seed: Default: the study's own.
        out: A folder for the results. A run that it already holds is resumed, or extended by
            the replicates, conditions, methods and scores that it lacks.
        device: "cpu" or "gpu". Default: all GPUs if there are any.
        precision: "float64" or "float32".
        scheduler: The address of a Dask scheduler to run the chunks on.
        chunk_size: The most replicates in a chunk, and so on a GPU at once. The replicates
            don't depend on it.
        progress: Show a progress bar. Default: on a terminal or in a notebook.
        allow_code: Run the Python files that a declaration names.
    """
    study = study if isinstance(study, Study) else load_study(study, allow_code=allow_code)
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
        total = replicates * len(study.conditions)
        devices = workers.width() if scheduler else len(local_devices(device))
        share = min(replicates, -(-total // devices))
        run = _Run(study, int(seed), hardware, longest_chunk(hardware, share, most))
        outline = archive.outline(study, run.seed)
        require_baseline(outline)
        _rehearse(run, outline, 0, list(study.conditions[0].methods))
        store, plan = (
            None,
            [[Stretch(0, replicates, {}, tuple(c.methods))] for c in study.conditions],
        )
        if out is not None:
            each = (_replicates(run, index) for index in range(len(plan)))
            wanted = contents.fingerprints(each)
            store = stack.enter_context(archive.claim_folder(Path(out), run.seed, hardware))
            groups, plan = contents.plan(store, wanted, replicates)
            archive.note(store, study, outline, hardware, {"groups": groups, "wanted": wanted})
        if any(method.host for each in study.conditions for method in each.methods.values()):
            stack.enter_context(sharing_cores(core_count()))
        advance = stack.enter_context(progress_bar(study.name, total, progress))
        tallies: list[Tallies] = [{} for _ in study.conditions]

        def count(index: int, more: Tallies, done: int) -> None:
            merge(tallies[index], more)
            advance(done)

        chunks = _divide(run, outline, plan, store, most, workers, count)
        for chunk, more, payload in workers.map(run, chunks):
            if store is not None:
                store.write(chunk.group, chunk_name(chunk.start, chunk.stop), payload)
            count(chunk.condition, more, chunk.stop - chunk.start)
        result = StudyResult(summarise(outline, replicates, tallies), store, tallies)
        if store is not None:
            archive.write_outputs(store, result)
    return result


def _rehearse(run: _Run, outline: dict[str, Any], index: int, methods: Sequence[str]) -> None:
    """Summarise a blank replicate, so that faults show before the work."""
    blank = _replicates(run, index).blank(methods)
    summarise_condition(outline["conditions"][index], tally(blank, run.study.baseline))


def _divide(
    run: _Run,
    outline: dict[str, Any],
    plan: list[list[Stretch]],
    store: Store | None,
    most: int,
    workers: Workers,
    count: Callable[[int, Tallies, int], None],
) -> Iterator[_Chunk]:
    """Count what is stored, and cut the rest into chunks.

    Each condition is traced while the one before it runs.
    """
    lacking = (part for stretches in plan for part in stretches if part.lacking)
    work = sum(part.stop - part.start for part in lacking)
    for index, stretches in enumerate(plan):
        read = Reader(store)
        for part in stretches:
            if not part.lacking:
                count(index, tally(read(part), run.study.baseline), part.stop - part.start)
                continue
            _rehearse(run, outline, index, part.lacking)
            block, capacity = _replicates(run, index).chunk_sizes(part.lacking)
            blocks = -(-work // (block * _CHUNKS_PER_THREAD * workers.width()))
            size = min(capacity, blocks * block, most)
            for start in range(part.start, part.stop, size):
                stop = min(start + size, part.stop)
                stored = read(part._replace(start=start, stop=stop))
                yield _Chunk(index, start, stop, part.lacking, part.group, stored)
