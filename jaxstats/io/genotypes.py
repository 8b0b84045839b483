"""Genotypes from PLINK's .bed and .pgen and from VCF, read a region at a time."""

import abc
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.io.faults import reading
from jaxstats.io.regions import Region, chromosome_code, read_regions
from jaxstats.io.variants import as_variants, read_variants
from jaxstats.runner.extras import require_extra
from jaxstats.runner.products import cross_products

_MOST_MISSING = 0.2


@dataclasses.dataclass(frozen=True, eq=False)
class Genotypes:
    """Counts of each variant's `allele`, with a missing call replaced by the variant's mean."""

    variants: pd.DataFrame  # with `frequency`, and a `problem` for those that are of no use
    counts: np.ndarray  # (variants, samples) float32
    counts_minor = False

    def correlations(self, rows: np.ndarray) -> np.ndarray:
        """Return the LD of some of the variants."""
        scaled = self.counts[rows]
        scaled -= 2 * self.variants.frequency.to_numpy(np.float32)[rows, None]
        scaled /= np.sqrt(np.einsum("pn,pn->p", scaled, scaled))[:, None]
        return cross_products(scaled.T)


class GenotypeFile(abc.ABC):
    """A set of files. Objects hold only names and sizes, so they travel to workers cheaply."""

    files: list[Path]
    sample_count: int

    @abc.abstractmethod
    def samples(self) -> pd.DataFrame:
        """Return each sample's FID, empty if there is none, and IID."""

    @abc.abstractmethod
    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        """List the variants in some regions, or all."""

    @abc.abstractmethod
    def _counts(self, variants: pd.DataFrame) -> np.ndarray:
        """Return shape (variants, samples) in float32, negative or NaN where a call is missing."""

    def read(self, variants: pd.DataFrame, samples: np.ndarray | None = None) -> Genotypes:
        """Read some of the variants listed, for all samples or those at increasing positions."""
        single = ~variants.allele.str.contains(",", regex=False).to_numpy(bool)
        with reading(self.files[0]):
            if single.all() and len(variants):
                counts = self._counts(variants)
            else:
                counts = np.zeros((len(variants), self.sample_count), np.float32)
                counts[single] = self._counts(variants[single]) if single.any() else 0
        if samples is not None and len(samples) < self.sample_count:
            counts = counts.take(samples, 1)
        called = np.ones(len(counts))
        for row in np.flatnonzero(~(counts.min(1) >= 0)):
            known = counts[row] >= 0
            called[row] = known.mean()
            counts[row, ~known] = counts[row, known].mean() if known.any() else 0
        problem = np.select(
            [~single, called < 1 - _MOST_MISSING, np.ptp(counts, 1) < 1e-5],
            ["multi-allelic", "over 20% of calls missing", "constant in the genotypes"],
            "",
        )
        described = {"row": np.arange(len(counts)), "frequency": counts.mean(1) / 2}
        return Genotypes(variants.assign(**described, problem=problem), counts)


class _Plink(GenotypeFile):
    def __init__(self, path: Path, *endings: str) -> None:
        self.files = [path.with_suffix(ending) for ending in endings]
        if absent := [file for file in self.files if not file.is_file()]:
            raise ValueError(f"{absent[0]} is missing. Keep the {', '.join(endings)} together.")
        self.sample_count = len(self.samples())
        self._variant_count = 0

    def samples(self) -> pd.DataFrame:
        with reading(self.files[2]):
            lines = self.files[2].read_text("utf-8-sig").splitlines()
            rows = [line.split() for line in lines if line.strip() and not line.startswith("##")]
            first = rows.pop(0)[0] if rows and rows[0][0].startswith("#") else "#FID"
            rows = rows if first == "#FID" else [["", *row] for row in rows]
            if not rows or min(map(len, rows)) < 2:
                raise ValueError("each line must start with a family ID and a sample ID")
        return pd.DataFrame([row[:2] for row in rows], columns=["FID", "IID"])

    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        table, self._variant_count = read_variants(self.files[1], regions)
        return table


