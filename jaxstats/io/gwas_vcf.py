"""GWAS-VCF, as a table with a column for each of one trait's FORMAT fields."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxstats.io.columns import ColumnFile
from jaxstats.io.streams import read_start
from jaxstats.io.tables import find_name

_SITE = "#CHROM", "POS", "ID", "REF", "ALT", "FILTER"


class GwasVcf(ColumnFile):
    """A row that lists several ALT alleles becomes a row for each. FILTER is true if it failed."""

    def __init__(self, path: Path, traits: Sequence[str]) -> None:
        self._file = ColumnFile(path)
        listed = self._file.names[9:]
        if self._file.names[:5] != list(_SITE[:5]) or not listed:
            raise ValueError(f"{path} is not a GWAS-VCF file: it has no column for a trait.")
        first = self._file.head({"keys": "FORMAT"})["keys"]
        keys = [key for layout in pc.unique(first).to_pylist() for key in layout.split(":")]
        if "ES" not in keys and "EZ" not in keys:
            raise ValueError(f"{path} has no ES field. If it holds genotypes, pass --genotypes.")
        if len(traits or listed) > 1:
            raise ValueError(f"{path} holds the traits {', '.join(listed[:9])}. Pick one --trait.")
        self._trait = find_name(traits[0], listed, f"{path} has no trait") if traits else listed[0]
        self.path, self.names = path, list(dict.fromkeys([*_SITE, *keys]))

    def declared_n(self) -> float | None:
        """Return the trait's sample size, from the header."""
        pattern = rf'(?mi)^##(?:SAMPLE|trait)=<ID="?{re.escape(self._trait)}"?,.*'
        line = "".join(re.findall(pattern, read_start(self.path)))
        totals = {key: float(n) for key, n in re.findall(r'Total(\w+)="?(\d[\d.e+]*)', line)}
        return totals.get("Samples") or totals.get("Cases", 0) + totals.get("Controls", 0) or None

    def map[T](self, columns: Mapping[str, str], work: Callable[[pa.Table], T]) -> Iterator[T]:
        """Yield `work(block)` in order, on all cores. A block has the keys of `columns`."""
        raw = {name: name for name in (*_SITE, "INFO", "FORMAT")} | {"values": self._trait}

        def convert(block: pa.Table) -> T:
            count = pc.count_substring(block["ALT"], ",").to_numpy() + 1
            rows = np.repeat(np.arange(len(count)), count)
            allele = np.arange(len(rows)) - (count.cumsum() - count)[rows]
            block = block.take(rows) if len(rows) > len(count) else block
            alt = block["ALT"].combine_chunks()
            layouts = block["FORMAT"].combine_chunks().dictionary_encode()
            keys = [layout.split(":") for layout in layouts.dictionary.to_pylist()]
            values = pc.split_pattern(block["values"].combine_chunks(), ":")

            def column(name: str) -> Any:
                if name == "FILTER":
                    return pc.invert(pc.is_in(block[name], pa.array(["PASS", "."])))
                if name == "ID":
                    found = pc.extract_regex(block["INFO"], r"(?:^|;)RSID=(?P<id>[^;]+)")
                    rsid = pc.struct_field(found, "id").fill_null(".")
                    return pc.if_else(pc.equal(block[name], "."), rsid, block[name])
                if name in _SITE[:4]:
                    return block[name]
                place = np.array([own.index(name) if name in own else -1 for own in keys], int)
                cells = alt if name == "ALT" else _pick(values, place[layouts.indices.to_numpy()])
                return _pick(pc.split_pattern(cells, ","), allele) if allele.any() else cells

            return work(pa.table({role: column(name) for role, name in columns.items()}))

        return self._file.map(raw, convert)


def _pick(lists: Any, places: np.ndarray) -> Any:
    """Return one item of each list, or "." where it is too short."""
    offsets = lists.offsets.to_numpy()
    lacking = (places < 0) | (places >= np.diff(offsets))
    return lists.values.take(pa.array(offsets[:-1] + places, mask=lacking)).fill_null(".")
