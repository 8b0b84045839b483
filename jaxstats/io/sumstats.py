"""Summary statistics of any known format, as one table of signed z-scores."""

import collections
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from jaxstats.io import zscores
from jaxstats.io.columns import ColumnFile, positions, text
from jaxstats.io.genome import HUMAN_AUTOSOMES, Genome, infer_genome
from jaxstats.io.gwas_vcf import GwasVcf
from jaxstats.io.regions import Region, chromosome_code, read_regions, sites, within
from jaxstats.io.streams import format_suffix
from jaxstats.io.sumstats_formats import FROM_GENOTYPES, FROM_ID
from jaxstats.io.sumstats_header import recognise
from jaxstats.io.sumstats_metadata import read_metadata
from jaxstats.io.sumstats_rows import refuse_misread, standard_columns, with_z
from jaxstats.io.variants import split_ids

_MITOCHONDRION = 25, 16_569  # its number in GWAS-SSF and FinnGen, and its length
_FOR_HITS = {"chrom", "position", "test", "z", "beta", "odds_ratio", "se", "p", "log10_p"}
_Select = Callable[[pa.Table], np.ndarray | None]


class SumstatsFile:
    """A file whose header has been understood. Rows are read on demand."""

    def __init__(
        self,
        path: Path,
        mapped: Mapping[str, str] | None = None,
        traits: Sequence[str] = (),
        n: float | None = None,
        autosomes: int | None = None,
    ) -> None:
        self._file = GwasVcf(path, traits) if format_suffix(path) == ".vcf" else ColumnFile(path)
        self.format, self.columns = recognise(self._file, mapped or {})
        if traits and "trait" not in self.columns and not isinstance(self._file, GwasVcf):
            raise ValueError(
                f"{path} has one trait. Leave --trait out, or map --column trait=NAME."
            )
        self.metadata, self._traits = read_metadata(path), list(traits)
        self.declared_n = n or self.metadata.n or self._header_n()
        self._genome = Genome(autosomes or HUMAN_AUTOSOMES)
        self.has_positions = {"chrom", "position"} <= self.columns.keys()
        # FINEMAP's beta may belong to either allele, the same one in every row.
        self.signed = self.format != "FINEMAP" or bool(
            {"effect_allele", "other_allele"} & {*(mapped or ())}
        )
        self._tests = ["ADD", "ADD-CONDTL"]  # REGENIE's name when an interaction was tested too
        if "test" in self.columns:
            first = pc.utf8_upper(text(self._file.head({"test": self.columns["test"]}), "test"))
            self._tests = ["ADD"] if {*self._tests} <= {*first.unique().tolist()} else self._tests
        self.chromosomes: set[str] = set()  # in or out of the regions
        self.rows: collections.Counter[str] = collections.Counter()  # "all", and "other tests"

    @property
    def has_n(self) -> bool:
        """Whether there is a sample size, for each variant or for all."""
        roles = self.columns.keys()
        return bool(
            self.declared_n or {"n", "allele_number"} & roles or {"cases", "controls"} <= roles
        )

    def read(self, regions: Sequence[Region] | None = None) -> pd.DataFrame:
        """Return all rows, or those without a position and those in regions, by any name."""
        wide = self._genome.widen(regions or ())

        def select(block: pa.Table) -> np.ndarray | None:
            position = block["position"].to_numpy()
            return within(wide, sites(block["chrom"], position)) | (position == 0) if wide else None

        table = self._collect(self.columns, select)
        refuse_misread(table, self.columns, self._file.path)
        return table

    def landmarks(self, least_p: float) -> pd.DataFrame:
        """Return the rows that may be hits, and each chromosome's first and last."""

        def select(block: pa.Table) -> np.ndarray:
            position = block["position"].to_numpy()
            kept = zscores.may_reach(block, -ndtri(least_p / 2), least_p) & (position > 0)
            for name in pc.unique(block["chrom"]):
                there = pc.equal(block["chrom"], name).to_numpy(False) & (position > 0)
                if len(rows := np.flatnonzero(there)):
                    kept[rows[[position[rows].argmin(), position[rows].argmax()]]] = True
            return np.asarray(kept)

        enough = {"z", "se"} & self.columns.keys() and FROM_ID not in self.columns["position"]
        roles = _FOR_HITS if enough else self.columns.keys()
        return self._collect({r: name for r, name in self.columns.items() if r in roles}, select)

    def _header_n(self) -> float | None:
        if isinstance(self._file, GwasVcf):
            return self._file.declared_n()
        counts = [re.fullmatch(r"(?i)FRQ_[AU]_(\d+)", name) for name in self._file.names]
        total = sum(int(count[1]) for count in counts if count)
        return total if self.format == "daner" and total > 2 else None

    def _collect(self, columns: Mapping[str, str], select: _Select) -> pd.DataFrame:
        derived = {r: c.removeprefix(FROM_ID) for r, c in columns.items() if c.startswith(FROM_ID)}
        real = {r: c for r, c in columns.items() if r not in derived and c != FROM_GENOTYPES}

        def work(block: pa.Table) -> tuple[Any, ...]:
            count = len(block)
            if "test" in columns:  # the other rows are those of covariates, or other models
                block = _where(block, "test", self._tests)
            counts = {"all": count, "other tests": count - len(block)}
            if "trait" in columns and self._traits:
                block = _where(block, "trait", self._traits)
            if derived:
                parts = split_ids(text(block, "id"))
                for role, part in derived.items():
                    block = block.append_column(role, parts[part])
            block, names = self._placed(block)
            block = block if (kept := select(block)) is None else block.filter(kept)
            z, doubtful = zscores.first_reading(block)
            evidence = block.select([role for role in zscores.ROLES if role in columns])
            return counts, names, standard_columns(block), z, doubtful, evidence.filter(doubtful)

        counts, names, tables, z, doubtful, evidence = zip(*self._file.map(real, work), strict=True)
        self.rows = sum(map(collections.Counter, counts), collections.Counter())
        self.chromosomes.update(*names)
        if self.rows["all"] == self.rows["other tests"]:
            raise ValueError(f"{self._file.path} has no rows of an additive test (TEST = ADD).")
        parts = np.concatenate(z), np.concatenate(doubtful), pa.concat_tables(evidence)
        return with_z(pa.concat_tables(tables), *parts, self.declared_n)

    def _placed(self, block: pa.Table) -> tuple[pa.Table, list[str]]:
        """Count positions from 1, with 0 for none, and return the chromosomes' names too."""
        chrom, position = text(block, "chrom"), positions(block, self.metadata.shift)
        names = pc.unique(chrom).to_pylist()
        if unknown := [name for name in names if name in ("", ".", "NA", "#NA")]:
            position = np.where(pc.is_in(chrom, pa.array(unknown)).to_numpy(False), 0, position)
        numbered = [name for name in names if chromosome_code(name) == _MITOCHONDRION[0]]
        if numbered and self.format in ("GWAS-SSF", "FinnGen") and self._genome == Genome():
            there = pc.is_in(chrom, pa.array(numbered)).to_numpy(False)
            chrom = pc.if_else(there & (position <= _MITOCHONDRION[1]), "MT", chrom)
            names = pc.unique(chrom).to_pylist()
        rest = block.drop_columns(
            [role for role in ("chrom", "position") if role in block.schema.names]
        )
        return rest.append_column("chrom", chrom).append_column("position", [position]), names


