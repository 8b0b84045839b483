"""Which numbers stand for the sex chromosomes and the mitochondrion, in PLINK's scheme."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxstats.io.regions import MT, Region, X, Y, chromosome_code

HUMAN_AUTOSOMES = 22
_AFTER_AUTOSOMES = X, Y, X, MT  # the third is the pseudo-autosomal part of X
_PAIRED = re.compile("(?i)XY|PAR")
_LETTERS = {X: "X", Y: "Y", MT: "MT"}


class Genome(NamedTuple):
    """A species' numbering. Without a count of autosomes, no number stands for a letter."""

    autosomes: int | None = HUMAN_AUTOSOMES

    def code(self, name: str) -> int:
        """Return one number for all the names of a chromosome."""
        code = chromosome_code(name)
        return self._numbered().get(code, code)

    def is_haploid_in_males(self, name: str) -> bool:
        """Say whether a name means X outside its pseudo-autosomal parts."""
        paired = _PAIRED.search(name) or chromosome_code(name) == (self.autosomes or 0) + 3
        return self.code(name) == X and not paired

    def widen(self, regions: Sequence[Region]) -> list[Region]:
        """Return the regions under every name of their chromosomes."""
        widened = []
        for region in regions:
            code = self.code(region.chrom)
            names = [str(number) for number, meant in self._numbered().items() if meant == code]
            widened += [
                region._replace(chrom=n) for n in (_LETTERS.get(code, region.chrom), *names)
            ]
        return widened

    def in_file(self, region: Region, names: Collection[str]) -> list[Region]:
        """Return what a region means in a file. A number that the file has means only itself."""
        code = chromosome_code(region.chrom)
        if code < X and code in map(chromosome_code, names):
            return [region]
        return self.widen([region])

    def _numbered(self) -> dict[int, int]:
        return dict(enumerate(_AFTER_AUTOSOMES, self.autosomes + 1)) if self.autosomes else {}


def infer_genome(
    autosomes: int | None, panel: Collection[str], others: Collection[str] = ()
) -> Genome:
    """Take the genome for human, unless it was declared or its chromosomes' names rule that out."""
    if autosomes:
        return Genome(autosomes)
    codes = {chromosome_code(name) for name in panel if not _PAIRED.search(name)}
    numbers = [code for code in codes.union(map(chromosome_code, others)) if code < X]
    other_species = {23, X} <= codes or {24, Y} <= codes or max(numbers, default=0) > 26
    return Genome(None) if other_species else Genome()


def declared_autosomes(header: str) -> int | None:
    """Return the count that PLINK 2 writes into a .pvar or VCF file of another species."""
    found = re.search(r"(?m)^##chrSet=.*autosomePairCt=(\d+)", header)
    return int(found[1]) if found else None
