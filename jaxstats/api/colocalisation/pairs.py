"""Compare every pair of two traits' signals, once their variants are matched."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxstats import core
from jaxstats.api.arrays import Array, require_number
from jaxstats.api.colocalisation.batches import compare_all
from jaxstats.api.memory import require_memory
from jaxstats.api.staging import padded_size

HYPOTHESES = "H0", "H1", "H2", "H3", "H4"
LITTLE_OVERLAP = "too little overlap"
NO_OVERLAP = f"{LITTLE_OVERLAP}: no variant in common"
_BYTES_A_PAIR = 500


@dataclasses.dataclass(frozen=True)
class Settings:
    """The priors, and the share of each signal's posterior that must lie on common variants."""

    p1: float
    p2: float
    p12: float
    min_overlap: float

    def __post_init__(self) -> None:
        for name in ("p1", "p2", "p12"):
            require_number(name, getattr(self, name), lambda x: 0 < x < 1, "above 0 and below 1")
        require_number("min_overlap", self.min_overlap, lambda x: 0 <= x <= 1, "from 0 to 1")


class Signals(NamedTuple):
    """One trait's signals, on its own variants."""

    names: Array  # (S,)
    variants: Array  # (p,) their labels
    lbf: Array  # (S, p), NaN where a signal lacks a variant
    signs: Array | None = None  # (S, p) of the effects, 0 where unknown
    weights: Array | None = None  # (p,)


class Matching(NamedTuple):
    """For each variant of the second trait."""

    place: Array  # among those of the first, or −1
    sign: Array  # −1 if the first counts the other allele, and 0 if that is unknown


def compare(
    first: Signals, second: Signals, matching: Matching, settings: Settings
) -> tuple[dict[str, Any], Array]:
    """Return the table's columns, and each pair's shared variant among the first's, or −1.

    The first trait's signal changes fastest. A missing value is NaN, or None among objects.
    """
    count = len(first.names) * len(second.names)
    remedy = "Pass fewer signals at a time."
    require_memory(f"A table of {count:,} pairs", count * _BYTES_A_PAIR, remedy)
    # One list holds the first's variants, and then those that only the second has.
    apart, p = matching.place < 0, len(first.variants)
    places = np.where(apart, p + apart.cumsum() - 1, matching.place)
    size = padded_size(p + int(apart.sum()))
    in_second = np.zeros(size, int)
    in_second[places] = np.arange(len(places))
    rows2, rows1 = np.divmod(np.arange(count), len(first.names))
    found = compare_all(
        [_spread(first.lbf, slice(p), size, np.nan), _spread(second.lbf, places, size, np.nan)],
        [_spread(first.weights, slice(p), size, 0), _spread(second.weights, places, size, 0)],
        np.array([settings.p1, settings.p2, settings.p12], float),
    )

    compared = found["status"] == core.Status.OK
    kept = compared & (np.minimum(found["overlap1"], found["overlap2"]) >= settings.min_overlap)
    shared = np.where(kept & (found["shared_probability"] > 0), found["shared"], -1)
    product, theirs = np.zeros(count), in_second[shared]
    if first.signs is not None and second.signs is not None:
        signs = first.signs[rows1, shared] * second.signs[rows2, theirs] * matching.sign[theirs]
        product = np.where(shared >= 0, signs, 0)
    # A pair that is set aside shows each signal's own lead, which the other trait may lack.
    lead1 = np.where(kept, found["lead1"], np.nanargmax(first.lbf, 1)[rows1])
    lead2 = np.where(kept, in_second[found["lead2"]], np.nanargmax(second.lbf, 1)[rows2])
    reasons = np.array(["", LITTLE_OVERLAP, NO_OVERLAP], object)
    columns = {
        "signal1": first.names[rows1],
        "signal2": second.names[rows2],
        **dict(zip(HYPOTHESES, np.where(kept, found["probabilities"].T, np.nan), strict=True)),
        "lead1": first.variants[lead1],
        "lead2": second.variants[lead2],
        "shared": _where_known(shared >= 0, first.variants[shared]),
        "shared_probability": np.where(shared >= 0, found["shared_probability"], np.nan),
        "same_direction": _where_known(product != 0, product > 0),
        "variants": found["variants"],
        "overlap1": found["overlap1"],
        "overlap2": found["overlap2"],
        "reason": reasons[(~kept).astype(int) + (found["variants"] == 0)],
    }
    return columns, shared


def _spread(values: Array | None, places: Array | slice, size: int, fill: float) -> Any:
    if values is None:
        return None
    spread = np.full((*values.shape[:-1], size), fill, np.float64)
    spread[..., places] = values
    return spread


def _where_known(known: Array, values: Array) -> Array:
    objects = values.astype(object)
    objects[~known] = None
    return objects
