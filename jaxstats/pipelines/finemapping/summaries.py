"""Loci from summary statistics, with LD from matrices or from genotypes."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxstats.io.genome import HUMAN_AUTOSOMES, Genome, infer_genome
from jaxstats.io.identifiers import locate
from jaxstats.io.ld import LDFile
from jaxstats.io.ld_folders import open_matrices
from jaxstats.io.panel import Panel
from jaxstats.io.regions import Region, read_regions, sites, within
from jaxstats.io.sumstats import SumstatsFile
from jaxstats.io.sumstats_formats import CIS, FROM_GENOTYPES
from jaxstats.pipelines.finemapping import windows
from jaxstats.pipelines.finemapping.loci import (
    BySite,
    Plan,
    open_panel,
    with_distinct_names,
)
from jaxstats.pipelines.finemapping.options import FinemapOptions
from jaxstats.pipelines.finemapping.summary_locus import LocusFiles
from jaxstats.runner.progress import Say


class _Locus(NamedTuple):
    region: Region
    stats: BySite
    panel: BySite
    source: LDFile | Panel


def plan_summaries(options: FinemapOptions, say: Say, chosen: list[Region] | None = None) -> Plan:
    """Find the loci, unless they are `chosen`, and keep only their rows of every table."""
    assert options.sumstats
    regions = chosen or (read_regions(options.regions) if options.regions else None)
    source = None if options.ld else open_panel(options, say)
    file = _open_statistics(options, source, say)
    if file.format in CIS:
        options.refuse_window("a file of genes' windows", ["window"])
    elif regions and not chosen and not any(region.whole for region in regions):
        options.refuse_window("--regions, other than whole chromosomes")
    if source:
        loci, stats = _beside_genotypes(file, source, regions, options)
        files = source.files
    else:
        loci, stats = _beside_matrices(file, regions, options, say)
        files = list(dict.fromkeys(name for locus in loci for name in locus.source.files))
    _account(file, stats, loci, options, say)
    named = with_distinct_names(locus.region for locus in loci)
    tables = {
        id(table.table): table.table for locus in loci for table in (locus.stats, locus.panel)
    }

    def task(index: int) -> LocusFiles:
        region, ours, theirs, held = loci[index]
        panel = theirs.cut(region)
        held = dataclasses.replace(held, variants=panel) if isinstance(held, LDFile) else held
        return LocusFiles(ours.cut(region), panel, held, region, options)

    ids = pd.concat(table.variant_id for table in tables.values())
    sides = [file.metadata.path] if file.metadata.path else []
    return Plan(named, task, ids, files, file.signed, sides)


def loci_of(options: FinemapOptions) -> list[Region] | None:
    """Return the loci around a file's hits, or None if --regions names them all."""
    regions = read_regions(options.regions) if options.regions else None
    if regions and not any(region.whole for region in regions):
        return None
    file = open_file(options)
    marks = file.landmarks(windows.least_p(options))
    genome = infer_genome(options.autosomes, (), file.chromosomes)
    return windows.find_loci(BySite(marks, genome, file.chromosomes), regions, options)


def open_file(options: FinemapOptions, panel: Panel | None = None) -> SumstatsFile:
    """Open the statistics."""
    assert options.sumstats
    autosomes = panel.autosomes if panel else options.autosomes
    file = SumstatsFile(options.sumstats, options.column, options.trait or (), options.n, autosomes)
    if options.joint and not file.has_positions:
        raise ValueError(
            f"{options.sumstats} has no positions, by which --joint pairs variants. Add them."
        )
    if options.joint and "trait" in file.columns:
        raise ValueError(
            f"{options.sumstats} has a column of traits. For --joint, give each its own file."
        )
    return file