class _Bed(_Plink):
    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        table = super().variants(regions)
        if self.files[0].stat().st_size != 3 + self._variant_count * -(-self.sample_count // 4):
            raise ValueError(
                f"{self.files[0]} does not hold the {self._variant_count:,} variants and "
                f"{self.sample_count:,} samples listed beside it. Make the three files again."
            )
        return table

    def _counts(self, variants: pd.DataFrame) -> np.ndarray:
        import bed_reader

        with bed_reader.open_bed(self.files[0], self.sample_count, self._variant_count) as bed:
            index = np.s_[:, variants.row.to_numpy()]
            return np.asarray(bed.read(index, "float32", "F", num_threads=1).T)


class _Pgen(_Plink):
    def __init__(self, path: Path, *endings: str) -> None:
        require_extra("genomics", "pgenlib")  # now, and not in every locus
        super().__init__(path, *endings)

    def _counts(self, variants: pd.DataFrame) -> np.ndarray:
        pgenlib = require_extra("genomics", "pgenlib")
        counts = np.empty((len(variants), self.sample_count), np.float32)
        path, rows = os.fsencode(self.files[0]), variants.row.to_numpy(np.uint32)
        try:
            try:
                reader = pgenlib.PgenReader(path, self.sample_count, self._variant_count)
            except RuntimeError:  # with multi-allelic sites it needs all the alleles: slow to read
                alleles = pgenlib.PvarReader(os.fsencode(self.files[1]))
                reader = pgenlib.PgenReader(path, self.sample_count, pvar=alleles)
            with reader:
                reader.read_dosages_list(rows, counts)
        except RuntimeError as error:
            raise OSError(error) from None
        return counts


class _Vcf(GenotypeFile):
    def __init__(self, path: Path) -> None:
        self.files = [path]
        self._indexed = any(Path(f"{path}.{ending}").is_file() for ending in ("tbi", "csi"))
        self.sample_count = len(self.samples())

    def samples(self) -> pd.DataFrame:
        with reading(self.files[0]):
            if not (names := self._open().samples):
                raise ValueError("it holds no genotypes")
        return pd.DataFrame({"FID": "", "IID": names})

    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        with reading(self.files[0]):
            records = self._records(regions, samples=[])
            found = dict.fromkeys(
                (r.CHROM, r.POS, r.ID or "", ",".join(r.ALT), r.REF) for r in records
            )
        roles = "chrom", "position", "id", "allele", "other_allele"
        columns = {key: [row[i] for row in found] for i, key in enumerate(roles)}
        return as_variants(pa.table(columns), regions)

    def _counts(self, variants: pd.DataFrame) -> np.ndarray:
        keys = variants[["chrom", "position", "allele", "other_allele"]].itertuples(False, None)
        row_of = {key: row for row, key in reversed(list(enumerate(keys)))}
        spans = variants.groupby("chrom").position.agg(["min", "max"])
        counts = np.full((len(variants), self.sample_count), np.nan, np.float32)
        for record in self._records([Region(*span) for span in spans.itertuples(name=None)]):
            key = record.CHROM, record.POS, ",".join(record.ALT).upper(), record.REF.upper()
            if (row := row_of.pop(key, None)) is not None:
                if "DS" in record.FORMAT:
                    counts[row] = record.format("DS")[:, 0]
                elif "GT" in record.FORMAT:
                    counts[row] = np.where(record.gt_types == 3, np.nan, record.gt_types)
        return counts

    def _open(self, **keywords: Any) -> Any:
        cyvcf2 = require_extra("genomics", "cyvcf2")
        return cyvcf2.VCF(str(self.files[0]), gts012=True, strict_gt=True, **keywords)

    def _records(self, regions: Sequence[Region] | None, **keywords: Any) -> Iterator[Any]:
        try:
            file = self._open(**keywords)
            if regions is None or not self._indexed:
                yield from file
                return
            name_of = {chromosome_code(name): name for name in file.seqnames}
            for chrom, start, end, _ in regions:
                if name := name_of.get(chromosome_code(chrom)):
                    yield from file(f"{name}:{max(start, 1)}-{end}")
        except Exception as error:  # cyvcf2 raises the base class for a bad record
            raise OSError(error) from None


def open_genotypes(path: Path) -> GenotypeFile:
    """Open a VCF or BCF file, or a PLINK set by any of its files or by their common prefix."""
    if path.name.lower().endswith((".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")):
        return _Vcf(path)
    for kind, endings in ((_Bed, (".bed", ".bim", ".fam")), (_Pgen, (".pgen", ".pvar", ".psam"))):
        if path.suffix in endings:
            return kind(path, *endings)
        if (named := Path(f"{path}{endings[0]}")).is_file():
            return kind(named, *endings)
    raise ValueError(f"{path} is not a .bed, .pgen, .vcf, .vcf.gz or .bcf file. Check the name.")


def read_genotypes(path: str | os.PathLike[str], region: str | None = None) -> Genotypes:
    """Read the genotypes of a region like "chr1:1000-2000", or of a small file, for `harmonise`."""
    file = open_genotypes(Path(path))
    return file.read(file.variants(None if region is None else read_regions(region)))
