"""Loci from summary statistics, with LD from a matrix or from genotypes."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxstats.api.symmetric import LD
from jaxstats.io.genotypes import GenotypeFile, open_genotypes
from jaxstats.io.harmonise import ABSENT, OTHER_ALLELES, Reference, harmonise, locate
from jaxstats.io.ld import LDFile, read_ld
from jaxstats.io.regions import Region, read_regions, sites
from jaxstats.io.sumstats import SumstatsFile
from jaxstats.pipelines.finemapping.loci import (
    BySite,
    Plan,
    Prepared,
    Refusal,
    as_one_locus,
    require_room,
    span,
    with_distinct_names,
)
from jaxstats.pipelines.finemapping.request import Request
from jaxstats.runner.progress import Say

_P_THRESHOLD, _WINDOW = 5e-8, 500_000
_LEAST_OVERLAP = 0.2  # of the shorter list of variants


def plan_summaries(request: Request, say: Say) -> Plan:
    """Find the loci, and keep only their rows of the statistics and of the reference."""
    assert request.sumstats
    file = SumstatsFile(request.sumstats, request.column)
    roles = ", ".join(f"{role}={column}" for role, column in file.columns.items())
    say(f"{request.sumstats.name}: {file.format} ({roles})")
    if not file.signed:
        say(
            "This format does not say which allele beta belongs to. The sets don't depend on it, "
            "but z and the posterior mean are left out. For them, add "
            "--column effect_allele=allele1 (or allele2)."
        )
    n = request.n or (None if file.has_n else file.declared_n())
    if n is None and not file.has_n:
        raise ValueError(f"{request.sumstats} has no sample sizes. Pass --n, or --column n=NAME.")
    regions = read_regions(request.regions) if request.regions else None
    source: LDFile | GenotypeFile
    if request.ld:
        source = read_ld(request.ld, request.ld_variants, request.ld_allele)
        stats, panel, regions = _beside_matrix(file, source, regions)
        panel_size = request.panel_size
    else:
        assert request.genotypes
        source = open_genotypes(request.genotypes)
        stats, panel, regions = _beside_genotypes(file, source, regions, request, say)
        panel_size = source.sample_count
    regions, tables = with_distinct_names(regions), (BySite(stats), BySite(panel))

    def task(index: int) -> Callable[[], Prepared]:
        ours, theirs = (table.cut(regions[index]) for table in tables)
        held = (
            dataclasses.replace(source, variants=theirs) if isinstance(source, LDFile) else source
        )
        return functools.partial(_prepare, ours, theirs, held, n, panel_size)

    ids = pd.concat([stats.variant_id, panel.variant_id])
    return Plan(regions, task, ids, source.files, file.signed)


_Found = tuple[pd.DataFrame, pd.DataFrame, list[Region]]


def _beside_matrix(file: SumstatsFile, matrix: LDFile, regions: list[Region] | None) -> _Found:
    """By default the matrix is the locus."""
    panel = matrix.variants
    if file.has_positions and panel.position.any():
        regions = regions or _chromosomes(panel)
        return file.read(regions), panel, regions
    if regions and not (file.has_positions or panel.position.any()):
        raise ValueError("--regions needs positions, and neither file has any. Leave it out.")
    stats, panel = locate(file.read(regions if file.has_positions else None), panel)
    return stats, panel, regions or _chromosomes(panel)


def _chromosomes(panel: pd.DataFrame) -> list[Region]:
    return [span(part) for _, part in panel[panel.position > 0].groupby("chrom", sort=False)]


def _beside_genotypes(
    file: SumstatsFile,
    genotypes: GenotypeFile,
    regions: list[Region] | None,
    request: Request,
    say: Say,
) -> _Found:
    threshold = request.p_threshold or _P_THRESHOLD
    least_z = -ndtri(threshold / 2)
    if file.has_positions:
        regions = regions or _find_loci(file.landmarks(least_z), least_z, request)
        return file.read(regions), genotypes.variants(regions), regions
    stats, panel = locate(file.read(), genotypes.variants(regions))
    if not regions and (lost := (stats.position == 0) & (stats.z.abs() >= least_z)).any():
        say(f"{lost.sum():,} significant variant(s) are not in the genotypes, so have no place.")
    return stats, panel, regions or _find_loci(stats[stats.position > 0], least_z, request)


def _find_loci(table: pd.DataFrame, least_z: float, request: Request) -> list[Region]:
    """Take a short file whole. Otherwise put a window around each hit, and merge any that meet."""
    if request.window is None and request.p_threshold is None and (whole := as_one_locus(table)):
        return whole
    hits, window = (
        table[table.z.abs() >= least_z],
        _WINDOW if request.window is None else request.window,
    )
    if hits.empty:
        raise ValueError(
            f"No variant reaches p < {request.p_threshold or _P_THRESHOLD:g}. "
            "Raise --p-threshold, or name the loci with --regions."
        )
    places = sites(hits.chrom, hits.position)
    order = places.argsort()
    parted = (np.diff(places[order]) > 2 * window) | (np.diff(places[order] >> 32) != 0)
    spans = (span(hits.take(group)) for group in np.split(order, np.flatnonzero(parted) + 1))
    return [Region(s.chrom, max(s.start - window, 1), s.end + window) for s in spans]


def _prepare(
    stats: pd.DataFrame,
    panel: pd.DataFrame,
    source: LDFile | GenotypeFile,
    n: float | None,
    panel_size: int | None,
) -> Prepared:
    shared = np.isin(sites(panel.chrom, panel.position), sites(stats.chrom, stats.position))
    reference: Reference
    if isinstance(source, LDFile):
        require_room(shared.sum(), 0, True)
        reference = source
    else:
        require_room(shared.sum(), source.sample_count, True)
        reference = source.read(panel[shared])
    locus = harmonise(stats, reference)
    n = n or locus.n
    matched = len(stats) - locus.dropped.reason.isin([ABSENT, OTHER_ALLELES]).sum()
    if not len(locus.variants) or matched < _LEAST_OVERLAP * min(len(stats), len(panel)):
        refusal = Refusal(
            "no_overlap",
            f"Of {len(stats):,} variants in the statistics and {len(panel):,} in the LD reference, "
            f"{len(locus.variants):,} match and are usable. Check that both cover this region "
            "and use the same genome build.",
        )
    elif not n > 2:
        refusal = Refusal("failed", "The variants have no sample sizes. Pass --n.")
    else:
        arguments = {"z": locus.z, "R": LD(locus.R, locus.variants.variant_id), "n": n}
        # A panel as large as the study may be the study's own samples, whose LD has no error.
        error = max(1 / panel_size - 1 / n, 0) if panel_size else 0
        return Prepared(locus.variants, locus.dropped, arguments, n, error)
    return Prepared(locus.variants, locus.dropped, {}, n, refusal=refusal)
