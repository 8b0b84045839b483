"""Match summary statistics to an LD reference, and sign them on the alleles that it counts."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxstats.io import strands
from jaxstats.io.genome import Genome, infer_genome
from jaxstats.io.identifiers import locate, with_alleles
from jaxstats.io.panel import Genotypes
from jaxstats.io.regions import chromosome_code, sites
from jaxstats.io.variants import NO_ID

ABSENT, OTHER_ALLELES = "not in the LD reference", "other alleles in the LD reference"
CONFLICTING = "rows with different statistics"
_NO_ID = pa.array(list(NO_ID), pa.large_string())
_LEAST_WEAK = 15  # so many weak effects of one sign are no chance


class Reference(Protocol):
    """What `read_ld` and `read_genotypes` return."""

    @property
    def variants(self) -> pd.DataFrame: ...
    @property
    def counts_minor(self) -> bool: ...
    def correlations(self, rows: np.ndarray) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, eq=False)
class MatchedLD:
    """The LD of some rows of a reference. From genotypes, only what is asked for is computed."""

    reference: Reference
    rows: np.ndarray

    @functools.cached_property
    def whole(self) -> np.ndarray:
        """The matrix."""
        return self.reference.correlations(self.rows) if len(self.rows) else np.zeros((0, 0))

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return a block of it."""
        if isinstance(self.reference, Genotypes):
            return self.reference.between(self.rows[first], self.rows[second])
        block: np.ndarray = self.whole[np.ix_(first, second)]
        return block


@dataclasses.dataclass(frozen=True, eq=False)
class Harmonised:
    """A locus that is ready for `susie_rss(z, R, n)`."""

    variants: pd.DataFrame  # the statistics kept, in the order of R, and each one's `sign`
    dropped: pd.DataFrame  # the others, each with its `reason`
    ld: MatchedLD

    @property
    def R(self) -> np.ndarray:
        """The LD matrix, which is read or computed on first use."""
        return self.ld.whole

    @property
    def genotypes(self) -> np.ndarray | None:
        """For `LD.from_genotypes`, shape (samples, variants). None if the reference is a matrix."""
        panel = self.ld.reference
        return panel.counts_of(self.ld.rows).T if isinstance(panel, Genotypes) else None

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
        spoilt = np.append(panel.problem != "", False)[place] & (reason == "")
        reason[spoilt] = panel.problem.take(place[spoilt]).to_numpy(object)
    reason[(reason == "") & (stats.n.to_numpy() <= 2)] = "sample size of 2 or less"

    kept = np.flatnonzero(reason == "")
    kept = kept[np.argsort(panel.row.to_numpy()[place[kept]])]
    found, theirs = stats.take(kept), panel.take(place[kept])
    ld = MatchedLD(reference, theirs.row.to_numpy())
    sign, strand, frequency = sign[kept], strand[kept], theirs.frequency.to_numpy()
    own = found.frequency.to_numpy()
    if reference.counts_minor and np.isnan(frequency).all():
        sign = _on_minor(sign, own)
    else:
        counted = np.where(frequency > 0.5, -1, 1) if reference.counts_minor else 1
        sign = strands.settle(
            sign, strand, own, frequency, found.z.to_numpy() * counted, ld.between
        )
        frequency, sign = np.where(sign > 0, frequency, 1 - frequency), sign * counted
    _refuse_unsigned(found.z.to_numpy(), sign, ld)
    named: dict[str, Any] = {
        "variant_id": variant_names(theirs, found),
        "sumstats_id": found.variant_id,
        "panel_frequency": frequency,  # of the effect allele, as `frequency` is
    }
    variants = found.assign(**named, sign=sign).reset_index(drop=True)
    dropped = stats[reason != ""].assign(reason=reason[reason != ""])
    return Harmonised(variants, dropped.reset_index(drop=True), ld)


def variant_names(panel: pd.DataFrame, stats: pd.DataFrame | None = None) -> Any:
    """Return a different name for each variant: its ID, or else its place and alleles."""
    names = _text(panel, "variant_id")
    if stats is not None:
        names = pc.if_else(pc.is_in(names, _NO_ID), _text(stats, "variant_id"), names)
    codes = _codes(names)
    unclear = (np.bincount(codes)[codes] > 1) | pc.is_in(names, _NO_ID).to_numpy(False)
    if unclear.any():
        parts = (_text(panel, name) for name in ("chrom", "position", "other_allele", "allele"))
        places = pc.binary_join_element_wise(*parts, pa.scalar(":", pa.large_string()))
        names = pc.if_else(unclear, places, names)
    return names.to_pandas().array


