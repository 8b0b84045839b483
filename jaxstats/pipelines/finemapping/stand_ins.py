"""Keep a variant that a panel cannot describe as a candidate, if it outranks all the others."""

import numpy as np
import pandas as pd

from jaxstats.io.harmonise import Harmonised, variant_names
from jaxstats.io.panel import CONSTANT

_MOST = 20


def with_stand_ins(locus: Harmonised) -> tuple[Harmonised, list[str]]:
    """Add those that are constant in the panel, with the LD that they have if they cause the lead.

    A drifted or small panel lacks some causal alleles. Without them, a proxy would get their PIP.
    Returns the locus, and the names of the variants added.
    """
    z, dropped = locus.z, locus.dropped
    lead = np.abs(z).argmax()
    outranking = dropped[(dropped.reason == CONSTANT) & (dropped.z.abs() > abs(z[lead]))]
    if outranking.empty:
        return locus, []
    added = outranking.loc[outranking.z.abs().nlargest(_MOST).index]
    own = added.z.to_numpy()
    rows, ratio = np.outer(z[lead] / own, locus.R[lead]), own[:, None] / own
    among = np.where(np.abs(ratio) <= 1, ratio, 1 / ratio)
    R = np.block([[locus.R, rows.T], [rows, among]]).astype(locus.R.dtype)
    added = added.drop(columns="reason").assign(sumstats_id=added.variant_id, sign=1)
    variants = pd.concat([locus.variants, added], ignore_index=True)
    names = variant_names(variants.assign(allele=variants.effect_allele))
    rest = dropped.drop(added.index).reset_index(drop=True)
    return Harmonised(variants.assign(variant_id=names), rest, R), names[len(z) :]
