"""What a reader of one format of genotypes provides."""

import abc
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxstats.io.regions import Region


class GenotypeFile(abc.ABC):
    """A file and its side files. Objects hold only names and sizes, so they travel cheaply."""

    autosomes: int | None = None  # if the file says

    def __init__(self, *files: Path | None) -> None:
        self.files = [file for file in files if file]
        self.chromosomes: set[str] = set()  # all that it has, once `variants` was called

    @abc.abstractmethod
    def samples(self) -> pd.DataFrame:
        """Return each sample's FID, IID and SEX, which are empty where the file has none."""

    @abc.abstractmethod
    def variants(self, regions: Sequence[Region] | None) -> pd.DataFrame:
        """List the variants in some regions, or all."""

    @abc.abstractmethod
    def counts(self, variants: pd.DataFrame, sample_count: int) -> np.ndarray:
        """Return shape (variants, samples) in int8 or float32, negative or NaN if missing.

        As in PLINK 2, the scale is 0 to 2 for haploid calls too.
        """


def spans(variants: pd.DataFrame) -> list[Region]:
    """Return the stretches to ask an index for, under the file's own names."""
    ends = variants.groupby("contig").position.agg(["min", "max"])
    return [Region(*span) for span in ends.itertuples(name=None)]
