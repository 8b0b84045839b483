"""Loci from individual genotypes and phenotypes."""

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.linalg

from jaxstats.api.siblings.half_sibling import half_sibling
from jaxstats.io.genotypes import GenotypeFile, open_genotypes
from jaxstats.io.harmonise import variant_names
from jaxstats.io.phenotypes import read_covariates, read_phenotypes
from jaxstats.io.regions import Region, chromosome_code, read_regions, within
from jaxstats.io.tables import find_name
from jaxstats.pipelines.finemapping.loci import (
    BySite,
    Plan,
    Prepared,
    Refusal,
    as_one_locus,
    require_room,
    with_distinct_names,
)
from jaxstats.pipelines.finemapping.request import Request
from jaxstats.runner.progress import Say

_CIS_WINDOW = 1_000_000
_ABSORBED = 16  # missing phenotypes at most that covariates stand in for
_LEAST_FREEDOM = 10
_TOLERANCE = 1e-6  # with σ² estimated, the usual 1e-4 leaves PIPs 0.002 from their limit


def plan_individuals(request: Request, say: Say) -> Plan:
    """Match the samples, and pair each trait with its regions."""
    assert request.genotypes
    assert request.phenotypes
    source = open_genotypes(request.genotypes)
    samples = source.samples()
    Y, places = read_phenotypes(request.phenotypes, samples)
    C = pd.DataFrame(index=Y.index)
    if request.covariates:
        C = read_covariates(request.covariates, samples).reindex(Y.index).dropna()
    say(
        f"{len(samples):,} samples have genotypes, {len(Y):,} of them phenotypes"
        + f", and {len(C):,} of those all {C.shape[1]} covariates" * bool(request.covariates)
    )
    if len(C) < C.shape[1] + _LEAST_FREEDOM:
        raise ValueError("Too few samples are in every file. Check their IDs and missing values.")
    Y = Y.loc[C.index]
    if request.denoise:
        Y = _denoised(Y, places, C, say)
    lacking = f"{request.phenotypes} has no phenotype"
    names = Y.columns.tolist()
    traits = [find_name(name, names, lacking) for name in request.trait or ()] or names
    pairs, panel = _pairs(list(dict.fromkeys(traits)), places, source, request)
    regions, variants = with_distinct_names(region for _, region in pairs), BySite(panel)

    def task(index: int) -> Callable[[], Prepared]:
        trait, region = pairs[index]
        given = Y.index.to_numpy(), Y[trait].to_numpy(), C.to_numpy(float)
        return functools.partial(_prepare, source, variants.cut(region), *given)

    return Plan(regions, task, panel.variant_id, source.files)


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
    traits: list[str], places: pd.DataFrame | None, source: GenotypeFile, request: Request
) -> tuple[list[tuple[str, Region]], pd.DataFrame]:
    """Return each locus's trait and region, and the variants in all of them."""
    regions = read_regions(request.regions) if request.regions else None
    if places is not None:
        window, pairs = _CIS_WINDOW if request.window is None else request.window, []
        for gene, chrom, start, end in places.loc[traits].itertuples():
            own = Region(chrom, int(start) + 1, int(end))
            if regions is None or within(regions, np.array(own.bounds[:1]))[0]:
                cis = Region(chrom, max(own.start - window, 1), own.end + window, gene)
                pairs.append((gene, cis))
        if not pairs:
            raise ValueError("No phenotype starts within --regions. Check the genome build.")
        return pairs, source.variants([region for _, region in pairs])
    if request.window is not None:
        raise ValueError("--window needs phenotypes with positions, in a BED file. Use --regions.")
    panel = source.variants(regions)
    if not (regions := regions or as_one_locus(panel)):
        raise ValueError("The genotypes span more than one locus. Name the loci with --regions.")
    named = [(t, r, t if len(regions) == 1 else f"{t}:{r}") for t in traits for r in regions]
    return [(trait, region._replace(name=name)) for trait, region, name in named], panel


def _prepare(
    source: GenotypeFile, panel: pd.DataFrame, samples: np.ndarray, y: np.ndarray, C: np.ndarray
) -> Prepared:
    measured = ~np.isnan(y)
    if (n := int(measured.sum())) < C.shape[1] + _LEAST_FREEDOM:
        raise Refusal("failed", f"Only {n} samples have this phenotype. Fit fewer covariates.")
    require_room(len(panel), source.sample_count, False)
    genotypes = source.read(panel, samples[measured])
    usable = (genotypes.variants.problem == "").to_numpy(bool)
    table = genotypes.variants.assign(
        variant_id=variant_names(panel), sumstats_id=panel.variant_id, effect_allele=panel.allele
    )
    X, y, C = (
        genotypes.counts if usable.all() else genotypes.counts[usable],
        y[measured],
        C[measured],
    )
    kept = table[usable].assign(z=_marginal_z(X, y, C), sign=1).reset_index(drop=True)
    dropped = table[~usable].assign(z=np.nan).rename(columns={"problem": "reason"})
    if kept.empty:
        refusal = Refusal("no_overlap", "No variant here varies. Check the region and its build.")
        return Prepared(kept, dropped, {}, n, refusal=refusal)
    whole = X.astype(np.int8)
    X = whole if np.array_equal(whole, X) else X
    if 0 < (missing := len(measured) - n) <= _ABSORBED:
        X, y, C = _at_full_size(X, y, C, missing)
    arguments = {"X": X.T, "y": y, "covariates": C if C.size else None, "tol": _TOLERANCE}
    return Prepared(kept, dropped, arguments, n)


def _at_full_size(X: np.ndarray, y: np.ndarray, C: np.ndarray, missing: int) -> list[np.ndarray]:
    """Each number of samples compiles anew. A row with a covariate of its own changes nothing."""
    own = np.eye(len(y) + missing, _ABSORBED, -len(y))
    C = np.hstack([np.pad(C, ((0, missing), (0, 0)), "edge"), own])
    return [np.pad(X, ((0, 0), (0, missing)), "edge"), np.pad(y, (0, missing), "edge"), C]


def _marginal_z(X: np.ndarray, y: np.ndarray, C: np.ndarray) -> np.ndarray:
    """Return each variant's t statistic, given the covariates."""
    centred = C - C.mean(0)
    basis = scipy.linalg.orth(np.c_[np.ones(len(y)), centred / np.maximum(centred.std(0), 1e-300)])
    rest = y - basis @ (y @ basis)
    X = X - X[:, :1]  # or a nearly fixed allele would cost single precision too many digits
    products = X @ np.c_[rest, basis].astype(X.dtype)
    squares = np.einsum("pn,pn->p", X, X) - (products[:, 1:] ** 2).sum(1)
    with np.errstate(all="ignore"):
        r = products[:, 0] / np.sqrt(squares * (rest @ rest))
        return np.asarray(r * np.sqrt((len(y) - basis.shape[1] - 1) / (1 - r**2)))