def _open_statistics(options: FinemapOptions, panel: Panel | None, say: Say) -> SumstatsFile:
    assert options.sumstats
    file = open_file(options, panel)
    roles = ", ".join(f"{role}={column}" for role, column in file.columns.items())
    say(f"{options.sumstats.name}: {file.format} ({roles})")
    if (metadata := file.metadata).path:
        facts = [metadata.assembly, f"positions count from {1 - metadata.shift}"]
        say(f"{metadata.path.name}: {', '.join(filter(None, facts))}")
    if not file.signed:
        say(
            "This format does not say which allele beta belongs to. The sets don't depend on it, "
            "but z and the posterior mean are left out. For them, add "
            "--column effect_allele=allele1 (or allele2)."
        )
    if not file.has_n and panel and file.columns["effect_allele"] == FROM_GENOTYPES:
        file.declared_n = panel.sample_count
        say(f"The genotypes are taken for the study's own, so n is {file.declared_n:,}. See --n.")
    if not file.has_n:
        raise ValueError(f"{options.sumstats} has no sample sizes. Pass --n, or --column n=NAME.")
    return file


def _beside_genotypes(
    file: SumstatsFile, source: Panel, regions: list[Region] | None, options: FinemapOptions
) -> tuple[list[_Locus], pd.DataFrame]:
    """The first pass over a long file keeps only its hits, and the second only their loci."""
    search = regions is None or any(region.whole for region in regions)
    if file.has_positions and "trait" not in file.columns and search:
        marks = file.landmarks(windows.least_p(options))
        genome = infer_genome(source.autosomes, (), file.chromosomes)
        regions = windows.find_loci(BySite(marks, genome, file.chromosomes), regions, options)
        if not regions:
            return [], marks
    if file.has_positions:
        stats, listed = file.read(regions), None
    else:
        stats, listed = locate(file.read(), source.variants(regions))
    genome = infer_genome(source.autosomes, (), file.chromosomes)
    choose = windows.cis_windows if file.format in CIS else windows.find_loci
    found = [
        (_of_trait(region, trait, len(own)), table)
        for trait, table in _by_trait(stats, genome, file.chromosomes, options)
        for own in [choose(table, regions, options)]
        for region in own
    ]
    if listed is None and found:
        listed = source.variants(merged([region for region, _ in found]))
    if listed is None:
        return [], stats
    genome = infer_genome(source.autosomes, source.chromosomes, file.chromosomes)
    panel = BySite(listed, genome)
    return [_Locus(region, table.of(genome), panel, source) for region, table in found], stats


def _beside_matrices(
    file: SumstatsFile, regions: list[Region] | None, options: FinemapOptions, say: Say
) -> tuple[list[_Locus], pd.DataFrame]:
    """By default each matrix is a locus."""
    matrices = open_matrices(
        options.ld or (),
        options.ld_variants,
        options.ld_allele,
        Genome(options.autosomes or HUMAN_AUTOSOMES).widen(regions or ()),
    )
    placed = file.has_positions and all(matrix.variants.position.any() for matrix in matrices)
    spans = [span for matrix in matrices for span in windows.chromosome_spans(matrix.variants)]
    stats = file.read((regions or spans) if placed else None)
    panels = [matrix.variants for matrix in matrices]
    if not placed:
        ends = np.cumsum([0, *map(len, panels)])
        joined = pd.concat(panels, ignore_index=True)
        stats, located = locate(stats, joined.assign(row=joined.variant_id.factorize()[0]))
        located = located.assign(row=joined.row)
        panels = [located[start:stop] for start, stop in itertools.pairwise(ends)]
        if regions and (located.chrom == "").all():
            raise ValueError("--regions needs positions, and neither file has any. Leave it out.")
    for matrix, panel in zip(matrices, panels, strict=True):
        if not panel.position.any():
            say(f"Warning: {matrix.files[0].name} is not used: none of its variants has a place.")
    names = {name for panel in panels for name in panel.chrom.unique()}
    genome = infer_genome(options.autosomes, names, file.chromosomes)
    tables = [BySite(panel, genome) for panel in panels]
    chosen = []
    wanted: list[Region | None] = [*regions] if regions else [None]
    for region in wanted:
        if region is None or region.whole:
            for matrix, table in zip(matrices, tables, strict=True):
                name = matrix.name * (len(matrices) > 1)
                spanned = windows.chromosome_spans(table.cut(region) if region else table.table)
                chosen += [(span._replace(name=name), table, matrix) for span in spanned]
        else:
            best = max(range(len(tables)), key=lambda i: len(tables[i].cut(region)))
            chosen.append((region, tables[best], matrices[best]))
    loci = [
        _Locus(_of_trait(region, trait, len(chosen)), own, table, matrix)
        for trait, own in _by_trait(stats, genome, file.chromosomes, options)
        for region, table, matrix in chosen
        if not trait or len(own.cut(region))
    ]
    return loci, stats


