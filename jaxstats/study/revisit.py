"""Go back to a stored study: summarise it again, or replay one replicate."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxstats.api.arrays import require_count
from jaxstats.runner.files import atomic_path
from jaxstats.runner.hardware import find_hardware
from jaxstats.runner.store import Store
from jaxstats.study import archive, contents
from jaxstats.study.chunks import Reader
from jaxstats.study.declaration import study_from_table
from jaxstats.study.model import Study
from jaxstats.study.replicates import Replicate, Replicates
from jaxstats.study.result import StudyResult
from jaxstats.study.scores import Mean, Median, Ratio
from jaxstats.study.summary import Tallies, merge, require_baseline, summarise, tally

_SAME = 1e-4  # the relative difference of two scores that rounding may explain


def report_study(
    folder: str | os.PathLike[str], *, baseline: str | None = None, figures: str | None = None
) -> StudyResult:
    """Summarise a stored study again, and rewrite its tables and report. Nothing is refitted.

    Of an unfinished run, it takes the replicates that every condition and method has reached.

    Args:
        folder: The `out` of `run_study`.
        baseline: The method to compare the others with. Default: the study's own.
        figures: "svg" or "pdf" also writes each figure as a file, in the folder's `figures`.
    """
    if figures not in (None, "svg", "pdf"):
        raise ValueError(f'figures must be "svg" or "pdf", got {figures!r}.')
    store = contents.open_folder(Path(folder))
    outline = store.manifest["outline"] | ({"baseline": baseline} if baseline else {})
    require_baseline(outline)
    held = [contents.unbroken(store, index) for index in range(len(outline["conditions"]))]
    replicates = min(stretches[-1].stop if stretches else 0 for stretches in held)
    if not replicates:
        raise ValueError(f"{folder} has no replicates of some condition. Repeat the run's command.")
    tallies: list[Tallies] = [{} for _ in held]
    for total, stretches in zip(tallies, held, strict=True):
        read = Reader(store)
        for part in stretches:
            if part.start < replicates:
                records = read(part._replace(stop=min(part.stop, replicates)))
                merge(total, tally(records, outline["baseline"]))
    result = StudyResult(summarise(outline, replicates, tallies), store, tallies)
    archive.write_outputs(store, result)
    if figures:
        from jaxstats.study.report import write_figures

        write_figures(result.summary, store.manifest, store.folder / "figures", figures)
    return result


def replay_study(
    folder: str | os.PathLike[str],
    index: int,
    *,
    condition: int = 1,
    study: Study | None = None,
    allow_code: bool = False,
) -> Replicate:
    """Compute one replicate of a stored study again, and return its data, fits and scores.

    Args:
        folder: The `out` of `run_study`.
        index: The replicate, from 0, as in the stored chunks.
        condition: Its condition, from 1.
        study: The study, if it was defined in Python.
        allow_code: Run the Python files that the stored declaration names.
    """
    store = contents.open_folder(Path(folder))
    manifest, stored = store.manifest, store.manifest["identity"]
    outline = manifest["outline"]
    if study is None:
        if outline["declaration"] is None:
            raise ValueError("This study was defined in Python. Call replay_study with study=.")
        inputs = Path(manifest["input_folder"] or ".")
        study = study_from_table(outline["study"], outline["declaration"], inputs, allow_code)
    if study.inputs != manifest["input_files"]:
        raise ValueError("The study's input file has changed since the run. Restore it.")
    most = min(len(study.conditions), len(outline["conditions"]))
    if require_count("condition", condition, 1) > most:
        raise ValueError(f"condition must be at most {most}, got {condition}.")
    if require_count("index", index, 0) >= 2**32:
        raise ValueError(f"index is beyond any run's replicates, got {index:,}.")
    hardware = find_hardware(None if stored["device"] == "gpu" else "cpu", stored["precision"])
    chosen = Replicates(study.conditions[condition - 1], stored["seed"], hardware)
    if not _is_same(store, condition - 1, study, chosen):
        raise ValueError("The study's declaration has changed since the run. Restore it.")
    return chosen.replay(index)


def _is_same(store: Store, place: int, study: Study, chosen: Replicates) -> bool:
    then: dict[str, Any] = store.manifest["wanted"][place]
    (now,) = contents.fingerprints([chosen])
    if then["label"] != now["label"] or then["methods"].keys() != now["methods"].keys():
        return False
    if (then["data"], then["methods"]) == (now["data"], now["methods"]):
        return True
    if dict(chosen.hardware.versions) == store.manifest["versions"]:
        return False
    # Other versions hash the same functions differently.
    if study.declaration is not None:
        return bool(study.declaration == store.manifest["outline"]["declaration"])
    first = contents.unbroken(store, place)[:1]
    again = chosen.replay(0).records
    return all(
        name in again[method].scores and np.allclose(part[0], new, _SAME, _SAME**2, equal_nan=True)
        for stretch in first
        for method, record in Reader(store)(stretch).items()
        for name, score in record.scores.items()
        if isinstance(score, Mean | Ratio | Median)
        for part, new in zip(score, again[method].scores.get(name, score), strict=True)
    )


def save_replicate(replicate: Replicate, path: Path) -> None:
    """Write a replicate's arrays as a NumPy archive."""
    if path.exists():
        raise ValueError(f"{path} exists. Choose another name, or delete it.")
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, format=1, **replicate.arrays())
