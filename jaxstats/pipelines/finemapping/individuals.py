"""Loci from individual genotypes and phenotypes."""

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxstats.api.labels import listing
from jaxstats.api.siblings.half_sibling import half_sibling
from jaxstats.api.susie.genotypes import narrowed
from jaxstats.api.susie.samples import SamplesLocus
from jaxstats.io.genome import infer_genome
from jaxstats.io.harmonise import variant_names
from jaxstats.io.panel import Panel
from jaxstats.io.phenotypes import read_covariates, read_phenotypes
from jaxstats.io.regions import Region, chromosome_code, read_regions, within
from jaxstats.io.tables import find_name
from jaxstats.pipelines.finemapping.loci import (
    BySite,
    Plan,
    Prepared,
    Refusal,
    as_one_locus,
    open_panel,
    require_room,
    with_distinct_names,
    without_rare,
)
from jaxstats.pipelines.finemapping.marginals import marginals
from jaxstats.pipelines.finemapping.options import FinemapOptions
from jaxstats.runner.progress import Say

_CIS_WINDOW = 1_000_000
_LEAST_COUNT = 5  # of a minor allele: fewer carriers cannot tell an effect from an outlier
_LEAST_FREEDOM = 10


def plan_individuals(options: FinemapOptions, say: Say) -> Plan:
    """Match the samples, and pair each trait with its regions."""
    assert options.phenotypes
    source = open_panel(options, say)
    samples = source.samples()
    Y, places, unusable = read_phenotypes(options.phenotypes, samples)
    lacking, names = f"{options.phenotypes} has no phenotype", [*Y.columns, *unusable]
    traits = list(dict.fromkeys(find_name(name, names, lacking) for name in options.trait or ()))
    if refused := [unusable[name] for name in traits if name in unusable]:
        raise ValueError(f"{options.phenotypes}: {refused[0]}")
    for name, reason in {} if traits else unusable.items():
        say(f"Warning: {name} is not fitted: {reason}")
    traits = traits or Y.columns.tolist()
    Y = (Y if options.denoise else Y[traits]).dropna(how="all")
    C = pd.DataFrame(index=Y.index)
    if options.covariates:
        C = read_covariates(options.covariates, samples).reindex(Y.index).dropna()
    say(
        f"{len(samples):,} samples have genotypes, {len(Y):,} of them phenotypes"
        + f", and {len(C):,} of those all {C.columns.nunique()} covariates" * bool(C.shape[1])
    )
    if len(C) < C.shape[1] + _LEAST_FREEDOM:
        raise ValueError("Too few samples are in every file. Check their IDs and missing values.")
    Y, C = Y.loc[C.index], C.set_axis(range(C.shape[1]), axis=1)
    if options.denoise:
        Y = _denoised(Y, places, C, say)
    pairs, panel = _pairs(traits, places, source, options)
    regions = with_distinct_names(region for _, region in pairs)
    genome = infer_genome(source.autosomes, source.chromosomes, [r.chrom for r in regions])
    variants = BySite(panel, genome, source.chromosomes)
    family = _families(Y[traits], options, say)

    def task(index: int) -> Callable[[], Prepared]:
        trait, region = pairs[index]
        given = Y.index.to_numpy(), Y[trait].to_numpy(), C.to_numpy(float)
        return functools.partial(
            _prepare, source, variants.cut(region), options, family[trait], *given
        )

    return Plan(regions, task, panel.variant_id, source.files)


def _families(Y: pd.DataFrame, options: FinemapOptions, say: Say) -> dict[str, str]:
    """A trait of two values is one of cases and controls."""
    two_valued = (Y.isna() | Y.eq(Y.min()) | Y.eq(Y.max())).all() & (Y.min() < Y.max())
    chosen = {
        str(name): options.family or ("binomial" if two else "gaussian")
        for name, two in two_valued.items()
    }
    if logistic := [name for name, family in chosen.items() if family == "binomial"]:
        say(f"Fitting {listing(logistic)} by logistic regression, with the higher value as case")
    return chosen


