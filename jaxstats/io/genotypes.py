"""Open genotypes by their files' names."""

import os
from collections.abc import Sequence
from pathlib import Path

from jaxstats.io.genome import infer_genome
from jaxstats.io.genotype_file import GenotypeFile
from jaxstats.io.oxford import Bgen
from jaxstats.io.panel import Genotypes, Panel
from jaxstats.io.plink import open_plink
from jaxstats.io.regions import (
    CHROMOSOME,
    read_regions,
    sites,
    within,
)
from jaxstats.io.streams import Name, matching
from jaxstats.io.vcf import Vcf

_PLACEHOLDER = "{chrom}"


def open_genotypes(
    path: Name | Sequence[Name], keep: Path | None = None, autosomes: int | None = None
) -> Panel:
    """Open one or more files, each of which may have {chrom} in its name."""
    names = [path] if isinstance(path, str | os.PathLike) else path
    found = {file: chrom for name in names for file, chrom in _expand(Path(name)).items()}
    if not found:
        raise ValueError("Name at least one file of genotypes.")
    return Panel({_open(file): chrom for file, chrom in found.items()}, keep, autosomes)


def read_genotypes(
    path: Name | Sequence[Name],
    region: str | None = None,
    *,
    keep: Name | None = None,
    autosomes: int | None = None,
) -> Genotypes:
    """Read the genotypes of a region, or of a small file, for `harmonise`.

    Args:
        path: A PLINK .bed or .pgen, a VCF or BCF, or a BGEN file; or a list of them. In a name,
            `{chrom}` stands for each chromosome.
        region: Like "chr1:1000-2000" or "chr1", or a file of them. Default: every variant.
        keep: A file that lists the samples to use, as PLINK's `--keep` takes it. Default: all.
        autosomes: How many the species has, so that the next number is X. Default: 22, unless
            the files show another species.

    Returns:
        The table of `variants`, their `counts` of shape (variants, samples), and
        `correlations(rows)`.
    """
    panel = open_genotypes(path, Path(keep) if keep else None, autosomes)
    if region is None:
        return panel.read(panel.variants(None))
    table = panel.variants(regions := read_regions(region))
    genome = infer_genome(panel.autosomes, panel.chromosomes)
    meant = [each for given in regions for each in genome.in_file(given, panel.chromosomes)]
    return panel.read(table[within(meant, sites(table.chrom, table.position))])


def _expand(path: Path) -> dict[Path, str]:
    if _PLACEHOLDER not in str(path):
        return {path: ""}
    for ending in ("", ".bed", ".pgen"):
        found = matching(f"{path}{ending}", _PLACEHOLDER).items()
        if files := {f: chrom for f, chrom in found if f.is_file() and CHROMOSOME.fullmatch(chrom)}:
            return files
    raise ValueError(f"No file is named {path}, with a chromosome for {_PLACEHOLDER}. Check it.")


def _open(path: Path) -> GenotypeFile:
    if path.name.lower().endswith((".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")):
        return Vcf(path)
    if file := Bgen(path) if path.suffix.lower() == ".bgen" else open_plink(path):
        return file
    raise ValueError(f"{path} is not a .bed, .pgen, .bgen, .vcf.gz or .bcf file. Check the name.")