def _by_trait(
    stats: pd.DataFrame, genome: Genome, names: set[str], options: FinemapOptions
) -> Iterator[tuple[str, BySite]]:
    if "trait" not in stats:
        yield "", BySite(stats, genome, names)
        return
    read = {name.casefold() for name in stats.trait.unique()}
    if lacking := [name for name in options.trait or () if name.casefold() not in read]:
        raise ValueError(f"{options.sumstats} has no rows of {lacking[0]!r} here. Check --trait.")
    for trait, rows in stats.groupby("trait", sort=False):
        yield str(trait), BySite(rows, genome, names)


def _of_trait(region: Region, trait: str, count: int) -> Region:
    return region._replace(name=trait if count == 1 else f"{trait}:{region}") if trait else region


def merged(regions: Sequence[Region]) -> list[Region]:
    """Join those that overlap. Genes' windows do, and an indexed file is asked once for each."""
    merged: list[Region] = []
    for region in sorted(regions, key=lambda region: region.bounds):
        if merged and region.bounds[0] < merged[-1].bounds[1]:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, region.end))
        else:
            merged.append(region)
    return merged


def _account(
    file: SumstatsFile, stats: pd.DataFrame, loci: list[_Locus], options: FinemapOptions, say: Say
) -> None:
    """Say what became of the rows and the traits that are in no locus."""
    unplaced = stats[stats.position == 0]
    if len(lost := windows.hits(unplaced, options)) and (file.has_positions or not options.regions):
        name = lost.variant_id.iloc[int(lost.strength.argmax())] or "without an ID"
        cause = "no position" if file.has_positions else "no ID that the LD reference has"
        say(f"Warning: {len(lost):,} significant variant(s) have {cause}; the strongest is {name}.")
    if not loci and options.regions and not stats.position.any():
        raise ValueError("The statistics have no rows in --regions. Check the chromosomes' names.")
    if not loci and options.ld:
        raise ValueError("No LD matrix covers the statistics or --regions. Check both.")
    if not loci:
        raise ValueError(
            f"No variant reaches p < {windows.least_p(options):g}. "
            "Raise --p-threshold, or name the loci with --regions."
        )
    regions: dict[int, tuple[BySite, list[Region]]] = {}
    for region, table, *_ in loci:
        regions.setdefault(id(table.table), (table, []))[1].extend(table.meaning(region))
    used = sum(
        within(own, sites(t.table.chrom, t.table.position)).sum() for t, own in regions.values()
    )
    counts = {"in the loci": used, "of other tests": file.rows["other tests"]}
    counts["without a position"] = len(unplaced)
    counts["elsewhere"] = file.rows["all"] - sum(counts.values())
    parts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    say(f"{file.rows['all']:,} rows: {parts}")
    if "trait" in stats:
        fitted = {table.table.trait.iloc[0] for table, _ in regions.values()}
        if skipped := [name for name in stats.trait.unique() if name not in fitted]:
            say(f"Not fitted, for lack of a hit or of LD: {', '.join(skipped)}")
