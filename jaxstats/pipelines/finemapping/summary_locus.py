"""Make one locus of summary statistics ready to fit."""

import dataclasses
from collections.abc import Sequence
from typing import Any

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


@dataclasses.dataclass(frozen=True, eq=False)
class LocusFiles:
    """A locus's statistics and its part of the reference. Calling it prepares the locus."""

    stats: pd.DataFrame
    panel: pd.DataFrame
    source: LDFile | Panel
    region: Region
    options: FinemapOptions

    def __call__(self) -> Prepared:
        reference, panel_size = self.reference([self.stats])
        locus, refusal = self.matched(reference)
        if refusal is None:
            return _ready(locus, self.options.n, panel_size)
        return Prepared(
            locus.variants,
            dropped_rows(locus),
            self.options.n or float(np.median(locus.n)),
            refusal,
        )

    @property
    def file(self) -> str:
        """The name of the file of statistics."""
        return self.options.sumstats.name if self.options.sumstats else ""

    def reference(self, wanted: Sequence[pd.DataFrame]) -> tuple[Reference, float | None]:
        """Return the reference at the sites of some tables, and the size of its panel."""
        panel, source, options = self.panel, self.source, self.options
        theirs = np.concatenate([sites(table.chrom, table.position) for table in wanted])
        shared = np.isin(sites(panel.chrom, panel.position), theirs)
        if isinstance(source, LDFile):
            require_room(int(shared.sum()), 0, True)
            return source, options.panel_size
        require_room(int(shared.sum()), source.stored_count, False)
        genotypes = without_rare(source.read(panel[shared]), options.mac or 0, options.maf)
        return genotypes, options.panel_size or len(genotypes.samples)

    def matched(self, reference: Reference) -> tuple[Harmonised, Refusal | None]:
        """Match the statistics to the reference, and say why the locus cannot be fitted, if so."""
        stats, panel, source, region, options = (
            self.stats,
            self.panel,
            self.source,
            self.region,
            self.options,
        )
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
                f"Of {len(stats):,} variants in the statistics and {len(panel):,} in the LD "
                f"reference, {len(locus.variants):,} match and are usable. {remedy}",
            )
        elif not n > 2:
            refusal = Refusal("failed", "The variants have no sample sizes. Pass --n.")
        else:
            return locus, None
        return locus, refusal


def sizes_and_frequencies(locus: Harmonised, greatest_n: float | None) -> tuple[Any, np.ndarray]:
    """Return n, and the study's and the panel's frequencies of the alleles that R counts."""
    n = locus.n
    if greatest_n:  # the file's sizes still say which variants lack samples
        n = greatest_n * (n / np.max(n) if np.ndim(n) else 1)
    both = locus.variants[["frequency", "panel_frequency"]].to_numpy(float).T
    both = np.where(np.abs(both - 0.5) <= 0.5, both, np.nan)
    return n, np.where(locus.variants.sign > 0, both, 1 - both)


def _ready(locus: Harmonised, greatest_n: float | None, panel_size: float | None) -> Prepared:
    locus, added = with_stand_ins(locus)
    variants, (n, (study, panel)) = locus.variants, sizes_and_frequencies(locus, greatest_n)
    lead, genotypes = int(np.abs(locus.z).argmax()), locus.genotypes
    if genotypes is None:
        ld = LD(locus.R, variants.variant_id, panel_size)
    else:
        ld = LD.from_genotypes(genotypes, variants.variant_id, panel_size)
    note = (
        f"{listing(added)} outranks the other variants but is constant in the LD reference, "
        "so its LD was inferred from z."
    )
    return Prepared(
        variants.assign(lead_r2=ld.row(lead) ** 2),
        dropped_rows(locus),
        float(np.median(n)),
        SummaryLocus(locus.z, ld, n, frequencies=(study, panel)),
        [note] * bool(added),
    )


def dropped_rows(locus: Harmonised) -> pd.DataFrame:
    """A dropped row shows the strongest evidence that it has, so that a lost lead stands out."""
    return locus.dropped.assign(z=np.copysign(locus.dropped.strength, locus.dropped.z.fillna(0)))
