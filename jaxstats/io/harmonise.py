"""Match summary statistics to an LD reference, and sign them on the alleles that it counts."""

import collections
import dataclasses
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from jaxstats.io import strands
from jaxstats.io.genome import Genome, infer_genome
from jaxstats.io.identifiers import locate, with_alleles
from jaxstats.io.regions import chromosome_code, sites
from jaxstats.io.variants import NO_ID

ABSENT, OTHER_ALLELES = "not in the LD reference", "other alleles in the LD reference"
CONFLICTING = "rows with different statistics"
_LEAST_WEAK = 15  # so many weak effects of one sign are no chance


class Reference(Protocol):
    """What `read_ld` and `read_genotypes` return."""

    @property
    def variants(self) -> pd.DataFrame: ...
    @property
    def counts_minor(self) -> bool: ...
    def correlations(self, rows: np.ndarray) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Harmonised:
    """A locus that is ready for `susie_rss(z, R, n)`."""

    variants: pd.DataFrame  # the statistics kept, in the order of R, and each one's `sign`
    dropped: pd.DataFrame  # the others, each with its `reason`
    R: np.ndarray

    @property
    def z(self) -> np.ndarray:
        """The z-scores of the alleles that R counts."""
        return np.asarray(self.variants.z.to_numpy() * self.variants.sign.to_numpy())

    @property
    def n(self) -> float | np.ndarray:
        """The sample size: one for each variant if they differ, and NaN if there is none.

        A variant without one gets the median.
        """
        sizes = self.variants.n.astype(float)
        if sizes.nunique() <= 1:
            return float(sizes.max())
        return sizes.fillna(sizes.median()).to_numpy()


class _Matches(NamedTuple):
    """For each row of the statistics."""

    place: np.ndarray  # in the reference
    sign: np.ndarray
    strand: np.ndarray  # one of those in `strands`
    reason: np.ndarray  # empty for a match


def harmonise(sumstats: pd.DataFrame, reference: Reference) -> Harmonised:
    """Match one locus on position and both alleles. The manual states the rules.

    Args:
        sumstats: The rows of one locus and one trait, from `read_sumstats`.
        reference: Its LD, from `read_ld` or `read_genotypes`.

    Returns:
        `z`, `R` and `n` for `susie_rss`, the `variants` kept, and those `dropped` with a `reason`.
    """
    if "trait" in sumstats and sumstats.trait.nunique() > 1:
        raise ValueError("The statistics hold several traits. Pass the rows of one.")
    stats, panel = with_alleles(*locate(sumstats, reference.variants), reference.counts_minor)
    place, sign, strand, reason = _match(stats, panel)
    if "problem" in panel:
        problem = np.append(panel.problem.to_numpy(object), "")[place]
        reason = np.where(reason == "", problem, reason)
    reason[(reason == "") & (stats.n.to_numpy() <= 2)] = "sample size of 2 or less"

    kept = np.flatnonzero(reason == "")
    kept = kept[np.argsort(panel.row.to_numpy()[place[kept]])]
    found, theirs = stats.take(kept), panel.take(place[kept])
    R = reference.correlations(theirs.row.to_numpy()) if len(kept) else np.zeros((0, 0))
    sign, strand, frequency = sign[kept], strand[kept], theirs.frequency.to_numpy()
    own = found.frequency.to_numpy()
    if reference.counts_minor and np.isnan(frequency).all():
        sign = _on_minor(sign, own)
    else:
        counted = np.where(frequency > 0.5, -1, 1) if reference.counts_minor else 1
        sign = strands.settle(sign, strand, own, frequency, found.z.to_numpy() * counted, R)
        frequency, sign = np.where(sign > 0, frequency, 1 - frequency), sign * counted
    _refuse_unsigned(found.z.to_numpy(), sign, R)
    named: dict[str, Any] = {
        "variant_id": variant_names(theirs, found),
        "sumstats_id": found.variant_id,
        "panel_frequency": frequency,  # of the effect allele, as `frequency` is
    }
    variants = found.assign(**named, sign=sign).reset_index(drop=True)
    dropped = stats[reason != ""].assign(reason=reason[reason != ""])
    return Harmonised(variants, dropped.reset_index(drop=True), R)


