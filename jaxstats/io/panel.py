"""A panel of genotypes in one file or many, read a region at a time."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxstats.io.faults import reading
from jaxstats.io.genome import HUMAN_AUTOSOMES, Genome, infer_genome
from jaxstats.io.genotype_file import GenotypeFile
from jaxstats.io.regions import (
    MT,
    Region,
    Y,
    chromosome_code,
    sites,
)
from jaxstats.io.samples import read_keep
from jaxstats.runner.products import cross_products

CONSTANT = "constant in the genotypes"
_MOST_MISSING = 0.2


@dataclasses.dataclass(frozen=True, eq=False)
class Genotypes:
    """Counts of each variant's `allele`, with a missing call replaced by the variant's mean."""

    variants: pd.DataFrame  # with `frequency`, and a `problem` for those that are of no use
    counts: np.ndarray  # (variants, samples) int8 if the file has whole calls only, or float32
    samples: np.ndarray  # the places in the panel of those that have genotypes here
    copies: np.ndarray  # of each variant among them: two for a diploid sample, and else one
    counts_minor = False

    def correlations(self, rows: np.ndarray) -> np.ndarray:
        """Return the LD of some of the variants."""
        return cross_products(self._unit(rows).T)

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the LD between two lists of them."""
        return np.asarray(self._unit(first) @ self._unit(second).T)

    def counts_of(self, rows: np.ndarray) -> np.ndarray:
        """Return some rows of the counts, without a copy if those are all."""
        every = np.array_equal(rows, np.arange(len(self.counts)))
        return self.counts if every else self.counts[rows]

    def _unit(self, rows: np.ndarray) -> np.ndarray:
        scaled = self.counts[rows].astype(np.float32, copy=False)
        scaled -= scaled.mean(1, keepdims=True)
        scaled /= np.sqrt(np.einsum("pn,pn->p", scaled, scaled))[:, None]
        return np.asarray(scaled)


@dataclasses.dataclass
class _Part:
    file: GenotypeFile
    chrom: str  # if the file's name says
    sample_count: int = 0
    columns: np.ndarray | None = None  # of the panel's samples, −1 where absent; None if the same
    searched: bool = False


