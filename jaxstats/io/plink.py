"""PLINK's .bed and .pgen files."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxstats.io.faults import reading
from jaxstats.io.genome import declared_autosomes
from jaxstats.io.genotype_file import GenotypeFile
from jaxstats.io.regions import Region
from jaxstats.io.streams import first_file, format_suffix, read_start, read_text, uncompressed_name
from jaxstats.io.variants import read_variants
from jaxstats.runner.extras import require_extra

_FAM = "FID", "IID", "PAT", "MAT", "SEX"
_BED_START = b"\x6c\x1b\x01"
# Each byte of a .bed holds four calls. Looking them up is seven times as quick as bed-reader.
_CALLS = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
_FOUR_COUNTS = np.array([2, -1, 1, 0], np.int8)[_CALLS].view(np.uint32).ravel()
_STRIPE = 2**16


class _Plink(GenotypeFile):
    def __init__(self, path: Path, *sides: Sequence[str]) -> None:
        found = [first_file(*(path.with_suffix(ending) for ending in side)) for side in sides]
        if not path.is_file() or not all(found):
            absent = path.with_suffix(sides[found.index(None)][0]) if path.is_file() else path
            together = ", ".join([path.suffix, *(side[0] for side in sides)])
            raise ValueError(f"{absent} is missing. Keep the {together} together.")
        super().__init__(path, *found)
        self._variant_count = 0

    def samples(self) -> pd.DataFrame:
        with reading(self.files[2]):
            lines = read_text(self.files[2]).splitlines()
            rows = [line.split() for line in lines if line.strip() and not line.startswith("##")]
            named = rows and rows[0][0].startswith("#")
            names = [name.lstrip("#") for name in rows.pop(0)] if named else list(_FAM)
            if not rows or "IID" not in names or min(map(len, rows)) <= names.index("IID"):
                raise ValueError("each line must start with a family ID and a sample ID")
        table = pd.DataFrame(rows).rename(columns=dict(enumerate(names)))
        return pd.DataFrame({name: table.get(name, "") for name in ("FID", "IID", "SEX")})

    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        table, self._variant_count, self.chromosomes = read_variants(self.files[1], regions)
        return table


class _Bed(_Plink):
    def __init__(self, path: Path) -> None:
        super().__init__(path, [".bim"], [".fam"])

    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        table, samples = super().variants(regions), len(self.samples())
        with reading(self.files[0]), self.files[0].open("rb") as bed:
            if bed.read(len(_BED_START)) != _BED_START:
                raise ValueError("it does not start as a .bed of PLINK 1.9 or 2. Run --make-bed")
        if self.files[0].stat().st_size != len(_BED_START) + self._variant_count * -(-samples // 4):
            raise ValueError(
                f"{self.files[0]} does not hold the {self._variant_count:,} variants and "
                f"{samples:,} samples listed beside it. Make the three files again."
            )
        return table

    def counts(self, variants: pd.DataFrame, sample_count: int) -> np.ndarray:
        shape, rows = (self._variant_count, -(-sample_count // 4)), variants.row.to_numpy()
        packed = np.memmap(self.files[0], np.uint8, "r", len(_BED_START), shape).view(np.ndarray)
        counts, height = np.empty((len(rows), shape[1]), np.uint32), -(-_STRIPE // shape[1])
        for top in range(0, len(rows), height):
            some = slice(top, top + height)
            _FOUR_COUNTS.take(packed[rows[some]], out=counts[some], mode="clip")
        return counts.view(np.int8)[:, :sample_count]


class _Pgen(_Plink):
    def __init__(self, path: Path) -> None:
        require_extra("genomics", "pgenlib")  # now, and not in every locus
        super().__init__(path, [".pvar", ".bim"], [".psam", ".fam"])
        with reading(self.files[1]):
            self.autosomes = declared_autosomes(read_start(self.files[1]))

    def counts(self, variants: pd.DataFrame, sample_count: int) -> np.ndarray:
        pgenlib = require_extra("genomics", "pgenlib")
        counts = np.empty((len(variants), sample_count), np.float32)
        path, rows = os.fsencode(self.files[0]), variants.row.to_numpy(np.uint32)
        try:
            try:
                reader = pgenlib.PgenReader(path, sample_count, self._variant_count)
            except RuntimeError:  # with multi-allelic sites it needs all the alleles: slow to read
                alleles = pgenlib.PvarReader(os.fsencode(self.files[1]))
                reader = pgenlib.PgenReader(path, sample_count, pvar=alleles)
            with reader:
                reader.read_dosages_list(rows, counts)
        except RuntimeError as error:
            raise OSError(error) from None
        return counts


def open_plink(path: Path) -> GenotypeFile | None:
    """Open a set by any of its files or by their common prefix."""
    for kind, endings in ((_Bed, (".bed", ".bim", ".fam")), (_Pgen, (".pgen", ".pvar", ".psam"))):
        if format_suffix(path) in endings:
            return kind(uncompressed_name(path).with_suffix(endings[0]))
        if (named := Path(f"{path}{endings[0]}")).is_file():
            return kind(named)
    return None