def read_sumstats(
    path: str | os.PathLike[str],
    columns: Mapping[str, str] | None = None,
    regions: str | os.PathLike[str] | None = None,
    *,
    trait: str | None = None,
    autosomes: int | None = None,
) -> pd.DataFrame:
    """Read summary statistics, for `harmonise`.

    Args:
        path: Text, compressed or not; GWAS-VCF; or Parquet.
        columns: The column for each role that the header leaves open: `{"beta": "ES", ...}`.
        regions: Like "chr1:1000-2000" or "chr1", or a file of them. Default: every row.
        trait: The gene or trait to read, where the file has several. Default: every row.
        autosomes: How many the species has, so that the next number is X. Default: 22, unless
            the file shows another species.

    Returns:
        A row for each variant. `z` is signed on `effect_allele`. `problem` marks a row that is of
        no use, and `strength` is the |z| that it may have had. A file of genes adds `trait`.
    """
    file = SumstatsFile(Path(path), columns, [trait] if trait else [], None, autosomes)
    if regions is not None and not file.has_positions:
        raise ValueError(f"{path} has no positions. Leave regions out.")
    given = None if regions is None else read_regions(os.fspath(regions))
    table = file.read(given)
    if trait and table.empty:
        raise ValueError(f"{path} has no rows of the trait {trait!r} here. Check its name.")
    if given is None:
        return table
    genome = infer_genome(autosomes, file.chromosomes)
    meant = [each for region in given for each in genome.in_file(region, file.chromosomes)]
    return table[within(meant, sites(table.chrom, table.position))].reset_index(drop=True)


def _where(block: pa.Table, role: str, wanted: list[str]) -> pa.Table:
    """Keep the rows that hold one of some words, in any letter case."""
    column, folded = text(block, role), {word.casefold() for word in wanted}
    present = pc.unique(column).to_pylist()
    kept = [word for word in present if word.casefold() in folded]
    if len(kept) == len(present):
        return block
    return block.filter(pc.is_in(column, pa.array(kept, pa.string())))
