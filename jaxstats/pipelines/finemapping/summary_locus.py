"""Make one locus of summary statistics ready to fit."""

import numpy as np
import pandas as pd

from jaxstats.api.symmetric import LD
from jaxstats.io.harmonise import ABSENT, CONFLICTING, OTHER_ALLELES, Reference, harmonise
from jaxstats.io.ld import LDFile
from jaxstats.io.panel import Panel
from jaxstats.io.regions import Region, sites
from jaxstats.pipelines.finemapping.loci import Prepared, Refusal, require_room
from jaxstats.pipelines.finemapping.options import FinemapOptions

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
        reference = genotypes = source.read(panel[shared])
        panel_size = len(genotypes.samples)
    locus = harmonise(stats, reference)
    n, reasons = options.n or locus.n, locus.dropped.reason
    # A dropped row shows the strongest evidence that it has, so that a lost lead stands out.
    dropped = locus.dropped.assign(z=np.copysign(locus.dropped.strength, locus.dropped.z.fillna(0)))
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
        arguments = {"z": locus.z, "R": LD(locus.R, locus.variants.variant_id), "n": n}
        # A panel as large as the study may be the study's own samples, whose LD has no error.
        error = max(1 / panel_size - 1 / n, 0) if panel_size else 0
        variants = locus.variants.assign(lead_r2=locus.R[np.abs(locus.z).argmax()] ** 2)
        return Prepared(variants, dropped, arguments, n, error, panel_size=panel_size)
    return Prepared(locus.variants, dropped, {}, n, refusal=refusal)
