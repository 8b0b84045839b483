"""An LD matrix that is prepared once, for any number of fits."""

from typing import Any

import numpy as np

from jaxstats.api.arrays import Array, Data, require_number
from jaxstats.api.labels import describe
from jaxstats.api.susie.matrix import ROUNDING, SymmetricMatrix


class LD(SymmetricMatrix):
    """An LD matrix that is checked once and kept on the device, for any number of fits.

    Args:
        R: Signed correlations, shape (p, p). A DataFrame's labels name the variables.
            Rows of NaN, as constant variants give, are left out of every fit.
        names: The variables' names, if `R` is a plain array.
        panel_size: The number of samples that R was computed from, as `susie_rss` takes it.
    """

    def __init__(self, R: Data, names: Any = None, panel_size: float | None = None) -> None:
        self.panel_size = checked_panel_size(panel_size)
        if names is not None:
            import pandas as pd

            names = pd.Index(names)
        super().__init__("R", R, names)

    def __len__(self) -> int:
        return self.p

    def __repr__(self) -> str:
        return f"<LD of {self.p:,} variables, {self.p - self.usable.sum():,} left out>"

    def _check_diagonal(self, diagonal: Array) -> None:
        if (wrong := np.flatnonzero(np.abs(diagonal - 1) > ROUNDING)).size:
            raise ValueError(
                f"The diagonal of R must be 1, but it is {diagonal[wrong[0]]:.4g} at "
                f"{describe(wrong, self.names)}. Pass correlations, not covariances, "
                "and NaN for a constant variant."
            )


class PartialLD(LD):
    """An ancestry's LD, which may hold anything for the variables that are `absent` from it."""

    def __init__(self, R: Data, absent: Array) -> None:
        self.panel_size = None
        SymmetricMatrix.__init__(self, "R", R, None, absent)


def checked_panel_size(size: Any) -> float | None:
    """Refuse a size that no panel has."""
    if size is None:
        return None
    return require_number("panel_size", size, lambda x: x > 2, "above 2, or math.inf for exact LD")


def as_ld(R: Any) -> LD:
    """Prepare a matrix, unless that is done."""
    return R if isinstance(R, LD) else LD(R)
