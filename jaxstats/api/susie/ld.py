"""An LD matrix that is prepared once, for any number of fits."""

from typing import Any

import numpy as np

from jaxstats.api.arrays import Array, Data, as_numbers, in_float64, require_number
from jaxstats.api.labels import describe, labels_of
from jaxstats.api.memory import require_memory
from jaxstats.api.susie.genotypes import stage_genotypes
from jaxstats.api.susie.matrix import ROUNDING, SymmetricMatrix, require_names
from jaxstats.core.compiling import kernel
from jaxstats.core.ibss.matrices import Factored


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
        super().__init__("R", R, _as_index(names))

    @classmethod
    def from_genotypes(cls, G: Data, names: Any = None, panel_size: float | None = None) -> "LD":
        """Take the LD from a panel's genotypes, without forming any p × p matrix.

        A fit then reads the genotypes some tens of times. For hundreds of traits on a few
        thousand variables, a matrix is quicker.

        Args:
            G: Allele counts or dosages, shape (samples, p). A DataFrame's columns name the
                variables. NaN is a missing call, and constant variants are left out of every fit.
            names: The variables' names, if `G` is a plain array.
            panel_size: As `susie_rss` takes it. Default: the number of samples.

        Example:
            >>> G = np.random.default_rng(1).binomial(2, 0.3, (500, 40))
            >>> LD.from_genotypes(G)
            <LD of 40 variables, 0 left out>
        """
        ld, counts = cls.__new__(cls), as_numbers("G", G, 2)
        ld.names, ld.p = labels_of(G, 1) if names is None else _as_index(names), counts.shape[1]
        require_names(ld.names, ld.p)
        ld.matrix, ld.usable = stage_genotypes(counts)
        ld.panel_size = checked_panel_size(len(counts) if panel_size is None else panel_size)
        return ld

    def row(self, j: int) -> Array:
        """Return one variable's correlations with all.

        Args:
            j: Its place, counted from 0.
        """
        j = range(self.p)[j]
        if isinstance(self.matrix, Factored):
            return np.asarray(in_float64(_row, self.matrix, j)[: self.p])
        return np.array(np.asarray(self.matrix)[j, : self.p])

    def to_numpy(self) -> Array:
        """Return the p × p correlations, with 0 for the variables that are left out."""
        require_memory("The LD matrix", 16 * self.size**2, "Use a smaller region.")
        whole = (
            in_float64(_whole, self.matrix) if isinstance(self.matrix, Factored) else self.matrix
        )
        return np.asarray(whole)[: self.p, : self.p]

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


class PassingLD(LD):
    """The LD of one fit on a CPU, which is over before the caller can change the matrix."""

    def __init__(self, R: Data) -> None:
        self.panel_size = None
        SymmetricMatrix.__init__(self, "R", R, borrow=True)


class PartialLD(LD):
    """An ancestry's LD, which may hold anything for the variables that are `absent` from it."""

    def __init__(self, R: Data, absent: Array) -> None:
        self.panel_size = None
        SymmetricMatrix.__init__(self, "R", R, None, absent)


_row, _whole = kernel()(Factored.row), kernel()(Factored.whole)


def _as_index(names: Any) -> Any:
    if names is None:
        return None
    import pandas as pd

    return pd.Index(names)


def checked_panel_size(size: Any) -> float | None:
    """Refuse a size that no panel has."""
    if size is None:
        return None
    return require_number("panel_size", size, lambda x: x > 2, "above 2, or math.inf for exact LD")


def as_ld(R: Any) -> LD:
    """Prepare a matrix, unless that is done."""
    return R if isinstance(R, LD) else LD(R)


def as_matrix(R: Any) -> LD:
    """Do likewise for a fit that reads most rows, where genotypes would be slower."""
    ld = as_ld(R)
    if not isinstance(ld.matrix, Factored):
        return ld
    formed = PartialLD(ld.to_numpy(), ~ld.usable)
    formed.names, formed.panel_size = ld.names, ld.panel_size
    return formed
