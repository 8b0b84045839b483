"""A study's stored chunks: their names, and reading any stretch of replicates from them."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from jaxstats.runner.store import Store
from jaxstats.study.records import Records, from_table, keep_examples


class Stretch(NamedTuple):
    """Consecutive replicates of a condition, for which each method is in one file or in none."""

    start: int
    stop: int
    files: dict[str, Path]  # by method
    lacking: tuple[str, ...]
    group: str | None = None  # where those are to be stored


def chunk_name(start: int, stop: int) -> str:
    """Name a chunk by its first replicate, and the one after its last."""
    return f"{start:010}-{stop:010}"


def chunk_range(path: Path) -> tuple[int, int]:
    """Undo `chunk_name`."""
    start, stop = map(int, path.name.split(".")[0].split("-"))
    return start, stop


def stretches(files: Mapping[str, Sequence[Path]], replicates: int = 0) -> list[Stretch]:
    """Cut the replicates wherever one of a method's files starts or stops."""
    cuts = sorted(
        {0, replicates, *(x for some in files.values() for f in some for x in chunk_range(f))}
    )
    places = {cut: place for place, cut in enumerate(cuts)}
    held: list[dict[str, Path]] = [{} for _ in cuts[1:]]
    for method, some in files.items():
        for path in some:
            start, stop = chunk_range(path)
            for found in held[places[start] : places[stop]]:
                found.setdefault(method, path)  # an overlap can only be a copy
    return [
        Stretch(start, stop, found, tuple(method for method in files if method not in found))
        for (start, stop), found in zip(itertools.pairwise(cuts), held, strict=True)
    ]


class Reader:
    """Reads stretches in order, and each file once."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._open: dict[Path, pa.Table] = {}

    def __call__(self, stretch: Stretch) -> Records:
        """Return the records of the methods that are stored."""
        if self._store is None:
            return {}
        paths, read = set(stretch.files.values()), self._store.read
        self._open = {
            path: self._open[path] if path in self._open else read(path) for path in paths
        }
        count = stretch.stop - stretch.start
        found = {
            path: from_table(table.slice(stretch.start - chunk_range(path)[0], count))
            for path, table in self._open.items()
        }
        records = {method: found[path][method] for method, path in stretch.files.items()}
        return keep_examples(records, stretch.start == 0)
