"""Delimited text, as people and spreadsheets save it, to and from columns of strings."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxstats.io.cells import NUMBER

_SEPARATORS = "\t;,| "  # a tie goes to the first, since a comma may be a decimal mark
_SAMPLED_LINES = 40
_LINE = re.compile(r"[^\r\n]+")


class Header(NamedTuple):
    """The first row of a table, and where it lies in the text."""

    names: list[str]
    separator: str
    start: int
    end: int


def parse(text: str) -> tuple[pa.Table, str]:
    """Return the trimmed cells and the separator, less any title and empty rows or columns."""
    names, separator, _, end = find_header(text)
    columns = split(text[end:].encode(), separator, len(names), range(len(names)))
    kept = [i for i, name in enumerate(names) if name or pc.max(columns[i]).as_py()]
    return pa.table([columns[i] for i in kept], names=[names[i] for i in kept]), separator


def find_header(text: str) -> Header:
    """Find the separator, and the first row that is as full as those below it."""
    lines = (line for line in _LINE.finditer(text) if not line[0].startswith("##"))
    filled = (line for line in lines if line[0].strip(_SEPARATORS))
    sample = list(itertools.islice(filled, _SAMPLED_LINES))
    separator, rows = max(
        ((mark, [_fields(line[0], mark) for line in sample]) for mark in _SEPARATORS),
        key=lambda split: _usual_width(split[1])[1],
    )
    width = _usual_width(rows)[0]
    used = {i for row in rows for i, cell in enumerate(row) if cell and len(row) == width}
    headers = (
        i
        for i, row in enumerate(rows)
        if width - 1 <= len(row) <= width + 1
        and sum(map(bool, row)) > max(len(used) / 2, len(used) > 2 or row[0] != "")
        and not row[0].startswith("# ")
    )
    start = next(headers, len(rows))
    if width < 2 or start + 1 >= len(rows):
        raise ValueError(
            "it holds no table. It needs a header and rows of two or more columns, "
            "separated by commas, tabs, semicolons or spaces"
        )
    names = rows[start]
    if len(names) < width:  # R leaves out the name of its row labels
        names = [*names, ""] if len(used) < width else ["", *names]
    return Header(names if any(names[width:]) else names[:width], separator, *sample[start].span())


def split(body: bytes, separator: str, width: int, wanted: Sequence[int]) -> list[Any]:
    """Return the trimmed cells of some columns, less the rows where all of those are empty."""
    if separator == " " and _unevenly_spaced(body):
        body = re.sub(rb"(?m)^ +| +(?=\r?$)|(?<= ) +", b"", body.replace(b"\t", b" "))
    columns = _read(body, separator, width, wanted)
    if not body.isascii() or any(mark.encode() in body for mark in ' \t"' if mark != separator):
        columns = [pc.utf8_trim_whitespace(cells) for cells in columns]
    if pc.any(pc.equal(columns[0], "")).as_py():
        filled = pc.not_equal(pc.binary_join_element_wise(*columns, ""), "")
        columns = [cells.filter(filled) for cells in columns]
    return columns


def header(names: Sequence[str], separator: str) -> bytes:
    """Return the first line."""
    cells = as_cells(pa.array(names, pa.string()), separator)
    return f"{separator.join(cells.to_pylist())}\n".encode()


def lines(columns: Sequence[Any], separator: str) -> bytes:
    """Join columns of cells that are ready to be written."""
    if not columns:
        return b""
    *first, last = (column.cast(pa.large_string()) for column in columns)
    end, nothing, between = (pa.scalar(each, pa.large_string()) for each in ("\n", "", separator))
    last = pc.binary_join_element_wise(last, end, nothing)
    return _all_text(pc.binary_join_element_wise(*first, last, between))


def _all_text(cells: Any) -> bytes:
    """Return the cells' bytes one after another, which is how Arrow keeps them."""
    cells = cells.cast(pa.large_string())
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if not len(cells):
        return b""
    _, offsets, data = cells.buffers()
    first, last = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]]
    return bytes(data[first:last]) if last > first else b""


def as_cells(text: Any, separator: str) -> Any:
    """Quote text where needed, and keep a spreadsheet from running it as a formula."""
    starts, needed = r"^[=+\-@\t\r].", f'["\r\n{separator}]' + "|^$" * (separator == " ")
    written = _all_text(text)
    if separator != " " and not any(mark.encode() in written for mark in f'=+-@\t\r\n"{separator}'):
        return text
    if not pc.any(pc.match_substring_regex(pc.unique(text), f"{starts}|{needed}")).as_py():
        return text
    formula = pc.and_not(
        pc.match_substring_regex(text, starts),
        pc.match_substring_regex(pc.replace_substring(text, ",", "."), NUMBER),
    )
    text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, needed), quoted, text)


def _unevenly_spaced(body: bytes) -> bool:
    codes = np.frombuffer(body, np.uint8)
    beside = np.maximum(codes[1:], codes[:-1]) == ord(" ")  # a space next to any white space
    return bool(beside.any()) or b"\t" in body or body.startswith(b" ") or body.endswith(b" ")


def _fields(line: str, separator: str) -> list[str]:
    try:
        stripped = line.strip() if separator == " " else line
        fields = next(csv.reader([stripped], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a wrong separator can make one huge field
        return [line]
    return [field.strip() for field in fields]


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """Return the commonest number of fields above one, and how many rows have it."""
    widths = collections.Counter(len(row) for row in reversed(rows) if len(row) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _read(body: bytes, separator: str, width: int, wanted: Sequence[int]) -> list[Any]:
    skipped = []

    def inspect(row: Any) -> str:
        skipped.append(row)
        return "skip"

    names = [str(i) for i in range(width)]
    data = body or b"\n"
    table = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(column_names=names, block_size=min(len(data) + 1, 2**28)),
        pa.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=inspect
        ),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=[names[i] for i in wanted],
        ),
    )
    if b'"' in body:
        count = (body.count(b"\n") or body.count(b"\r")) + (not body.endswith((b"\n", b"\r")))
        if table.num_rows + len(skipped) < count - body.startswith((b"\n", b"\r")):
            _refuse_swallowed_rows(body.decode(), separator, width)
    ragged = [r for r in skipped if r.text.strip(_SEPARATORS) and not r.text.startswith("# ")]
    if ragged:
        raise ValueError(
            f"the line {ragged[0].text[:60]!r} has {ragged[0].actual_columns} field(s), but the "
            f"header has {width}. Complete or remove it"
        )
    return list(table.columns)


def _refuse_swallowed_rows(text: str, separator: str, width: int) -> None:
    """A quoted cell may span lines, but one that holds a row's worth of fields was left open."""
    lines = _LINE.findall(text)
    reader, first = csv.reader((f"{line}\n" for line in lines), delimiter=separator), 0
    with contextlib.suppress(csv.Error):  # a cell of more text than any note has
        for row in reader:
            if any("\n" in cell and cell.count(separator) >= width - 1 for cell in row):
                break
            first = reader.line_num
    if first < len(lines):
        raise ValueError(
            f"the line {lines[first][:200]!r} opens a quote that it does not close, "
            "which would hide the rows below it. Close or remove the quote"
        )
