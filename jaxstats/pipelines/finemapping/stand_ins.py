"""Keep a variant that a panel cannot describe as a candidate, if it outranks all the others."""

import numpy as np
import pandas as pd

from jaxstats.io.harmonise import Harmonised, MatchedLD, variant_names
from jaxstats.io.panel import CONSTANT, Genotypes

_MOST = 20


def with_stand_ins(locus: Harmonised) -> tuple[Harmonised, list[str]]:
    """Add those that are constant in the panel, with the LD that they have if they cause the lead.

    A drifted or small panel lacks some causal alleles. Without them, a proxy would get their PIP.
    Returns the locus, and the names of the variants added.
    """
    z, dropped = locus.z, locus.dropped
    lead = int(np.abs(z).argmax())
    outranking = dropped[(dropped.reason == CONSTANT) & (dropped.z.abs() > abs(z[lead]))]
    if outranking.empty or (genotypes := locus.genotypes) is None:
        return locus, []
    added = outranking.loc[outranking.z.abs().nlargest(_MOST).index]
    counts = _with_rows_for(added.z.to_numpy() / z[lead], genotypes.T, lead)
    added = added.drop(columns="reason").assign(sumstats_id=added.variant_id, sign=1)
    variants = pd.concat([locus.variants, added], ignore_index=True)
    names = variant_names(variants.assign(allele=variants.effect_allele))
    rest = dropped.drop(added.index).reset_index(drop=True)
    extended = Genotypes(variants, counts, np.arange(counts.shape[1]), np.zeros(len(counts)))
    ld = MatchedLD(extended, np.arange(len(counts)))
    return Harmonised(variants.assign(variant_id=names), rest, ld), list(names[len(z) :])


def _with_rows_for(strength: np.ndarray, counts: np.ndarray, lead: int) -> np.ndarray:
    """Add variants whose correlation with the lead, and with each other, is the ratio of their z.

    What the lead leaves of them lies in made-up samples, where all other variants are at their
    mean. Those come in opposite pairs, so that no mean changes.
    """
    (p, n), ratio = counts.shape, strength[:, None] / strength
    among = np.where(np.abs(ratio) <= 1, ratio, 1 / ratio)
    values, vectors = np.linalg.eigh(among - np.outer(1 / strength, 1 / strength))
    own = vectors * np.sqrt(np.maximum(values, 0) / 2)
    extended = np.zeros((p + len(own), n + 2 * _MOST), np.float32)  # of one shape, to compile once
    extended[:p, :n] = counts
    extended[:p, :n] -= extended[:p, :n].mean(1, keepdims=True)
    extended[p:] = np.outer(1 / strength, extended[lead] / np.linalg.norm(extended[lead]))
    extended[p:, n : n + 2 * len(own)] = np.hstack([own, -own])
    return extended
