"""Genotype probabilities in BGEN files, with their .sample files."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxstats.io.faults import reading
from jaxstats.io.genotype_file import GenotypeFile, spans
from jaxstats.io.regions import Region, sites, within
from jaxstats.io.streams import first_file, read_text
from jaxstats.io.variants import NO_ID, as_variants
from jaxstats.runner.extras import require_extra


class Bgen(GenotypeFile):
    """The second allele is counted. Without a .bgi index, the whole file is scanned each time."""

    def __init__(self, path: Path) -> None:
        self._sample_file = first_file(path.with_suffix(".sample"), f"{path}.sample")
        self._index = first_file(f"{path}.bgi")
        super().__init__(path, self._sample_file, self._index)

    def samples(self) -> pd.DataFrame:
        with reading(self.files[0]), self._open() as file:
            count = file.header.nsamples
            names = file.samples if file.header.has_sample_ids else [""] * count
        if not self._sample_file:
            return pd.DataFrame({"FID": "", "IID": names, "SEX": ""})
        with reading(self._sample_file):
            rows = [line.split() for line in read_text(self._sample_file).splitlines()]
            rows = [row for row in rows if row]
            if len(rows) != count + 2 or len(set(map(len, rows))) > 1:
                raise ValueError(f"it needs two lines of header and {count:,} full ones of samples")
        table = pd.DataFrame(rows[2:], columns=[name.upper() for name in rows[0]])
        first, paired = table.iloc[:, 0], "ID_2" in table
        ids = {"FID": first, "IID": table["ID_2"]} if paired else {"FID": "", "IID": first}
        return pd.DataFrame({**ids, "SEX": table.get("SEX", "")})

    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        with reading(self.files[0]), self._open(delay=bool(self._index)) as file:
            chroms = file.chroms()
            rows = np.arange(len(chroms))
            if regions is not None:
                rows = rows[within(regions, sites(chroms, file.positions()))]
            found = [(_describe(variant := file[row]), variant.fileoffset) for row in rows.tolist()]
        self.chromosomes = set(chroms)
        table = as_variants([described for described, _ in found], None)
        return table.assign(row=np.array([offset for _, offset in found], np.int64))

    def counts(self, variants: pd.DataFrame, sample_count: int) -> np.ndarray:
        row_of = {offset: row for row, offset in enumerate(variants.row.tolist())}
        counts = np.full((len(variants), sample_count), np.nan, np.float32)
        with self._open() as file:
            fetched = (v for span in spans(variants) for v in file.fetch(*span[:3]))
            for variant in fetched if self._index else file:
                if (row := row_of.pop(variant.fileoffset, None)) is not None:
                    counts[row] = variant.alt_dosage * 2 / np.maximum(variant.ploidy, 1)
                if not row_of and not self._index:
                    break
        return counts

    @contextlib.contextmanager
    def _open(self, delay: bool = True) -> Iterator[Any]:
        bgen = require_extra("genomics", "bgen")
        try:
            with bgen.BgenReader(str(self.files[0]), delay_parsing=delay) as file:
                yield file
        except (RuntimeError, IndexError, sqlite3.Error) as error:
            raise OSError(error) from None


def _describe(variant: Any) -> tuple[str, int, str, str, str]:
    first, *others = variant.alleles
    name = variant.varid if variant.rsid in NO_ID else variant.rsid
    return variant.chrom, variant.pos, name, ",".join(others), first
