"""Read chosen columns of a table of any length, a block of rows at a time."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from jaxstats.io import cells, delimited
from jaxstats.io.faults import reading
from jaxstats.io.streams import read_start, text_blocks
from jaxstats.io.tables import PARQUET, Floats, table_suffix
from jaxstats.runner.pool import core_count, map_in_order

_USUAL_MISSING = pa.array(["", "NA", "#NA", "."])


class ColumnFile:
    """Delimited text, compressed or not, or Parquet. `names` stand in for a missing header."""

    def __init__(self, path: Path, names: Sequence[str] | None = None) -> None:
        self.path, self._headerless = path, names is not None
        with reading(path):
            if table_suffix(path) in PARQUET:
                self._header, found = None, pa.parquet.read_schema(path).names
            else:
                self._header = delimited.find_header(read_start(path))
                found = self._header.names
            if names is not None and len(found) != len(names):
                raise ValueError(f"it must have {len(names)} columns, but it has {len(found)}")
        self.names: list[str] = list(names or found)

    def find(self, *names: str) -> str | None:
        """Return the first of these columns that there is, in any letter case and less any #."""
        for name in names:
            alike = [known for known in self.names if _bare(known) == _bare(name)]
            if len(alike) > 1 and alike.count(name) != 1:
                raise ValueError(f"{self.path} has {len(alike)} columns named {name}. Keep one.")
            if alike:
                return name if name in alike else alike[0]
        return None

    def map[T](self, columns: Mapping[str, str], work: Callable[[pa.Table], T]) -> Iterator[T]:
        """Yield `work(block)` in order, on all cores. A block has the keys of `columns`."""
        with reading(self.path):
            blocks = self._blocks(columns)
            yield from map_in_order(
                lambda raw: work(self._parse(raw, columns)), blocks, core_count()
            )

    def head(self, columns: Mapping[str, str]) -> pa.Table:
        """Return the first block."""
        with reading(self.path):
            return self._parse(next(self._blocks(columns)), columns)

    def _parse(self, raw: Any, columns: Mapping[str, str]) -> pa.Table:
        if self._header is not None:
            wanted = list(dict.fromkeys(columns.values()))
            places = [self.names.index(name) for name in wanted]
            split = delimited.split(raw, self._header.separator, len(self.names), places)
            raw = dict(zip(wanted, split, strict=True))
        return pa.table({key: raw[name] for key, name in columns.items()})

    def _blocks(self, columns: Mapping[str, str]) -> Iterator[Any]:
        if self._header is None:
            file = pa.parquet.ParquetFile(self.path)
            if not file.metadata.num_rows:
                raise ValueError("it has no rows")
            return itertools.chain(file.iter_batches(2**17, None, list(set(columns.values()))))
        blocks = text_blocks(self.path)
        first = self._header.start if self._headerless else self._header.end
        return itertools.chain([next(blocks).decode("utf-8-sig")[first:].encode()], blocks)


def numbers(block: pa.Table, key: str) -> Floats:
    """Return a column's numbers: NaN where one is missing, or all of it."""
    if key not in block.column_names:
        return np.full(block.num_rows, np.nan)
    column = block[key]
    if column.type in (pa.string(), pa.large_string()):
        missing = pc.is_in(column, _USUAL_MISSING)
        column = pc.if_else(missing, None, column) if pc.any(missing).as_py() else column
    try:
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    except pa.ArrowInvalid:
        written = text(block, key)
    values, other = cells.numbers(written, cells.decimal_mark(written))
    other &= ~pc.match_substring_regex(written, r"(?i)^[+-]?(inf|nan)$").to_numpy(False)
    if other.any():
        raise ValueError(f"{written[int(other.argmax())].as_py()!r} is not a number for {key}")
    return values


def positions(block: pa.Table, shift: int = 0) -> np.ndarray:
    """Return base-pair positions, with 0 where there is none."""
    values = numbers(block, "position") + shift
    values[~((values > 0) & (values < np.inf))] = 0
    whole = np.minimum(values, 2**32 - 1).astype(np.int64)
    if len(wrong := values[whole != values]):
        raise ValueError(f"{wrong[0]:g} is not a position. Give whole base pairs")
    return whole


def text(block: pa.Table, key: str) -> Any:
    """Return a column as strings: empty where one is missing, or all of it."""
    if key not in block.column_names:
        return pa.chunked_array([pa.repeat("", block.num_rows)])
    return block[key].cast(pa.string()).fill_null("")


def _bare(name: str) -> str:
    return name.lstrip("#").casefold()
