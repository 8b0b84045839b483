"""Go back to a stored study: summarise it again, or replay one replicate."""

import json
import os
from pathlib import Path

import numpy as np

from jaxstats.api.arrays import require_count
from jaxstats.runner.files import atomic_path
from jaxstats.runner.hardware import find_hardware
from jaxstats.runner.store import Store
from jaxstats.study import archive
from jaxstats.study.chunks import chunk_range, group_name
from jaxstats.study.declaration import study_from_table
from jaxstats.study.model import Study
from jaxstats.study.program import Replicate, program_for, stream_key
from jaxstats.study.records import from_table
from jaxstats.study.result import StudyResult
from jaxstats.study.summary import Tallies, merge, summarise, tally


def report_study(folder: str | os.PathLike[str], *, baseline: str | None = None) -> StudyResult:
    """Summarise a stored study again, and rewrite its tables and report. Nothing is refitted.

    Of an unfinished run, it takes the replicates that every condition has reached.

    Args:
        folder: The `out` of `run_study`.
        baseline: The method to compare the others with. Default: the study's own.
    """
    store = Store(Path(folder), "study")
    outline = store.manifest["outline"] | ({"baseline": baseline} if baseline else {})
    chunks = [_unbroken(store, index) for index in range(len(outline["conditions"]))]
    replicates = min(max(stops, default=0) for stops in chunks)
    if not replicates:
        raise ValueError(f"{folder} has no replicates of some condition. Repeat the run's command.")
    tallies: list[Tallies] = [{} for _ in chunks]
    for total, paths in zip(tallies, chunks, strict=True):
        for start, path in zip([0, *paths], paths.values(), strict=False):
            if start < replicates:
                table = store.read(path).slice(0, replicates - start)
                merge(total, tally(from_table(table), outline["baseline"]))
    result = StudyResult(summarise(outline, replicates, tallies), store)
    archive.write_outputs(store, result)
    return result


def _unbroken(store: Store, condition: int) -> dict[int, Path]:
    """Return the chunks that follow on from replicate 0, by where each stops."""
    found, reached = {}, 0
    for name, path in store.paths(group_name(condition)).items():
        start, stop = chunk_range(name)
        if start > reached:
            raise ValueError(
                f"{path.parent} lacks replicates {reached:,} to {start - 1:,}. "
                "Repeat the run's command to compute them."
            )
        if start == reached:
            found[stop], reached = path, stop
    return found


def replay_study(
    folder: str | os.PathLike[str], index: int, *, condition: int = 1, study: Study | None = None
) -> Replicate:
    """Compute one replicate of a stored study again, and return its data, fits and scores.

    Args:
        folder: The `out` of `run_study`.
        index: The replicate, from 0, as in the stored chunks.
        condition: Its condition, from 1.
        study: The study, if it was defined in Python.
    """
    manifest = Store(Path(folder), "study").manifest
    stored, outline = manifest["identity"], manifest["outline"]
    if study is None:
        if outline["declaration"] is None:
            raise ValueError("This study was defined in Python. Call replay_study with study=.")
        inputs = Path(manifest["input_folder"] or ".")
        study = study_from_table(outline["study"], outline["declaration"], inputs)
    hardware = find_hardware(None if stored["device"] == "gpu" else "cpu", stored["precision"])
    now = json.loads(json.dumps(archive.identity(study, stored["seed"], hardware)))
    for name in ("declaration", "input file"):
        if now[name] != stored[name]:
            raise ValueError(f"The study's {name} has changed since the run. Restore it.")
    if require_count("condition", condition, 1) > len(study.conditions):
        raise ValueError(f"condition must be at most {len(study.conditions)}, got {condition}.")
    if require_count("index", index, 0) >= 2**32:
        raise ValueError(f"index is beyond any run's replicates, got {index:,}.")
    chosen = study.conditions[condition - 1]
    return program_for(chosen, hardware).replay(stream_key(chosen, stored["seed"]), index)


def save_replicate(replicate: Replicate, path: Path) -> None:
    """Write a replicate's arrays as a NumPy archive."""
    if path.exists():
        raise ValueError(f"{path} exists. Choose another name, or delete it.")
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, format=1, **replicate.arrays())
