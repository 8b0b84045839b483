"""Choose the loci of summary statistics: the regions named, windows around hits, or genes."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxstats.io.regions import Region, sites
from jaxstats.pipelines.finemapping.loci import BySite, as_one_locus, span
from jaxstats.pipelines.finemapping.options import FinemapOptions

_P_THRESHOLD, _WINDOW = 5e-8, 500_000


def least_p(options: FinemapOptions) -> float:
    """Return the p-value that makes a hit."""
    return options.p_threshold or _P_THRESHOLD


def hits(table: pd.DataFrame, options: FinemapOptions) -> pd.DataFrame:
    """Return the significant rows, even those that can't be fitted."""
    return table[table.strength >= float(-ndtri(least_p(options) / 2))]


def find_loci(
    stats: BySite, regions: Sequence[Region] | None, options: FinemapOptions
) -> list[Region]:
    """Take the regions as they are, but look for loci in a whole chromosome, or else everywhere."""
    if regions is None:
        return _around_hits(stats.table, options)
    found = ([r] if not r.whole else _around_hits(stats.cut(r), options) for r in regions)
    return [locus for loci in found for locus in loci]


def cis_windows(
    stats: BySite, regions: Sequence[Region] | None, options: FinemapOptions
) -> list[Region]:
    """Take all of a gene's rows, or all in each region; given a threshold, only with a hit."""
    parts = [stats.table] if regions is None else map(stats.cut, regions)
    wanted = (p for p in parts if options.p_threshold is None or len(hits(p, options)))
    return [region for part in wanted for region in chromosome_spans(part)]


def chromosome_spans(table: pd.DataFrame) -> Iterator[Region]:
    """Yield the region that a table covers on each chromosome."""
    placed = table[table.position > 0]
    return (span(p) for _, p in placed.groupby(sites(placed.chrom, 0), sort=False))


def _around_hits(table: pd.DataFrame, options: FinemapOptions) -> list[Region]:
    """Take a short table whole. Otherwise put a window around each hit, and merge any that meet."""
    if options.window is None and options.p_threshold is None and (whole := as_one_locus(table)):
        return whole
    strong = hits(table[table.position > 0], options)
    if strong.empty:
        return []
    window = _WINDOW if options.window is None else options.window
    places = sites(strong.chrom, strong.position)
    order = places.argsort()
    parted = (np.diff(places[order]) > 2 * window) | (np.diff(places[order] >> 32) != 0)
    spans = (span(strong.take(group)) for group in np.split(order, np.flatnonzero(parted) + 1))
    return [Region(s.chrom, max(s.start - window, 1), s.end + window) for s in spans]