def _denoised(
    Y: pd.DataFrame, places: pd.DataFrame | None, C: pd.DataFrame, say: Say
) -> pd.DataFrame:
    """Genes on other chromosomes share a gene's hidden factors, but not its cis effects."""
    groups = [] if places is None else [chromosome_code(name) for name in places.chrom]
    if len(set(groups)) < 2:
        raise ValueError(
            "--denoise needs an expression BED file with genes of several chromosomes."
        )
    say(f"Denoising {Y.shape[1]:,} genes on those of other chromosomes")
    signal: pd.DataFrame = half_sibling(Y, groups=groups, protect=C if C.shape[1] else None).signal
    return signal


def _pairs(
    traits: list[str], places: pd.DataFrame | None, source: Panel, options: FinemapOptions
) -> tuple[list[tuple[str, Region]], pd.DataFrame]:
    """Return each locus's trait and region, and the variants in all of them."""
    regions = read_regions(options.regions) if options.regions else None
    if places is not None:
        window, pairs = _CIS_WINDOW if options.window is None else options.window, []
        names = set(places.chrom)
        genome = infer_genome(source.autosomes, names)
        meant = [each for region in regions or () for each in genome.in_file(region, names)]
        for gene, chrom, start, end in places.loc[traits].itertuples():
            own = Region(chrom, int(start) + 1, int(end))
            if regions is None or within(meant, np.array(own.bounds[:1]))[0]:
                cis = Region(chrom, max(own.start - window, 1), own.end + window, gene)
                pairs.append((gene, cis))
            elif options.trait:
                raise ValueError(f"{gene} does not start within --regions. Leave one of them out.")
        if not pairs:
            raise ValueError("No phenotype starts within --regions. Check the genome build.")
        return pairs, source.variants([region for _, region in pairs])
    if options.window is not None:
        raise ValueError("--window needs phenotypes with positions, in a BED file. Use --regions.")
    panel = source.variants(regions)
    if not (regions := regions or as_one_locus(panel)):
        raise ValueError("The genotypes span more than one locus. Name the loci with --regions.")
    named = [(t, r, t if len(regions) == 1 else f"{t}:{r}") for t in traits for r in regions]
    return [(trait, region._replace(name=name)) for trait, region, name in named], panel


def _prepare(
    source: Panel,
    panel: pd.DataFrame,
    options: FinemapOptions,
    family: str,
    samples: np.ndarray,
    y: np.ndarray,
    C: np.ndarray,
) -> Prepared:
    measured = ~np.isnan(y)
    _require_samples(measured, C, "this phenotype")
    require_room(len(panel), source.stored_count, False)
    genotypes = without_rare(
        source.read(panel, samples[measured]),
        _LEAST_COUNT if options.mac is None else options.mac,
        options.maf,
    )
    measured = np.isin(samples, genotypes.samples)
    n = _require_samples(measured, C, "this phenotype and genotypes here")
    usable = (genotypes.variants.problem == "").to_numpy(bool)
    table = genotypes.variants.assign(
        variant_id=variant_names(panel), sumstats_id=panel.variant_id, effect_allele=panel.allele
    )
    kept = table if usable.all() else table[usable]
    dropped = table[~usable].assign(z=np.nan).rename(columns={"problem": "reason"})
    if kept.empty:
        refusal = Refusal(
            "no_overlap",
            "No variant here varies enough. Check the region, its build, --mac and --maf.",
        )
        return Prepared(kept.assign(z=np.nan), dropped, n, refusal)
    X, y, C = narrowed(genotypes.counts_of(np.flatnonzero(usable))), y[measured], C[measured]
    z, lead_r2 = marginals(X, y, C)
    kept = kept.assign(z=z, sign=1, lead_r2=lead_r2).reset_index(drop=True)
    locus = SamplesLocus(X.T, y, C if C.size else None, family=family, cohort=len(samples))
    return Prepared(kept, dropped, n, locus)


def _require_samples(used: np.ndarray, C: np.ndarray, what: str) -> int:
    if (n := int(used.sum())) < C.shape[1] + _LEAST_FREEDOM:
        raise Refusal("failed", f"Only {n} samples have {what}. Fit fewer covariates.")
    return n