def _text(table: pd.DataFrame, column: str) -> Any:
    text = pa.array(table[column]).cast(pa.large_string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _codes(text: Any) -> np.ndarray:
    return np.asarray(text.dictionary_encode(null_encoding="encode").indices, np.int64)


def _match(stats: pd.DataFrame, panel: pd.DataFrame) -> _Matches:
    ours, theirs = (set(table.chrom.unique()) for table in (stats, panel))
    alike = {*map(chromosome_code, ours)} == {*map(chromosome_code, theirs)}
    genome = Genome(None) if alike else infer_genome(None, theirs, ours)
    site, their_site = (sites(table.chrom, table.position, genome.code) for table in (stats, panel))
    order = np.argsort(their_site, kind="stable")
    first, stop = (their_site[order].searchsorted(site, side) for side in ("left", "right"))
    _, which, times = np.unique(site, return_inverse=True, return_counts=True)
    alone = times[which] == 1
    (pair, pairs), (listed, known) = _pairs(stats, "effect_allele"), _pairs(panel, "allele")
    listed, reason = listed[order], stats.problem.to_numpy(object, copy=True)
    usable = reason == ""
    reason[usable & (absent := (site % 2**32 == 0) | (first == stop))] = ABSENT
    rows = np.flatnonzero(usable & ~absent)

    # Sites with the same alleles match alike, so each kind is worked out once.
    theirs_here = np.where(stop[rows] - first[rows] == 1, listed[first[rows]], -1 - first[rows])
    kind = 2 * (theirs_here * len(pairs) + pair[rows]) + alone[rows]
    _, examples, kind = np.unique(kind, return_index=True, return_inverse=True)
    place, sign, strand = (np.full(len(stats), fill) for fill in (-1, 1, strands.SILENT))
    if len(rows):
        found = [
            _match_site(pairs[pair[i]], [known[k] for k in listed[first[i] : stop[i]]], alone[i])
            for i in rows[examples]
        ]
        *numbers, why = zip(*found, strict=True)
        offset, sign[rows], strand[rows] = np.array(numbers)[:, kind]
        place[rows] = np.where(offset < 0, -1, order[first[rows] + offset])
        reason[rows] = np.array(why, object)[kind]
    _drop_repeats(place, sign * stats.z.to_numpy(), reason)
    return _Matches(place, sign, strand, reason)


def _pairs(table: pd.DataFrame, allele: str) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Return the distinct pairs of alleles, after each row's place among them."""
    one, other = _text(table, allele), _text(table, "other_allele")
    both = _codes(one) * len(table) + _codes(other)
    _, first, codes = np.unique(both, return_index=True, return_inverse=True)
    return codes, list(zip(one.take(first).to_pylist(), other.take(first).to_pylist(), strict=True))


def _match_site(
    alleles: tuple[str, str], pairs: list[tuple[str, str]], alone: bool
) -> tuple[int, int, int, str]:
    """Return the place among the reference's `pairs`, the sign, the strand, and why none fits."""
    (effect, other), direction = alleles, strands.SAME
    if (effect, other) not in pairs and (other, effect) not in pairs:
        if len(set(pairs)) == 1 and alone:  # or the complement could be a third allele
            effect, other = strands.complement(effect), strands.complement(other)
        direction = strands.OPPOSITE
    straight, swapped = (effect, other) in pairs, (other, effect) in pairs
    unmatched = not (straight or swapped)
    if "," in effect + other or (unmatched and "," in "".join(map("".join, pairs))):
        reason = "multi-allelic"
    elif unmatched or effect == other:
        reason = OTHER_ALLELES
    elif straight and swapped and len(effect) != len(other):
        reason = "could be the insertion or the deletion"
    else:
        place = pairs.index((effect, other) if straight else (other, effect))
        return place, 1 if straight else -1, strands.evidence(effect, other, direction), ""
    return -1, 1, strands.SILENT, reason


def _drop_repeats(place: np.ndarray, z: np.ndarray, reason: np.ndarray) -> None:
    """Keep one of the rows of a variant if they agree, and none if they don't."""
    for repeated in np.flatnonzero(np.bincount(place[place >= 0]) > 1):
        rows = np.flatnonzero(place == repeated)
        if np.allclose(z[rows], z[rows[0]], rtol=1e-3, atol=1e-3):
            reason[rows[1:]] = "repeats another row"
        else:
            reason[rows] = CONFLICTING


def _refuse_unsigned(z: np.ndarray, sign: np.ndarray, ld: MatchedLD) -> None:
    """Effects of one sign are real only if each row is on its raising allele, and LD shows that."""
    if (z < 0).any() == (z > 0).any() or (np.abs(z) < 2).sum() < _LEAST_WEAK:
        return
    rows = np.flatnonzero(np.abs(z) > 1)[:2000]
    r = np.nan_to_num(ld.between(rows, rows)) * ~np.eye(len(rows), dtype=bool)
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
