"""The loci of a run, and one of them made ready to fit."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstats.api.memory import require_memory
from jaxstats.io.regions import Region, sites

MOST_VARIANTS = 50_000
_ONE_LOCUS = 3_000_000  # base pairs


class Refusal(ValueError):
    """Why a locus has no results, with the status to show for it."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    """A locus's variants, and the arguments of `susie_rss` or `susie` for them."""

    variants: pd.DataFrame  # their names, places and alleles, z, and the `sign` of the fit's
    dropped: pd.DataFrame  # the same for the others, with a `reason`
    arguments: dict[str, Any]
    n: float
    panel_error: float = 0  # the variance of an error in R
    refusal: Refusal | None = None


class Plan(NamedTuple):
    """All the loci. `task(i)` gives a function that prepares one, and can go to a worker."""

    regions: list[Region]
    task: Callable[[int], Callable[[], Prepared]]
    ids: pd.Series  # every name by which a variant of theirs may be known
    files: list[Path]  # that were read besides those named
    signed: bool = True  # whether the effect allele is known


class BySite:
    """A table of variants, from which regions are cut."""

    def __init__(self, table: pd.DataFrame) -> None:
        places = sites(table.chrom, table.position)
        self._table, self._order = table, np.argsort(places, kind="stable")
        self._places = places[self._order]

    def cut(self, region: Region) -> pd.DataFrame:
        """Return a copy of the rows in a region, in the table's order."""
        first, stop = self._places.searchsorted(region.bounds)
        return self._table.take(np.sort(self._order[first:stop]))


def as_one_locus(table: pd.DataFrame) -> list[Region]:
    """Return the region of a table's variants, if they are close enough to be a single locus."""
    placed = table[table.position > 0]
    if placed.empty or np.ptp(sites(placed.chrom, placed.position)) > _ONE_LOCUS:
        return []
    return [span(placed)]


def span(table: pd.DataFrame) -> Region:
    """Return the region from a table's first variant to its last."""
    return Region(table.chrom.iloc[0], int(table.position.min()), int(table.position.max()))


def with_distinct_names(regions: Iterable[Region]) -> list[Region]:
    """Add the place to any name that regions share."""
    listed = list(regions)
    shared = pd.Index(map(str, listed)).duplicated(keep=False)
    return [
        region._replace(name=f"{region}:{region._replace(name='')}") if again else region
        for region, again in zip(listed, shared, strict=True)
    ]


def require_room(variants: int, samples: int, with_ld: bool) -> None:
    """Refuse a locus that is too large, before reading it."""
    remedy = "Split it with --regions, or narrow --window."
    if variants > MOST_VARIANTS:
        raise Refusal("too_large", f"{variants:,} variants exceed {MOST_VARIANTS:,}. {remedy}")
    try:
        needed = variants * (16 * samples + 16 * variants * with_ld)
        require_memory(f"A locus of {variants:,} variants", needed, remedy)
    except ValueError as error:
        raise Refusal("too_large", str(error)) from None
