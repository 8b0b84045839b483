"""Genotypes in VCF and BCF files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxstats.io.faults import reading
from jaxstats.io.genome import declared_autosomes
from jaxstats.io.genotype_file import GenotypeFile, spans
from jaxstats.io.regions import Region, X, chromosome_code
from jaxstats.io.streams import first_file
from jaxstats.io.variants import as_variants
from jaxstats.runner.extras import require_extra

_NO_SECOND_ALLELE, _UNKNOWN = -2, 3  # in cyvcf2's arrays
_LAST_INDEXED = 2**31 - 2


class Vcf(GenotypeFile):
    """Without an index, the whole file is scanned each time."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, first_file(f"{path}.csi", f"{path}.tbi"))
        with reading(path):
            self.autosomes = declared_autosomes(self._open().raw_header)

    def samples(self) -> pd.DataFrame:
        with reading(self.files[0]):
            if not (names := self._open().samples):
                raise ValueError("it holds no genotypes")
        return pd.DataFrame({"FID": "", "IID": names, "SEX": ""})

    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        with reading(self.files[0]):
            records = self._records(regions, samples=[])
            found = dict.fromkeys(
                (r.CHROM, r.POS, r.ID or "", ",".join(r.ALT), r.REF) for r in records
            )
        self.chromosomes |= {row[0] for row in found}
        return as_variants(list(found), regions)

    def counts(self, variants: pd.DataFrame, sample_count: int) -> np.ndarray:
        keys = variants[["contig", "position", "allele", "other_allele"]].itertuples(False, None)
        row_of = {key: row for row, key in reversed(list(enumerate(keys)))}
        counts = np.full((len(variants), sample_count), np.nan, np.float32)
        for record in self._records(spans(variants)):
            key = record.CHROM, record.POS, ",".join(record.ALT).upper(), record.REF.upper()
            if (row := row_of.pop(key, None)) is not None:
                counts[row] = _dosages(record)
        return counts

    def _open(self, **keywords: Any) -> Any:
        cyvcf2 = require_extra("genomics", "cyvcf2")
        return cyvcf2.VCF(str(self.files[0]), gts012=True, strict_gt=True, **keywords)

    def _records(self, regions: Sequence[Region] | None, **keywords: Any) -> Iterator[Any]:
        try:
            file = self._open(**keywords)
            if regions is None or len(self.files) == 1:
                yield from file
                return
            self.chromosomes = set(file.seqnames)
            name_of = {chromosome_code(name): name for name in file.seqnames}
            for chrom, start, end, _ in regions:
                if name := name_of.get(chromosome_code(chrom)):
                    yield from file(f"{name}:{max(start, 1)}-{min(end, _LAST_INDEXED)}")
        except Exception as error:  # cyvcf2 raises the base class for a bad record
            raise OSError(error) from None


def _dosages(record: Any) -> Any:
    """Take the dosage, and the call where there is none. Only GT tells who is haploid."""
    fields, where = record.FORMAT, f"{record.CHROM}:{record.POS}"
    if "GT" in fields and record.ploidy > 2:
        raise ValueError(f"{where} has polyploid calls, and only one or two alleles can be read")
    types = record.gt_types if "GT" in fields else _UNKNOWN
    calls = np.where(types == _UNKNOWN, np.nan, types)
    if "DS" not in fields:
        return _expected(record.format("GP"), calls) if "GP" in fields else calls
    dosages = record.format("DS")[:, 0].astype(np.float32)
    if "GT" in fields:
        alleles = record.genotype.array()
        dosages[(alleles[:, 1] == _NO_SECOND_ALLELE) | (alleles.shape[1] == 2)] *= 2
    elif chromosome_code(record.CHROM) == X:
        raise ValueError(f"{where} has DS without GT to tell which samples are haploid. Add GT")
    if (dosages > 2.01).any():
        raise ValueError(f"{where} has a dosage above its sample's number of alleles. Correct DS")
    return np.where(dosages >= 0, dosages, calls)


def _expected(probabilities: np.ndarray, calls: Any) -> np.ndarray:
    """A haploid sample has two probabilities. Those on the older Phred scale are passed over."""
    known = np.nan_to_num(probabilities.astype(np.float32))
    ploidy = np.maximum(np.isfinite(probabilities).sum(1) - 1, 1)
    dosages = known @ np.arange(known.shape[1], dtype=np.float32) * 2 / ploidy
    return np.asarray(np.where(np.abs(known.sum(1) - 1) < 0.02, dosages, calls))