class Panel:
    """The samples of all its files, less any that are not kept."""

    def __init__(
        self, files: Mapping[GenotypeFile, str], keep: Path | None, autosomes: int | None
    ) -> None:
        """Each file comes with its chromosome, if its name says that."""
        self._parts = parts = [_Part(file, chrom) for file, chrom in files.items()]
        self.autosomes = autosomes or parts[0].file.autosomes
        lists = [part.file.samples() for part in parts]
        everyone, self._kept = _union(lists), None
        self.unfound = 0  # samples to keep that it lacks
        if keep:
            found = read_keep(keep, everyone)
            self._kept, self.unfound = np.sort(found[found >= 0]), int((found < 0).sum())
        kept = everyone if self._kept is None else everyone.take(self._kept)
        self.sample_count, self.stored_count = len(kept), len(everyone)
        self._male = kept.SEX.isin(["1", "M", "m"]).to_numpy(bool)
        self._female = kept.SEX.isin(["2", "F", "f"]).to_numpy(bool)
        for part, own in zip(parts, lists, strict=True):
            part.sample_count = len(own)
            if not _ids(own).equals(_ids(kept)):
                part.columns = _ids(own).get_indexer(_ids(kept))

    @property
    def files(self) -> list[Path]:
        """All that `variants` has searched, with their side files."""
        return [file for part in self._parts if part.searched for file in part.file.files]

    @property
    def chromosomes(self) -> set[str]:
        """The names that `variants` has met, in or out of its regions."""
        return {name for p in self._parts for name in (p.chrom, *p.file.chromosomes) if name}

    def has_chromosome(self, name: str) -> bool:
        """Say whether `variants` has met a chromosome, by any of its names."""
        genome = infer_genome(self.autosomes, self.chromosomes)
        return genome.code(name) in map(genome.code, self.chromosomes)

    def samples(self) -> pd.DataFrame:
        """Return each sample's FID, IID and SEX, which are empty where the files have none."""
        everyone = _union([part.file.samples() for part in self._parts])
        return everyone if self._kept is None else everyone.take(self._kept).reset_index(drop=True)

    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        """List all variants, or those that lie in some regions under any of their names."""
        wide = regions and Genome(self.autosomes or HUMAN_AUTOSOMES).widen(regions)
        wanted = {chromosome_code(region.chrom) for region in wide or ()}
        parts = {
            number: part
            for number, part in enumerate(self._parts)
            if not wide or not part.chrom or chromosome_code(part.chrom) in wanted
        } or {0: self._parts[0]}
        tables = []
        for number, part in parts.items():
            part.searched = True
            tables.append(part.file.variants(wide).assign(file=number))
        table = pd.concat(tables, ignore_index=True)
        if len(tables) > 1:
            self._refuse_overlap(table)
        return table.assign(contig=table.chrom)

    def read(self, variants: pd.DataFrame, samples: np.ndarray | None = None) -> Genotypes:
        """Read some of the variants listed, for all samples or those at increasing places."""
        single = ~variants.allele.str.contains(",", regex=False).to_numpy(bool)
        counts, used = self._counts(variants, single, samples)
        ploidy, genome = 2, infer_genome(self.autosomes, self.chromosomes)
        names = list(variants.chrom.unique())
        if (code := self._haploid(genome, names, counts)) is not None:
            ploidy, counts = 1, counts / np.float32(2)
            if code == Y:
                male = ~self._female[used]
                counts, used = counts[:, male], used[male]
        gaps = np.flatnonzero(~(counts.min(1, initial=0) >= 0))
        if len(gaps) and len(gaps) == single.sum() and (typed := (counts[gaps] >= 0).any(0)).any():
            counts, used = counts[:, typed], used[typed]  # the others have no call at all here
        if len(used) < 2:
            raise ValueError("Fewer than two samples have genotypes here. Check --keep.")
        called = np.ones(len(counts))
        counts = counts.astype(np.float32, copy=False) if len(gaps) else counts
        for row in gaps:
            known = counts[row] >= 0
            called[row] = known.mean()
            counts[row, ~known] = counts[row, known].mean() if known.any() else 0
        problem = first_problem(
            {
                "multi-allelic": ~single,
                "over 20% of calls missing": called < 1 - _MOST_MISSING,
                CONSTANT: np.ptp(counts, 1) < 1e-5,
            }
        )
        found, copies = _row_sums(counts), np.full(len(counts), ploidy * len(used))
        if on_x := list(filter(genome.is_haploid_in_males, names)):
            rows, male = variants.chrom.isin(on_x).to_numpy(bool), self._male[used]
            found[rows] -= counts[np.ix_(rows, male)].sum(1) / 2  # his one allele is stored as two
            copies[rows] -= male.sum()
        described = {"row": np.arange(len(counts)), "frequency": found / copies}
        return Genotypes(variants.assign(**described, problem=problem), counts, used, copies)

    def _counts(
        self, variants: pd.DataFrame, single: np.ndarray, samples: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts for the samples that all of the variants' files have, and those."""
        numbers = variants.file.to_numpy()
        parts = {number: self._parts[number] for number in np.unique(numbers[single])}
        used = np.arange(self.sample_count) if samples is None else samples
        for part in parts.values():
            used = used if part.columns is None else used[part.columns[used] >= 0]
        counts = np.zeros((len(variants), len(used)), np.int8)
        for number, part in parts.items():
            rows = single & (numbers == number)
            with reading(part.file.files[0]):
                own = part.file.counts(variants[rows], part.sample_count)
            if part.columns is not None or len(used) < part.sample_count:
                own = own.take(used if part.columns is None else part.columns[used], 1)
            if rows.all():
                return own, used
            counts = counts.astype(np.result_type(counts, own), copy=False)
            counts[rows] = own
        return counts, used

    def _haploid(self, genome: Genome, names: list[str], counts: np.ndarray) -> int | None:
        """Return Y or MT if all variants lie there. A number with heterozygotes is an autosome."""
        if len(names) != 1 or (code := genome.code(names[0])) not in (Y, MT):
            return None
        certain = self.autosomes or chromosome_code(names[0]) == code
        return code if certain or not ((counts > 0.5) & (counts < 1.5)).any() else None

    def _refuse_overlap(self, table: pd.DataFrame) -> None:
        keys = ["site", "allele", "other_allele"]
        listed = table.assign(site=sites(table.chrom, table.position))[table.position > 0]
        listed = listed[listed.site.duplicated(keep=False)].drop_duplicates([*keys, "file"])
        if len(twice := listed[listed.duplicated(keys, keep=False)].sort_values(keys)):
            first, second = (self._parts[number].file.files[0] for number in twice.file.iloc[:2])
            raise ValueError(
                f"{first} and {second} both hold {twice.chrom.iloc[0]}:{twice.position.iloc[0]}. "
                "Pass files of different variants, or merge them."
            )


def first_problem(problems: Mapping[str, np.ndarray]) -> Any:
    """Return a column that names the first that each variant has, and is else empty."""
    which = np.select(list(problems.values()), range(len(problems)), len(problems))
    return pd.Index([*problems, ""]).array.take(which)


def _row_sums(counts: np.ndarray) -> np.ndarray:
    """NumPy sums bytes soonest in the narrowest type that cannot overflow."""
    narrow = np.min_scalar_type(-2 * counts.shape[1] - 1) if counts.dtype == np.int8 else None
    return np.asarray(counts.sum(1, narrow), float)


def _ids(samples: pd.DataFrame) -> pd.MultiIndex:
    """Repeated IDs, and files without any, pair off in order."""
    family = samples.FID.mask((samples.FID == "0") | (samples.FID == samples.IID), "")
    names = family + " " + samples.IID
    return pd.MultiIndex.from_arrays([names, names.groupby(names).cumcount()])


def _union(lists: list[pd.DataFrame]) -> pd.DataFrame:
    everyone = lists[0]
    for own in lists[1:]:
        if not own.equals(lists[0]):
            everyone = pd.concat([everyone, own[~_ids(own).isin(_ids(everyone))]])
    return everyone.reset_index(drop=True)
