"""The loci of a run, and one of them made ready to fit."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.api.memory import available_bytes, device_room, require_memory
from jaxstats.api.susie.locus import Locus
from jaxstats.io.genome import Genome
from jaxstats.io.genotypes import open_genotypes
from jaxstats.io.panel import Genotypes, Panel, first_problem
from jaxstats.io.regions import Region, sites
from jaxstats.pipelines.finemapping.options import FinemapOptions
from jaxstats.runner.progress import Say

MOST_VARIANTS = 250_000
# Columns of `Prepared.variants` to store with a locus: each variant's LD with that of largest |z|.
EXTRA_COLUMNS = {"lead_r2": pa.float32()}
OWN = "own:"  # starts the name of a column that is about one input of a joint run
_ROUNDING = 1e-7  # of a frequency in single precision
_MOST_KEPT, _ROW_BYTES = 2**31, 200
_ONE_LOCUS = 3_000_000  # base pairs


class Refusal(ValueError):
    """Why a locus has no results, with the status to show for it."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    """A locus's variants, and the input of their fit."""

    variants: pd.DataFrame  # their names, places and alleles, z, and the `sign` of the fit's
    dropped: pd.DataFrame  # the same for the others, with a `reason`
    n: float  # the median, where it varies
    locus: Locus | Refusal
    notes: Sequence[str] = ()

    def bytes(self) -> int:
        """Return about how much memory it takes."""
        held = [getattr(each, "matrix", each) for each in vars(self.locus).values()]
        arrays = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(held))
        return arrays + _ROW_BYTES * (len(self.variants) + len(self.dropped))


class Plan(NamedTuple):
    """All the loci. `task(i)` gives a function that prepares one, and can go to a worker."""

    regions: list[Region]
    task: Callable[[int], Callable[[], Prepared]]
    ids: pd.Series  # every name by which a variant of theirs may be known
    files: list[Path]  # the genotypes or matrices that were read, with their side files
    signed: bool = True  # whether the effect allele is known
    metadata: Sequence[Path] = ()  # that lay beside the statistics
    joined: Sequence[str] = ()  # the names of a joint run's inputs


def remembering(plan: Plan) -> Plan:
    """Return a plan that prepares each locus only once, as far as memory allows."""
    kept: dict[int, Prepared] = {}
    room = min(available_bytes() / 4, device_room() / 4, _MOST_KEPT)

    def prepare(index: int) -> Prepared:
        nonlocal room
        if (locus := kept.get(index)) is None:
            locus = plan.task(index)()
            if (room := room - locus.bytes()) > 0:
                kept[index] = locus
        return locus

    return plan._replace(task=lambda index: functools.partial(prepare, index))


class BySite:
    """A table of variants, from which regions are cut.

    Given the `names` in its file, a number among them means only itself. Without them, a region
    takes in every name of its chromosome, which is safe where alleles are then matched.
    """

    def __init__(self, table: pd.DataFrame, genome: Genome, names: Collection[str] = ()) -> None:
        places = sites(table.chrom, table.position)
        self.table, self._order = table, np.argsort(places, kind="stable")
        self._places, self._genome, self._names = places[self._order], genome, names

    def of(self, genome: Genome) -> "BySite":
        """Return the same table, as one of another species."""
        other = copy.copy(self)
        other._genome = genome
        return other

    def meaning(self, region: Region) -> list[Region]:
        """Return a region under the names that it has here."""
        return self._genome.in_file(region, self._names)

    def cut(self, region: Region) -> pd.DataFrame:
        """Return a copy of the rows in a region, in the table's order and under its name."""
        parts, renamed = [], False
        for each in self.meaning(region):
            first, stop = self._places.searchsorted(each.bounds)
            parts.append(self._order[first:stop])
            renamed |= stop > first and each.bounds != region.bounds
        rows = self.table.take(np.sort(np.concatenate(parts)))
        return rows.assign(chrom=region.chrom) if renamed else rows


def open_panel(options: FinemapOptions, say: Say) -> Panel:
    """Open the genotypes, and say how many samples are kept."""
    panel = open_genotypes(options.genotypes or (), options.keep, options.autosomes)
    if options.keep:
        say(
            f"{options.keep.name} keeps {panel.sample_count:,} of {panel.stored_count:,} samples"
            + f", and lists {panel.unfound:,} without genotypes" * bool(panel.unfound)
        )
    return panel


def without_rare(genotypes: Genotypes, mac: float, maf: float) -> Genotypes:
    """Mark the variants whose minor allele is below a count or a frequency."""
    variants = genotypes.variants
    minor = 0.5 - np.abs(variants.frequency.to_numpy(float) - 0.5) + _ROUNDING
    few, rare = minor * genotypes.copies < mac, minor < maf
    if not (few | rare).any():
        return genotypes
    found = {
        f"minor allele count below {mac:g}": few,
        f"minor allele frequency below {maf:g}": rare,
    }
    problem = variants.problem.where(variants.problem != "", first_problem(found))
    return dataclasses.replace(genotypes, variants=variants.assign(problem=problem))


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
        needed = variants * (12 * samples + 16 * variants * with_ld)
        require_memory(f"A locus of {variants:,} variants", needed, remedy)
    except ValueError as error:
        raise Refusal("too_large", str(error)) from None
