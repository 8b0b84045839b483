"""Per-replicate results, and their form as a Parquet table."""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxstats.study.scores import KINDS, Example, PooledMedian, Raised, Score, SetOutcome

RAISED = 127  # the status of a fit that raised an exception


class Record(NamedTuple):
    """What one method gave on a replicate, or on a batch of them."""

    status: Any
    scores: dict[str, Score]


Records = dict[str, Record]  # by method


def keep_examples(records: Records, wanted: bool) -> Records:
    """Keep each `Example` of the first replicate only, or none."""
    for record in records.values():
        for name, score in list(record.scores.items()):
            if isinstance(score, Example):
                record.scores[name] = Example(*(part[: int(wanted)] for part in score))
    return records


def stack(method: str, each: list[Record]) -> Record:
    """Make a batch of single replicates. A score that one of them lacks is NaN there."""
    scores: dict[str, Score] = {}
    for name, example in {n: s for record in each for n, s in record.scores.items()}.items():
        lacking = type(example)(*(_blank(example, field) for field in example._fields))
        parts = list(zip(*(record.scores.get(name, lacking) for record in each), strict=True))
        if isinstance(example, PooledMedian):
            pairs = [np.broadcast_arrays(*pair) for pair in zip(*parts, strict=True)]
            longest = max(value.size for value, _ in pairs) or 1
            padded = ([np.pad(x.ravel(), (0, longest - x.size)) for x in pair] for pair in pairs)
            parts = list(zip(*padded, strict=True))
        if any(len({np.shape(value) for value in part}) > 1 for part in parts):
            raise ValueError(
                f"The score {name!r} of {method} differs in shape between replicates. "
                "Pad it to one shape."
            )
        scores[name] = type(example)(*map(np.stack, parts))
    return Record(np.array([record.status for record in each], np.int8), scores)


def _blank(score: Score, field: str) -> Any:
    part = getattr(score, field)
    if isinstance(score, Raised):
        return np.array("")
    if isinstance(score, SetOutcome):
        return np.full(part.shape, field == "failed")
    if field == "where":
        return np.zeros_like(part)
    return part if field == "level" else np.full(part.shape, np.nan)


def to_table(records: Records, start: int) -> pa.Table:
    """Give each part of each score a column. The metadata say how to put them together again."""
    count = len(next(iter(records.values())).status)
    names, columns = ["replicate"], [pa.array(np.arange(start, start + count, dtype=np.uint32))]
    layout: dict[str, list[Any]] = {}
    for method, record in records.items():
        names.append(f"{method}/status")
        columns.append(pa.array(record.status))
        layout[method] = []
        for name, score in record.scores.items():
            if isinstance(score, Example):
                layout[method].append([name, "Example", [part.tolist() for part in score]])
                continue
            layout[method].append([name, type(score).__name__, [part.shape[1:] for part in score]])
            for field, part in score._asdict().items():
                names.append(
                    f"{method}/{name}" + f"/{field}" * (len(score) > 1 or name == "status")
                )
                flat = pa.array(part.ravel())
                nested = part.ndim > 1
                columns.append(
                    pa.FixedSizeListArray.from_arrays(flat, part[0].size) if nested else flat
                )
    return pa.table(columns, names=names, metadata={"jaxstats": json.dumps(layout)})


def from_table(table: pa.Table) -> Records:
    """Undo `to_table`."""
    columns = (column.combine_chunks() for column in table.columns[1:])

    def following(shape: list[int]) -> Any:
        column = next(columns)
        return (column.flatten() if shape else column).to_numpy(False).reshape(-1, *shape)

    records = {}
    for method, scores in json.loads(table.schema.metadata[b"jaxstats"]).items():
        records[method] = Record(following([]), {})
        for name, kind, parts in scores:
            read: Any = np.array if kind == "Example" else following
            records[method].scores[name] = KINDS[kind](*map(read, parts))
    return records
