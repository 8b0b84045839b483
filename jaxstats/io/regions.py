"""Places on the genome: sites as sortable integers, and regions of them."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxstats.io.faults import reading

_NUMBER_OF = {"X": 23, "XY": 23, "PAR1": 23, "PAR2": 23, "Y": 24, "M": 26, "MT": 26}
_WRITTEN = re.compile(r"([^\s:,;#]+):(\d+(?:,\d{3})*)[-–:](\d+(?:,\d{3})*)")
_ROLES = (
    ("chrom", "chr", "chromosome"),
    ("start", "chromstart", "from", "begin"),
    ("end", "chromend", "stop", "to"),
    ("name", "locus", "id", "region", "gene"),
)


class Region(NamedTuple):
    """A stretch of a chromosome, from 1 and with both ends included."""

    chrom: str
    start: int
    end: int
    name: str = ""

    def __str__(self) -> str:
        return self.name or f"{self.chrom}:{self.start}-{self.end}"

    @property
    def bounds(self) -> tuple[int, int]:
        """Its first site, and the one after its last."""
        origin = chromosome_code(self.chrom) << 32
        return origin + max(self.start, 1), origin + min(self.end + 1, 2**32)


def chromosome_code(name: str) -> int:
    """Return one number for all the ways to write a chromosome, such as chrX, x and 23."""
    bare = name.strip().upper().removeprefix("CHR").removesuffix(".0")
    if bare.isdecimal() and int(bare) < 2**10:
        return int(bare)
    return _NUMBER_OF.get(bare) or 2**10 + zlib.crc32(bare.encode()) % 2**30


def sites(chrom: Any, position: Any) -> np.ndarray:
    """Return integers that are equal at one place, and sort in the genome's order."""
    names = chrom if isinstance(chrom, pa.ChunkedArray) else pa.array(chrom, pa.large_string())
    names = names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names
    encoded = names.dictionary_encode()
    codes = np.array([chromosome_code(name) for name in encoded.dictionary.to_pylist()], np.int64)
    return np.asarray((codes[encoded.indices.to_numpy()] << 32) + np.asarray(position, np.int64))


def within(regions: Sequence[Region], places: np.ndarray) -> np.ndarray:
    """Mark the sites that lie in any region."""
    starts, stops = np.sort(np.reshape([region.bounds for region in regions], (-1, 2)), 0).T
    return np.asarray(starts.searchsorted(places, "right") > stops.searchsorted(places, "right"))


def read_regions(given: str | Path) -> list[Region]:
    """Read a region like chr1:1000-2000, or a file with one on each line.

    A line may instead hold the chromosome, start, end and a name. A .bed file's starts are from 0.
    """
    path = Path(given)
    if not path.exists() and _WRITTEN.fullmatch(str(given).strip()):
        return [_region(_cells(str(given)), False)]
    regions: list[Region] = []
    order = [0, 1, 2, 3]
    with reading(path):
        for line in path.read_text("utf-8-sig").splitlines():
            row = _cells(line)
            if header := _header(row):
                order = header
            elif any(row) and not line.startswith(("#", "track ", "browser ")):
                cells = [row[i] if 0 <= i < len(row) else "" for i in order]
                if regions or cells[2][:1].isdigit():  # or else it is a title
                    regions.append(_region(cells, path.suffix.lower() == ".bed"))
        if not regions:
            raise ValueError("it holds no regions. Give a chromosome, start and end on each line")
    return list(dict.fromkeys(regions))


def _cells(line: str) -> list[str]:
    if written := _WRITTEN.match(line := line.strip(" ")):
        place = [part.replace(",", "") for part in written.groups()]
        return [*place, line[written.end() :].strip(" \t;,")]
    mark = next((mark for mark in "\t;," if mark in line), None)
    return [cell.strip(" \"'") for cell in line.split(mark)]


def _header(row: list[str]) -> list[int] | None:
    names = [cell.lstrip("# ").casefold() for cell in row]
    order = [next((names.index(name) for name in role if name in names), -1) for role in _ROLES]
    return order if min(order[:3]) >= 0 else None


def _region(cells: Sequence[str], from_zero: bool) -> Region:
    try:
        start, end = (float(cell) for cell in cells[1:3])
        if not cells[0] or start % 1 or end % 1 or not 0 <= start <= end - from_zero:
            raise ValueError
    except ValueError:
        raise ValueError(
            f"{' '.join(cells).strip()!r} is not a region. Give a chromosome, "
            "and then a start and a later end in whole base pairs"
        ) from None
    name = cells[3] if len(cells) > 3 and cells[3] != "." else ""
    return Region(cells[0], int(start) + from_zero, int(end), name)
