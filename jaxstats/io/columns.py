"""Read chosen columns of a table of any length, a block of rows at a time."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from jaxstats.io import cells, delimited
from jaxstats.io.faults import reading
from jaxstats.io.tables import PARQUET, Floats, table_suffix
from jaxstats.runner.pool import core_count, map_in_order

T = TypeVar("T")
_BLOCK = 2**22
_COMPRESSION = {".gz": "gzip", ".bgz": "gzip", ".zst": "zstd"}
_USUAL_MISSING = pa.array(["", "NA", "#NA", "."])


class ColumnFile:
    """Delimited text, compressed or not, or Parquet. `names` stand in for a missing header."""

    def __init__(self, path: Path, names: Sequence[str] | None = None) -> None:
        self.path, self._headerless = path, names is not None
        with reading(path):
            if table_suffix(path) in PARQUET:
                self._header, found = None, pa.parquet.read_schema(path).names
            else:
                with contextlib.closing(text_blocks(path)) as blocks:
                    self._header = delimited.find_header(next(blocks, b"").decode("utf-8-sig"))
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

    def map(self, columns: Mapping[str, str], work: Callable[[pa.Table], T]) -> Iterator[T]:
        """Yield `work(block)` in order, on all cores. A block has the keys of `columns`."""
        wanted = list(dict.fromkeys(columns.values()))

        def parse(raw: Any) -> T:
            if self._header is not None:
                places = [self.names.index(name) for name in wanted]
                split = delimited.split(raw, self._header.separator, len(self.names), places)
                raw = dict(zip(wanted, split, strict=True))
            return work(pa.table({key: raw[name] for key, name in columns.items()}))

        with reading(self.path):
            yield from map_in_order(parse, self._blocks(wanted), core_count())

    def _blocks(self, wanted: list[str]) -> Iterator[Any]:
        if self._header is None:
            return itertools.chain(
                pa.parquet.ParquetFile(self.path).iter_batches(2**17, None, wanted)
            )
        blocks = text_blocks(self.path)
        first = self._header.start if self._headerless else self._header.end
        return itertools.chain([next(blocks).decode("utf-8-sig")[first:].encode()], blocks)


def text_blocks(path: Path) -> Any:
    """Yield a file's bytes, uncompressed, in blocks of whole lines."""
    compression, rest = _COMPRESSION.get(path.suffix.lower()), b""
    with pa.input_stream(path, compression) as stream:
        while more := stream.read(_BLOCK):
            cut = (
                (more.rfind(b"\n") + 1 or more.rfind(b"\r") + 1) if len(more) == _BLOCK else _BLOCK
            )
            if cut:
                yield rest + more[:cut]
            rest = more[cut:] if cut else rest + more
    if rest:
        yield rest


def numbers(block: pa.Table, key: str) -> Floats:
    """Return a column's numbers: NaN where one is missing, or all of it."""
    if key not in block.column_names:
        return np.full(block.num_rows, np.nan)
    column = block[key]
    if column.type in (pa.string(), pa.large_string()):
        column = pc.if_else(pc.is_in(column, _USUAL_MISSING), None, column)
    try:
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    except pa.ArrowInvalid:
        written = text(block, key)
    values, other = cells.numbers(written, cells.decimal_mark(written))
    other &= ~pc.match_substring_regex(written, r"(?i)^[+-]?(inf|nan)$").to_numpy(False)
    if other.any():
        raise ValueError(f"{written[int(other.argmax())].as_py()!r} is not a number for {key}")
    return values


def positions(block: pa.Table) -> np.ndarray:
    """Return base-pair positions, with 0 where there is none."""
    values = np.nan_to_num(numbers(block, "position"), nan=0, posinf=0, neginf=0).clip(0)
    if len(wrong := values[(values % 1 != 0) | (values >= 2**32)]):
        raise ValueError(f"{wrong[0]:g} is not a position. Give whole base pairs")
    return np.asarray(values, np.int64)


def text(block: pa.Table, key: str) -> Any:
    """Return a column as strings: empty where one is missing, or all of it."""
    if key not in block.column_names:
        return pa.chunked_array([pa.repeat("", block.num_rows)])
    return block[key].cast(pa.string()).fill_null("")


def _bare(name: str) -> str:
    return name.lstrip("#").casefold()
