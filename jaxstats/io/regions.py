"""Places on the genome: sites as sortable integers, and regions of them."""

import csv
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxstats.io.faults import reading
from jaxstats.io.streams import format_suffix, read_text

X, Y, MT = range(2**10, 2**10 + 3)  # beyond every numbered chromosome
LAST_POSITION = 2**32 - 1
CHROMOSOME = re.compile(r"(?i)(chr)?(\d{1,2}[A-DLR]?|[WXYZ]|XY|MT?|PAR[12]|[IVX]{1,4})")
_CODE_OF = {"X": X, "XY": X, "PAR1": X, "PAR2": X, "Y": Y, "M": MT, "MT": MT}
_WRITTEN = re.compile(r"([^\s:,;#]+):(\d+(?:,\d{3})*)[-–:](\d+(?:,\d{3})*)")
_ROLES = (
    "chrom chr chromosome seqnames contig".split(),
    "start chromstart from begin startbp bpstart startpos posstart regionstart bp1".split(),
    "end chromend stop to endbp bpend endpos posend regionend bp2".split(),
    "name locus id region gene locusid".split(),
)
_NAME_THEM = "Put a header first that names the columns chrom, start, end and perhaps name"


class Region(NamedTuple):
    """A stretch of a chromosome, from 1 and with both ends included."""

    chrom: str
    start: int = 1
    end: int = LAST_POSITION
    name: str = ""

    def __str__(self) -> str:
        return self.name or self.chrom + f":{self.start}-{self.end}" * (not self.whole)

    @property
    def whole(self) -> bool:
        """Whether it stands for all of its chromosome."""
        return (self.start, self.end) == (1, LAST_POSITION)

    @property
    def bounds(self) -> tuple[int, int]:
        """Its first site, and the one after its last."""
        origin = chromosome_code(self.chrom) << 32
        return origin + max(self.start, 1), origin + min(self.end, LAST_POSITION) + 1


def chromosome_code(name: str) -> int:
    """Return one number for chr1, 01 and 1. Whether 23 is X is for a `Genome` to say."""
    bare = name.strip().upper().removeprefix("CHR").removesuffix(".0")
    if bare.isdecimal() and int(bare) < X:
        return int(bare)
    return _CODE_OF.get(bare) or 2 * X + zlib.crc32(bare.encode()) % 2**30


def sites(chrom: Any, position: Any, code: Callable[[str], int] = chromosome_code) -> np.ndarray:
    """Return integers that are equal at one place, and sort in the genome's order."""
    names = chrom if isinstance(chrom, pa.ChunkedArray) else pa.array(chrom, pa.large_string())
    names = names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names
    encoded = names.dictionary_encode()
    codes = np.array([code(name) << 32 for name in encoded.dictionary.to_pylist()], np.int64)
    return np.asarray(codes[encoded.indices.to_numpy()] + np.asarray(position, np.int64))


def within(regions: Sequence[Region], places: np.ndarray) -> np.ndarray:
    """Mark the sites that lie in any region."""
    starts, stops = np.sort(np.reshape([region.bounds for region in regions], (-1, 2)), 0).T
    return np.asarray(starts.searchsorted(places, "right") > stops.searchsorted(places, "right"))


def read_regions(given: str | Path) -> list[Region]:
    """Read a chromosome, a region like chr1:1000-2000, or a file with one on each line.

    A line may instead hold the chromosome, start, end and a name. A .bed file's starts are from 0.
    """
    path, written = Path(given), str(given).strip()
    if not path.is_file() and (region := _written(written)) and not region.name:
        return [region]
    regions: list[Region] = []
    above: list[str] = []  # the header, or else the last line of the title
    from_zero = format_suffix(path) == ".bed"
    with reading(path):
        for line in read_text(path).splitlines():
            row = _cells(line)
            if _order(row):
                above = row
            elif not row or line.startswith(("#", "track ", "browser ")):
                continue
            elif not _order(above) and (region := _written(line)):
                regions.append(region)
            elif regions or _order(above) or _is_data(row):
                regions.append(_region(_arranged(row, above), from_zero))
            else:
                above = row
        if not regions:
            raise ValueError("it holds no regions. Give a chromosome, start and end on each line")
    return list(dict.fromkeys(regions))


def _written(line: str) -> Region | None:
    line = line.replace('"', "").strip(" \t;,")
    if written := _WRITTEN.match(line):
        return _region([*written.groups(), line[written.end() :].strip(" \t;,")], False)
    return Region(line) if CHROMOSOME.fullmatch(line) else None


def _cells(line: str) -> list[str]:
    mark = next((mark for mark in "\t;," if mark in line), " ")
    row = next(csv.reader([line.strip(" ")], delimiter=mark, skipinitialspace=True), [])
    row = [cell.strip(" '") for cell in row]
    while row and not row[-1]:
        row.pop()
    return row


def _is_data(row: list[str]) -> bool:
    numbers = sum(cell.replace(".", "").replace(",", "").isdigit() for cell in row)
    return numbers > 1 or bool(CHROMOSOME.fullmatch(row[0]) or _WRITTEN.fullmatch(row[-1]))


def _order(header: list[str]) -> list[int]:
    """Return the place of each role, or nothing if this is no header."""
    names = [re.sub(r"[\W_]", "", cell).casefold() for cell in header]
    found = [[i for name in role for i in range(len(names)) if names[i] == name] for role in _ROLES]
    if not all(found[:3]):
        return []
    if rivals := next((places for places in found[:3] if len(places) > 1), None):
        raise ValueError(f"{header[rivals[0]]} and {header[rivals[1]]} mean the same. Keep one")
    return [places[0] if places else len(header) for places in found]


def _arranged(row: list[str], above: list[str]) -> list[str]:
    """Return a row's chromosome, start, end and name."""
    shown = repr(" ".join(row))
    if order := _order(above):
        labelled = len(row) == len(above) + 1 and CHROMOSOME.fullmatch(row[order[0] + 1])
        row = row[1:] if labelled else row  # R gives its row labels no name in the header
        if len(row) > len(above):
            raise ValueError(f"{shown} has more fields than the header. {_NAME_THEM}")
        return [row[i] if i < len(row) else "" for i in order]
    if len(above) >= 3 and len(row) - len(above) in (0, 1):
        raise ValueError(f"the columns {', '.join(above)} are unknown. {_NAME_THEM}")
    shifted = len(row) > 3 and CHROMOSOME.fullmatch(row[1]) and all(map(str.isdigit, row[2:4]))
    if shifted and int(row[3]) >= int(row[2]):
        raise ValueError(f"{shown} may start with a chromosome or with a label. {_NAME_THEM}")
    return [*row, "", "", ""][:4]


def _region(cells: Sequence[str], from_zero: bool) -> Region:
    try:
        start, end = (float(re.sub(r",(?=\d{3}\b)", "", cell)) for cell in cells[1:3])
        if not cells[0] or start % 1 or end % 1 or not 0 <= start <= end - from_zero:
            raise ValueError
    except ValueError:
        raise ValueError(
            f"{' '.join(cells).strip()!r} is not a region. Give a chromosome, "
            "and then a start and a later end in whole base pairs"
        ) from None
    return Region(cells[0], int(start) + from_zero, int(end), cells[3] * (cells[3] != "."))