def variant_names(panel: pd.DataFrame, stats: pd.DataFrame | None = None) -> list[str]:
    """Return a different name for each variant: its ID, or else its place and alleles."""
    names = panel.variant_id.tolist()
    if stats is not None:
        own = stats.variant_id.tolist()
        names = [
            second if first in NO_ID else first for first, second in zip(names, own, strict=True)
        ]
    times = collections.Counter(names)
    if unclear := [i for i, name in enumerate(names) if name in NO_ID or times[name] > 1]:
        parts = panel[["chrom", "position", "other_allele", "allele"]].take(unclear)
        for i, row in zip(unclear, parts.itertuples(False), strict=True):
            names[i] = ":".join(map(str, row))
    return list(names)


def _match(stats: pd.DataFrame, panel: pd.DataFrame) -> _Matches:
    ours, theirs = (set(table.chrom.unique()) for table in (stats, panel))
    alike = {*map(chromosome_code, ours)} == {*map(chromosome_code, theirs)}
    genome = Genome(None) if alike else infer_genome(None, theirs, ours)
    at_site: dict[int, dict[tuple[str, str], int]] = {}
    for row, key in enumerate(_keys(panel, "allele", genome)):
        at_site.setdefault(key[0], {}).setdefault(key[1:], row)
    keys, reason = _keys(stats, "effect_allele", genome), stats.problem.to_numpy(object, copy=True)
    crowded = collections.Counter(key[0] for key in keys)
    place, sign, strand = (np.full(len(stats), fill) for fill in (-1, 1, strands.SILENT))
    for i, (site, effect, other) in enumerate(keys):
        if reason[i]:
            continue
        if not site % 2**32 or site not in at_site:
            reason[i] = ABSENT
            continue
        pairs, direction = at_site[site], strands.SAME
        if (effect, other) not in pairs and (other, effect) not in pairs:
            if len(pairs) == 1 and crowded[site] == 1:  # or the complement could be a third allele
                effect, other = strands.complement(effect), strands.complement(other)
            direction = strands.OPPOSITE
        straight, swapped = pairs.get((effect, other)), pairs.get((other, effect))
        if "," in effect + other or (
            straight is swapped is None and "," in "".join(map("".join, pairs))
        ):
            reason[i] = "multi-allelic"
        elif (straight is swapped is None) or effect == other:
            reason[i] = OTHER_ALLELES
        elif straight is not None and swapped is not None and len(effect) != len(other):
            reason[i] = "could be the insertion or the deletion"
        else:
            place[i], sign[i] = (swapped, -1) if straight is None else (straight, 1)
            strand[i] = strands.evidence(effect, other, direction)
    _drop_repeats(place, sign * stats.z.to_numpy(), reason)
    return _Matches(place, sign, strand, reason)


def _keys(table: pd.DataFrame, allele: str, genome: Genome) -> list[tuple[Any, ...]]:
    columns = sites(table.chrom, table.position, genome.code), table[allele], table.other_allele
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _drop_repeats(place: np.ndarray, z: np.ndarray, reason: np.ndarray) -> None:
    """Keep one of the rows of a variant if they agree, and none if they don't."""
    for repeated in np.flatnonzero(np.bincount(place[place >= 0]) > 1):
        rows = np.flatnonzero(place == repeated)
        if np.allclose(z[rows], z[rows[0]], rtol=1e-3, atol=1e-3):
            reason[rows[1:]] = "repeats another row"
        else:
            reason[rows] = CONFLICTING


def _refuse_unsigned(z: np.ndarray, sign: np.ndarray, R: np.ndarray) -> None:
    """Effects of one sign are real only if each row is on its raising allele, and LD shows that."""
    if (z < 0).any() == (z > 0).any() or (np.abs(z) < 2).sum() < _LEAST_WEAK:
        return
    rows = np.flatnonzero(np.abs(z) > 1)[:2000]
    r = np.nan_to_num(R[np.ix_(rows, rows)]) * ~np.eye(len(rows), dtype=bool)
    agreement = (r * sign[rows] * sign[rows, None])[np.abs(r) > 0.7]
    mixed = 0.05 < (sign > 0).mean() < 0.95
    if not (mixed and len(agreement) >= 10 and (agreement > 0).mean() > 0.95):
        raise ValueError(
            f"None of the {len(z):,} effects is {'negative' if z.max() > 0 else 'positive'}, "
            "so their signs seem to be lost. Pass signed statistics."
        )


def _on_minor(sign: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Go by the statistics' frequencies. At a tie PLINK takes ALT for the minor allele."""
    if np.isnan(frequency).any():
        raise ValueError(
            "The LD counts major or minor alleles, but some variants have no frequency to tell "
            "which those are. Pass PLINK 2's .afreq file of its genotypes with --ld-variants."
        )
    return np.where(frequency == 0.5, sign, np.where(frequency < 0.5, 1, -1))
