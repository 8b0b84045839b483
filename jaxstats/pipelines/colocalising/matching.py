"""Find the loci of two runs that overlap, and the variants that two loci have in common."""

import numpy as np
import pandas as pd

from jaxstats.api.colocalisation.pairs import Matching
from jaxstats.io import strands
from jaxstats.io.genome import Genome, infer_genome
from jaxstats.io.regions import LAST_POSITION, sites
from jaxstats.pipelines.colocalising.runs import Locus

_complement = np.frompyfunc(strands.complement, 1, 1)
_evidence = np.frompyfunc(strands.evidence, 3, 1)


def overlapping(first: pd.DataFrame, second: pd.DataFrame) -> list[tuple[int, int]]:
    """Return the pairs of rows whose `chrom`, `start` and `end` have a site in common."""
    genomes = {infer_genome(None, set(loci.chrom)) for loci in (first, second)}
    genome = genomes.pop() if len(genomes) == 1 else Genome(None)  # 23 is X only if both agree
    ours, (starts, ends) = (
        [
            sites(loci.chrom, loci[edge].clip(0, LAST_POSITION), genome.code)
            for edge in ("start", "end")
        ]
        for loci in (first, second)
    )
    return [
        (i, j)
        for i, (start, end) in enumerate(zip(*ours, strict=True))
        for j in np.flatnonzero((starts <= end) & (start <= ends)).tolist()
    ]


def match_variants(first: Locus, second: Locus) -> Matching:
    """Match two overlapping loci on position and alleles, in any order and on either strand."""
    rows1, rows2 = _at_one_site(first.position, second.position)
    ours, theirs = first.alleles[:, rows1], second.alleles[:, rows2]
    sign, direction = _orientation(ours, theirs), np.full(len(rows1), strands.SAME)
    # Where a site has several variants, a complement could be a third allele.
    turned = (sign == 0) & _once(rows1) & _once(rows2)
    sign[turned] = _orientation(ours[:, turned], _complement(theirs[:, turned]))
    direction[turned] = strands.OPPOSITE
    found = np.flatnonzero(sign)
    found = found[_once(rows1[found]) & _once(rows2[found])]  # an insertion beside its deletion

    sign, strand = sign[found], _evidence(*ours[:, found], direction[found]).astype(int)
    # A/T and C/G variants follow the strand of the others, if those agree on one.
    same, opposite = ((strand == kind).any() for kind in (strands.SAME, strands.OPPOSITE))
    sign[strand == strands.PALINDROME] *= int(same) - int(opposite)
    matching = Matching(np.full_like(second.position, -1), np.zeros_like(second.position))
    matching.place[rows2[found]], matching.sign[rows2[found]] = rows1[found], sign
    return matching


def _at_one_site(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of rows with equal positions."""
    order = np.argsort(first, kind="stable")
    starts, stops = (first[order].searchsorted(second, side) for side in ("left", "right"))
    counts = stops - starts
    rows2 = np.repeat(np.arange(len(second)), counts)
    return order[np.arange(len(rows2)) + (stops - counts.cumsum())[rows2]], rows2


def _orientation(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return 1 for the same pair of alleles, −1 for a swapped one, and 0 for another."""
    return np.asarray((ours == theirs).all(0).astype(int) - (ours == theirs[::-1]).all(0))


def _once(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.bincount(rows)[rows] == 1)
