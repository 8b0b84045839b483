"""Put the inputs of one locus on one list of variants and alleles."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstats.api.susie.joint_loci import AncestriesLocus, TraitsLocus
from jaxstats.api.susie.ld import LD
from jaxstats.io.harmonise import Harmonised, Reference, variant_names
from jaxstats.io.panel import Genotypes
from jaxstats.io.strands import complement
from jaxstats.pipelines.finemapping.loci import OWN, Prepared, Refusal, require_room
from jaxstats.pipelines.finemapping.summary_locus import (
    LocusFiles,
    dropped_rows,
    sizes_and_frequencies,
)

_LEAST_SHARED = 0.05  # of an input's variants, that some other input must have


class _Remembering:
    """A `Reference` that reads its matrix once for all traits."""

    def __init__(self, reference: Reference) -> None:
        self.variants, self.counts_minor = reference.variants, reference.counts_minor
        self._reference, self._held, self._R = reference, np.zeros(0, int), np.zeros((0, 0))

    def correlations(self, rows: np.ndarray) -> np.ndarray:
        if not np.isin(rows, self._held).all():
            self._held = np.union1d(self._held, rows)
            self._R = self._reference.correlations(self._held)
        if len(rows) == len(self._held):
            return self._R
        places = self._held.searchsorted(rows)
        return self._R[np.ix_(places, places)]


class _Input(NamedTuple):
    locus: Harmonised
    keys: pd.Index  # equal for the same variant in any input
    turn: np.ndarray  # −1 where its LD counts another allele than the joint fit does


@dataclasses.dataclass(frozen=True, eq=False)
class JointFiles:
    """One locus of a joint run. Calling it prepares the locus."""

    parts: Sequence[LocusFiles]
    names: Sequence[str]
    residual_correlation: np.ndarray | None  # None for ancestries
    mixture_weights: np.ndarray | None = None

    def __call__(self) -> Prepared:
        traits, inputs, panel_sizes = self.residual_correlation is not None, list[_Input](), []
        for part in self.parts:
            if not (traits and inputs):
                opened, size = part.reference(
                    [p.stats for p in self.parts] if traits else [part.stats]
                )
                reference = opened if isinstance(opened, Genotypes) else _Remembering(opened)
            try:
                locus, refusal = part.matched(reference)
            except ValueError as error:
                refusal = Refusal("failed", str(error))
            if refusal:
                raise Refusal(refusal.status, f"{part.file}: {refusal}")
            plain = pd.Index(locus.ld.rows), np.ones(len(locus.ld.rows))
            inputs.append(_Input(locus, *(plain if traits else _by_alleles(locus, reference))))
            panel_sizes.append(size)
        keys = inputs[0].keys.append([own.keys for own in inputs[1:]])
        self._require_overlap(inputs, keys[keys.duplicated()])
        keys = keys.unique().sort_values()
        places = [keys.get_indexer(own.keys) for own in inputs]
        z, n, study, panel = columns = np.full((4, len(keys), len(inputs)), np.nan)
        for k, (own, part) in enumerate(zip(inputs, self.parts, strict=True)):
            sizes, frequencies = sizes_and_frequencies(own.locus, part.options.n)
            counted = np.where(own.turn > 0, frequencies, 1 - frequencies)
            columns[:, places[k], k] = np.broadcast_arrays(own.locus.z * own.turn, sizes, *counted)
        variants = _variants(inputs, places, z, self.names)
        table = pd.DataFrame(z, variants.variant_id, list(self.names))
        lead, column = np.unravel_index(np.nanargmax(np.abs(z)), z.shape)
        require_room(int(len(keys) * (1 if traits else len(inputs)) ** 0.5), 0, True)
        fitted: Any
        if traits:
            R, counted = reference.correlations(keys.to_numpy()), np.fmax.reduce(panel, 1)
            prior = self.residual_correlation, None, self.mixture_weights
            fitted = TraitsLocus(
                table, LD(R, table.index, size), n, *prior, frequencies=(study, counted)
            )
        else:
            matrices = [_spread(*both, len(keys)) for both in zip(inputs, places, strict=True)]
            R = matrices[column]
            fitted = AncestriesLocus(
                table, matrices, n, panel_size=panel_sizes, frequencies=(study, panel)
            )
        dropped = pd.concat(
            dropped_rows(own.locus).assign(reason=own.locus.dropped.reason + f" ({name})")
            for own, name in zip(inputs, self.names, strict=True)
        )
        return Prepared(
            variants.assign(lead_r2=R[lead] ** 2), dropped, float(np.nanmedian(n)), fitted
        )

    def _require_overlap(self, inputs: list[_Input], shared: pd.Index) -> None:
        fewest = min(len(own.keys) for own in inputs)
        for own, part in reversed(list(zip(inputs, self.parts, strict=True))):
            if (count := own.keys.isin(shared).sum()) < _LEAST_SHARED * fewest:
                raise Refusal(
                    "no_overlap",
                    f"{part.file} shares {count:,} of its {len(own.keys):,} variants here with "
                    "the other files. Check that all use the same genome build.",
                )


def allele_pairs(first: Sequence[str], second: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Name each pair of alleles alike in either order and on either strand.

    Also returns 1 where `first` is the allele named first, and else −1.
    """
    names, turns = [], []
    for one, other in zip(first, second, strict=True):
        forms = [(one, other, 1), (other, one, -1)]
        if len(one) == len(other) == 1 and complement(one) != other:
            forms += [(complement(a), complement(b), turn) for a, b, turn in forms]
        *pair, turn = min(forms)
        names.append("/".join(map(str, pair)))
        turns.append(turn)
    return names, np.array(turns)


