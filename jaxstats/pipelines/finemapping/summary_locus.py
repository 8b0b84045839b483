"""Make one locus of summary statistics ready to fit."""

import numpy as np
import pandas as pd

from jaxstats.api.labels import listing
from jaxstats.api.susie.ld import LD
from jaxstats.api.susie.summaries import SummaryLocus
from jaxstats.io.harmonise import (
    ABSENT,
    CONFLICTING,
    OTHER_ALLELES,
    Harmonised,
    Reference,
    harmonise,
)
from jaxstats.io.ld import LDFile
from jaxstats.io.panel import Panel
from jaxstats.io.regions import Region, sites
from jaxstats.pipelines.finemapping.loci import Prepared, Refusal, require_room, without_rare
from jaxstats.pipelines.finemapping.options import FinemapOptions
from jaxstats.pipelines.finemapping.stand_ins import with_stand_ins

_LEAST_OVERLAP = 0.2  # of the shorter list of variants
_MOST_CONFLICTING = 0.2


def prepare(
    stats: pd.DataFrame,
    panel: pd.DataFrame,
    source: LDFile | Panel,
    region: Region,
    options: FinemapOptions,
) -> Prepared:
    """Match a locus's statistics to its part of the reference."""
    shared = np.isin(sites(panel.chrom, panel.position), sites(stats.chrom, stats.position))
    reference: Reference
    if isinstance(source, LDFile):
        require_room(shared.sum(), 0, True)
        reference, panel_size = source, options.panel_size
    else:
        require_room(shared.sum(), source.stored_count, True)
        reference = genotypes = without_rare(
            source.read(panel[shared]), options.mac or 0, options.maf
        )
        panel_size = options.panel_size or len(genotypes.samples)
    locus = harmonise(stats, reference)
    n, reasons = options.n or float(np.median(locus.n)), locus.dropped.reason
    matched = len(stats) - reasons.isin([ABSENT, OTHER_ALLELES]).sum()
    if (conflicting := (reasons == CONFLICTING).sum()) > max(_MOST_CONFLICTING * matched, 10):
        refusal = Refusal(
            "failed",
            f"{conflicting:,} rows repeat a variant with other statistics. If the file holds "
            "several genes or traits, name their column with --column trait=NAME.",
        )
    elif not len(locus.variants) or matched < _LEAST_OVERLAP * min(len(stats), len(panel)):
        remedy = "Check that both cover this region and use the same genome build."
        if isinstance(source, Panel) and not source.has_chromosome(region.chrom):
            remedy = f"The genotypes have no chromosome {region.chrom}: add its file."
        refusal = Refusal(
            "no_overlap",
            f"Of {len(stats):,} variants in the statistics and {len(panel):,} in the LD reference, "
            f"{len(locus.variants):,} match and are usable. {remedy}",
        )
    elif not n > 2:
        refusal = Refusal("failed", "The variants have no sample sizes. Pass --n.")
    else:
        return _ready(locus, options.n, panel_size)
    return Prepared(locus.variants, _dropped(locus), n, refusal)


def _ready(locus: Harmonised, greatest_n: float | None, panel_size: float | None) -> Prepared:
    locus, added = with_stand_ins(locus)
    variants, n = locus.variants, locus.n
    if greatest_n:  # the file's sizes still say which variants lack samples
        n = greatest_n * (n / np.max(n) if np.ndim(n) else 1)
    both = variants[["frequency", "panel_frequency"]].to_numpy(float).T
    both = np.where(np.abs(both - 0.5) <= 0.5, both, np.nan)
    study, panel = np.where(variants.sign > 0, both, 1 - both)
    ld = LD(locus.R, variants.variant_id, panel_size)
    note = (
        f"{listing(added)} outranks the other variants but is constant in the LD reference, "
        "so its LD was inferred from z."
    )
    return Prepared(
        variants.assign(lead_r2=locus.R[np.abs(locus.z).argmax()] ** 2),
        _dropped(locus),
        float(np.median(n)),
        SummaryLocus(locus.z, ld, n, frequencies=(study, panel)),
        [note] * bool(added),
    )


def _dropped(locus: Harmonised) -> pd.DataFrame:
    """A dropped row shows the strongest evidence that it has, so that a lost lead stands out."""
    return locus.dropped.assign(z=np.copysign(locus.dropped.strength, locus.dropped.z.fillna(0)))
