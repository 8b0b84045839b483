"""The correlation between traits' z at null variants, which overlapping samples cause."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxstats.api.susie.joint_matrices import checked_correlation
from jaxstats.io.faults import reading
from jaxstats.io.regions import Region, sites, within
from jaxstats.io.strands import complement
from jaxstats.io.sumstats import SumstatsFile
from jaxstats.pipelines.finemapping.joint_locus import allele_pairs
from jaxstats.pipelines.finemapping.options import FinemapOptions
from jaxstats.pipelines.finemapping.summaries import open_file
from jaxstats.runner.progress import Say

_NULL, _NULL_IN_LOCI = 4, 3  # bounds on |z|. Tighter ones would shrink the correlation
_ENOUGH, _FEWEST = 1000, 100
_ALL_BELOW, _STRIDE = 20_000_000, 200_000  # bytes of a file that is read whole; base pairs
_LEAST_EIGENVALUE = 0.01


def residual_correlation(
    inputs: Sequence[FinemapOptions], names: Sequence[str], loci: Sequence[Region], say: Say
) -> np.ndarray:
    """Return the matrix that was given, or else estimate it."""
    if path := inputs[0].residual_correlation:
        return _read(path, names)
    paths = [Path(str(each.sumstats)) for each in inputs]
    files = [open_file(each) for each in inputs]
    stripes = _stripes(files[0], min(path.stat().st_size for path in paths))
    scores = [_aligned(file, stripes) for file in files]
    matrix, fewest, inside = np.eye(len(inputs)), np.inf, False
    for a, b in itertools.combinations(range(len(inputs)), 2):
        both = scores[a].merge(scores[b], on=["site", "pair"])
        z, outside = both[["z_x", "z_y"]].to_numpy(), ~within(loci, both.site.to_numpy())
        null = outside & (np.abs(z) < _NULL).all(1)
        if null.sum() < _ENOUGH:
            null, inside = null | (np.abs(z) < _NULL_IN_LOCI).all(1), True
        if null.sum() < _FEWEST:
            raise ValueError(
                f"{paths[a]} and {paths[b]} share {null.sum()} null variants, too few to show how "
                "their samples overlap. Pass genome-wide files, or --residual-correlation."
            )
        products, fewest = z[null].T @ z[null], min(fewest, null.sum())
        matrix[a, b] = matrix[b, a] = products[0, 1] / np.sqrt(products.diagonal().prod())
        if not abs(matrix[a, b]) < 1 - _LEAST_EIGENVALUE:
            raise ValueError(f"{paths[b]} has nearly the same z as {paths[a]}. Leave one out.")
    strongest = np.abs(matrix - np.eye(len(matrix))).max()
    say(f"Residual correlations: |r| up to {strongest:.2f}, from {fewest:,} or more null variants")
    if inside:
        say(
            "Warning: few variants lie outside the loci, so those correlations are rough, which "
            "can give false sets. Pass genome-wide files, or --residual-correlation."
        )
    if (least := np.linalg.eigvalsh(matrix)[0]) < _LEAST_EIGENVALUE:
        share = (_LEAST_EIGENVALUE - least) / (1 - least)
        matrix += share * (np.eye(len(matrix)) - matrix)
        say(f"They were shrunk by {share:.1%}, as some traits nearly determine others.")
    return matrix


def _stripes(file: SumstatsFile, size: int) -> list[Region] | None:
    """Choose evenly spaced stretches, so that a part of a large file stands for all of it."""
    if size < _ALL_BELOW:
        return None
    width, ends = max(_STRIDE * _ALL_BELOW // size, 1), file.landmarks(1e-300)
    return [
        Region(str(chrom), start, start + width)
        for chrom, last in ends.groupby("chrom").position.max().items()
        for start in range(1, last + 1, _STRIDE)
    ]


def _aligned(file: SumstatsFile, stripes: list[Region] | None) -> pd.DataFrame:
    """A/T and C/G variants are left out, as their strand is unknown."""
    table = file.read(stripes)
    clear = table.effect_allele.map(complement) != table.other_allele
    table = table[clear & (table.position > 0) & (table.problem == "") & table.z.notna()]
    pair, turn = allele_pairs(table.effect_allele.tolist(), table.other_allele.tolist())
    found = {
        "site": sites(table.chrom, table.position),
        "pair": pair,
        "z": table.z.to_numpy() * turn,
    }
    return pd.DataFrame(found).drop_duplicates(["site", "pair"], keep=False)


def _read(path: Path, names: Sequence[str]) -> np.ndarray:
    """Take plain numbers in the order of the inputs, or a table that names them."""
    with reading(path):
        lines = [line for line in path.read_text().splitlines() if line.strip()]
    rows = [line.split("\t") if "\t" in line else line.replace(",", " ").split() for line in lines]
    given: pd.DataFrame | list[list[str]] = rows
    if len({len(row) for row in rows}) != 1:
        raise ValueError(f"{path} must have rows of one length: a matrix of correlations.")
    if len(rows) == len(names) + 1:
        given = pd.DataFrame(
            [row[1:] for row in rows[1:]], [row[0] for row in rows[1:]], rows[0][1:]
        )
    return checked_correlation(str(path), given, len(names), pd.Index(names))
