"""Put the verdict on z and LD into words."""

import jax
import numpy as np

from jaxstats.api.labels import Labels, describe
from jaxstats.core.ld.consistency import Verdict
from jaxstats.core.ld.windows import Windows


def explain(verdict: Verdict, windows: Windows, names: Labels) -> tuple[str, list[int]]:
    """Return why a locus is refused, and the suspect variables."""
    verdict, leads = jax.tree.map(np.asarray, (verdict, windows.variables))
    leads = leads[:, 0]
    worst_first = np.argsort(-verdict.flip_gain)
    flipped = leads[worst_first][verdict.flip_gain[worst_first] > 0].tolist()
    suspects = list(dict.fromkeys(flipped + leads[verdict.noisy].tolist())) or [int(leads[0])]
    where = describe(suspects, names)
    if verdict.squared:
        reason = (
            f"R seems to hold r² or |r|: no correlation with {describe(leads[:1], names)} is "
            "negative, and they don't behave like correlations. Pass signed r"
        )
    elif flipped and not windows.scrambled:
        reason = (
            f"z contradicts R: the sign of z at {describe(flipped, names)} is the opposite of "
            "what the neighbours in LD imply, as when an allele is flipped. Make z and R count "
            "the same allele of each variant, in the same order"
        )
    else:
        reason = (
            f"z contradicts R around {where}. Check that both list the variants in the same "
            "order and count the same alleles, and that R comes from a large sample of the "
            "same population"
        )
    return reason, suspects
