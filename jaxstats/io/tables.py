"""Read and write tables: delimited text, gzipped or not, and Parquet.

Text is kept as text until its numbers are asked for, so that a column which
is only carried through comes back as it was written.
"""

import collections
import dataclasses
import difflib
import functools
import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from jaxstats.io import cells, delimited
from jaxstats.io.faults import parsing
from jaxstats.io.streams import COMPRESSION
from jaxstats.runner.files import atomic_path

Floats = npt.NDArray[np.float64]
PARQUET = (".parquet", ".pq")
_CELLS_AT_ONCE = 2**21
_SEPARATOR_OF = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".bed": "\t", ".txt": "\t"}


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Named columns, and how their file was written."""

    path: Path
    data: pa.Table
    separator: str | None = None  # None if the file stores types
    decimal: str = "."

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns' names."""
        return list(self.data.column_names)

    def find(self, name: str) -> str:
        """Return the column of that name, in any letter case."""
        return find_name(name, self.names, f"{self.path} has no column")

    def text(self, name: str) -> pd.Series:
        """Return a column as strings, empty where a value is missing."""
        return pd.Series(_as_text(self.data[name]).to_pandas(), name=name)

    @functools.cached_property
    def numeric(self) -> list[str]:
        """The columns in which at least half of the cells that aren't missing are numbers."""
        values, other = self._parsed
        enough = (~np.isnan(values)).sum(1) >= other.sum(1)
        return [name for name, holds in zip(self.names, enough, strict=True) if holds]

    def numbers(self, names: Sequence[str]) -> Floats:
        """Return shape (rows, columns), NaN where missing. A cell of other text is an error."""
        chosen = [self._position[name] for name in names]
        values, other = self._parsed[0][chosen].T, self._parsed[1][chosen].T
        if (bad := other | np.isinf(values)).any():
            row, column = np.argwhere(bad)[0].tolist()
            raise ValueError(
                f"{self.path}: {self.text(names[column])[row]!r} in column {names[column]!r}, "
                f"row {row + 1} below the header, is not a finite number. Write a plain number "
                "without units or thousands separators, leave the cell empty, or remove the row."
            )
        cells.refuse_missing_codes(values, names, self.path)
        return values

    def with_numbers(self, names: Sequence[str], values: Floats) -> "Table":
        """Replace some columns by `values`, of shape (rows, columns)."""
        columns = dict(zip(self.names, self.data.columns, strict=True))
        flat, rows = pa.array(values.T.ravel(), from_pandas=True), len(values)
        columns |= {name: flat.slice(i * rows, rows) for i, name in enumerate(names)}
        metadata = dict(self.data.schema.metadata or {})
        if stored := self.data.schema.pandas_metadata:  # or pandas would restore the old types
            for column in stored["columns"]:
                if columns[column["field_name"]].type == pa.float64():
                    column.update(pandas_type="float64", numpy_type="float64")
            metadata[b"pandas"] = json.dumps(stored)
        return dataclasses.replace(self, data=pa.table(columns, metadata=metadata))

    @functools.cached_property
    def _position(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @functools.cached_property
    def _parsed(self) -> tuple[Floats, npt.NDArray[np.bool_]]:
        """Every column's numbers, and its cells of other text: shape (columns, rows)."""
        columns, shape = self.data.columns, self.data.shape[::-1]
        values, other = np.full(shape, np.nan), np.ones(shape, bool)
        if text := [i for i, column in enumerate(columns) if _is_text(column)]:
            parsed = cells.numbers(_joined([columns[i] for i in text], pa.string()), self.decimal)
            values[text], other[text] = (part.reshape(len(text), -1) for part in parsed)
        if typed := [i for i, column in enumerate(columns) if _is_number(column)]:
            flat = _joined([columns[i] for i in typed], pa.float64())
            values[typed], other[typed] = flat.to_numpy().reshape(len(typed), -1), False
        return values, other


def find_name(name: str, names: Sequence[str], lacking: str) -> str:
    """Return `name`, or the only one of `names` that differs from it in letter case."""
    alike = [known for known in names if known.casefold() == name.strip().casefold()]
    if name in alike or len(alike) == 1:
        return name if name in alike else alike[0]
    close = difflib.get_close_matches(name, names, 5, 0)
    raise ValueError(f"{lacking} {name!r}. The closest are: {', '.join(map(repr, close))}.")


def table_suffix(path: Path) -> str:
    """Return the suffix that says a file's format, such as ".csv" for "a.CSV.gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Path, header_optional: bool = False) -> Table:
    """Read Parquet, or UTF-8 text with a header and any usual separator.

    If the header is optional, a first row of numbers is data, unless it counts the columns.
    """
    raw = path.read_bytes()
    with parsing(path):
        if table_suffix(path) in PARQUET:
            table = Table(path, pa.parquet.ParquetFile(pa.BufferReader(raw)).read())
        else:
            raw = pa.input_stream(pa.py_buffer(raw), COMPRESSION.get(path.suffix.lower())).read()
            data, separator = delimited.parse(raw.decode("utf-8-sig"))
            data = _with_first_row(data) if header_optional else data
            decimal = cells.decimal_mark(_joined(data.columns, pa.string()))
            table = Table(path, data, separator, decimal)
    if not table.data.num_rows:
        raise ValueError(f"{path} has no rows.")
    name, times = collections.Counter(table.names).most_common(1)[0]
    if times > 1:
        raise ValueError(
            f"{path} has {times} columns named {name!r}. Put a header of different names first."
        )
    return table


def _with_first_row(data: pa.Table) -> pa.Table:
    first = pa.array([name.replace(",", ".") for name in data.column_names])
    values, other = cells.numbers(first, ".")
    counted = values[~np.isnan(values)]
    # A row of genotypes can start 0, 1, 2, but then the rest of the table is not square.
    clear = len(counted) > 3 or 1 < len(counted) == data.num_rows
    counts = clear and counted[0] in (0, 1) and (np.diff(counted) == 1).all()
    corner = not data.column_names[0] and not (counted % 1).any()  # and not a missing number
    if counts or corner or other[1:].any():
        return data
    columns = [
        _joined([pa.chunked_array([[n]]), c], pa.string())
        for n, c in zip(data.column_names, data.columns, strict=True)
    ]
    return pa.table(columns, names=[str(place + 1) for place in range(len(columns))])


def check_table_name(path: Path) -> None:
    """Refuse a name that does not say which format to write."""
    if table_suffix(path) not in (*_SEPARATOR_OF, *PARQUET):
        raise ValueError(f"{path}: end the name of a table in .csv, .tsv, .bed or .parquet.")


def write_table(table: Table, path: Path) -> None:
    """Write whole or not at all, in the format that the name says, and else as it was read."""
    check_table_name(path)
    with atomic_path(path) as scratch:
        if table_suffix(path) in PARQUET:
            pa.parquet.write_table(_typed(table), scratch)
            return
        separator = _SEPARATOR_OF[table_suffix(path)]
        if table.separator and table_suffix(path) == table_suffix(table.path):
            separator = table.separator
        zipped, step = path.suffix.lower() == ".gz", max(_CELLS_AT_ONCE // len(table.names), 1)
        with (
            scratch.open("wb") as plain,
            gzip.GzipFile("", "wb", 1, plain, 0) if zipped else plain as file,
        ):
            file.write(delimited.header(table.names, separator))
            for top in range(0, table.data.num_rows, step):
                part = dataclasses.replace(table, data=table.data.slice(top, step))
                file.write(delimited.lines(_written(part, separator), separator))


def _written(table: Table, separator: str) -> list[Any]:
    """Return the cells of each column. Columns of a kind go together, as there may be thousands."""
    columns, rows = table.data.columns, table.data.num_rows
    floating = np.array([column.type == pa.float64() for column in columns])
    numbers, texts = np.flatnonzero(floating), np.flatnonzero(~floating)
    digits = _joined([columns[i] for i in numbers], pa.float64()).cast(pa.string()).fill_null("NA")
    if table.decimal == ",":
        digits = delimited.as_cells(pc.replace_substring(digits, ".", ","), separator)
    words = _joined([_as_text(columns[i]) for i in texts], pa.string())
    for chosen, flat in ((numbers, digits), (texts, delimited.as_cells(words, separator))):
        flat = flat.cast(pa.large_string()).combine_chunks()
        for place, i in enumerate(chosen):
            columns[i] = flat.slice(place * rows, rows)
    return list(columns)


def _typed(table: Table) -> pa.Table:
    """Turn text into numbers where that loses nothing, as it would in the label 007."""
    columns = table.data.columns
    for i, column in enumerate(columns):
        if table.separator and _is_text(column):
            values, other = cells.numbers(column, table.decimal)
            label = pc.any(pc.match_substring_regex(column, r"^0\d|^\d{16}")).as_py()
            if not other.any() and not label:
                whole = pc.all(pc.match_substring_regex(column, r"^-?\d+$")).as_py()
                columns[i] = pa.array(values.astype(int) if whole else values, from_pandas=True)
    return pa.table(columns, names=table.names, metadata=table.data.schema.metadata)


def _joined(columns: Sequence[Any], kind: Any) -> Any:
    same = (column if column.type == kind else column.cast(kind, safe=False) for column in columns)
    return pa.chunked_array([chunk for column in same for chunk in column.chunks], kind)


def _as_text(column: Any) -> Any:
    try:
        return column.cast(pa.string()).fill_null("")
    except pa.ArrowException:  # lists and the like
        return pa.chunked_array([[str(value) for value in column.to_pylist()]], pa.string())


def _is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _is_number(column: Any) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(is_kind(column.type) for is_kind in kinds)
