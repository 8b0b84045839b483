"""Put the verdict on z and LD into words."""

from jaxstats.api.labels import Labels, describe
from jaxstats.core.ld.consistency import Verdict


def explain(verdict: Verdict, names: Labels) -> str:
    """Return why a locus is refused."""
    where = describe([int(verdict.suspect)], names)
    if verdict.squared:
        return (
            "R seems to hold r² or |r|: its entries are never negative, and they don't behave "
            "like correlations. Pass signed r"
        )
    if verdict.scrambled:
        return (
            f"z contradicts R around {where}. Check that both list the variants in the same "
            "order and count the same alleles"
        )
    return (
        f"z contradicts R: the sign of z at {where} is the opposite of what the neighbours in LD "
        "imply, as when an allele is flipped. Make z and R count the same allele of each variant, "
        "in the same order"
    )
