"""What the driver takes: a locus as the user gave it, and the same once checked and staged."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jaxstats.api.labels import Labels
from jaxstats.core.ibss.kernels import Fitted
from jaxstats.core.ibss.options import SusieKeywords, SusieOptions


@dataclasses.dataclass(frozen=True)
class Staged:
    """A locus on the device. Trait i is fitted by `kernel(trait(i), shared, options)`."""

    kernel: Callable[[Any, Any, SusieOptions], Fitted]
    trait: Callable[[int], Any]  # checks it, and returns its padded arrays
    shared: Any
    options: SusieOptions  # for the p variables, without padding
    p: int
    names: Labels
    traits: int | None = None  # None for a single trait, given as a vector
    trait_names: Labels = None
    covariate_names: Labels = None
    without: Callable[[Any, Fitted], Any] | None = None  # leaves a fit's suspect out of its trait
    small_factors: bool = (
        False  # whether it factors small matrices, for which BLAS wants one thread
    )
    joined: Sequence[Any] = ()  # the names of the ancestries or traits of a joint fit


class Locus(Protocol):
    """Some variables, and one or more traits to fit on them."""

    def stage(self, options: SusieKeywords) -> Staged:
        """Check the input and the options. A fault that all the traits share is an error."""