def _by_alleles(locus: Harmonised, reference: Reference) -> tuple[pd.Index, np.ndarray]:
    """The strand of an A/T or C/G variant was settled against the panel, so its allele counts."""
    variants = locus.variants
    effect, other = variants.effect_allele.to_numpy(), variants.other_allele.to_numpy()
    counted, rest = np.where(variants.sign > 0, [effect, other], [other, effect])
    if not reference.counts_minor:
        listed = (
            reference.variants.drop_duplicates("row")
            .set_index("row")
            .allele[locus.ld.rows]
            .to_numpy()
        )
        swapped = (listed == rest) & (rest == [complement(allele) for allele in counted])
        counted, rest = np.where(swapped, [rest, counted], [counted, rest])
    pairs, turn = allele_pairs(counted, rest)
    keys = pd.Series(
        [f"{at:010} {pair}" for at, pair in zip(variants.position, pairs, strict=True)]
    )
    return pd.Index(keys + " " + keys.groupby(keys).cumcount().astype(str)), turn


def _spread(own: _Input, places: np.ndarray, p: int) -> np.ndarray:
    R = np.zeros((p, p), own.locus.R.dtype)
    turn = own.turn.astype(R.dtype)
    R[np.ix_(places, places)] = own.locus.R * turn * turn[:, None]
    return R


def _variants(
    inputs: list[_Input], places: list[np.ndarray], z: np.ndarray, names: Sequence[str]
) -> pd.DataFrame:
    """Describe each variant as the first input that has it does, with the strongest z of any."""
    each = (
        own.locus.variants.assign(sign=own.locus.variants.sign * own.turn).set_axis(pd.Index(rows))
        for own, rows in zip(inputs, places, strict=True)
    )
    variants = pd.concat(each)
    variants = variants[~variants.index.duplicated()].sort_index().reset_index(drop=True)
    signed, strongest = z * variants.sign.to_numpy()[:, None], np.nanargmax(np.abs(z), 1)
    return variants.assign(
        variant_id=variant_names(variants.assign(allele=variants.effect_allele)),
        z=signed[np.arange(len(z)), strongest],
        strongest=strongest,
        **{f"{OWN}z_{name}": column for name, column in zip(names, signed.T, strict=True)},
    )
