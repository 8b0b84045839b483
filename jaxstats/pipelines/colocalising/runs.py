"""Read the tables of a fine-mapping run, by the names of their columns and a locus at a time."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import log_softmax

from jaxstats.api.colocalisation.pairs import Signals
from jaxstats.io.columns import ColumnFile, numbers, positions, text
from jaxstats.runner.store import Store

TABLES = "loci.tsv", "credible_sets.tsv", "variants.tsv", "lbf.tsv"
_TEXT = "locus", "variant_id", "chrom", "effect_allele", "other_allele", "status"
_VARIANT = "variant_id", "chrom", "position", "effect_allele", "other_allele", "z", "posterior_mean"
_REWRITE = "Repeat the finemap command that made the folder, which writes its tables again."


@dataclasses.dataclass(frozen=True, eq=False)
class Locus:
    """A locus that has credible sets. Its signals are named by their `cs`."""

    name: str
    signals: Signals
    members: list[np.ndarray]  # the rows of each signal's set
    chrom: str
    position: np.ndarray
    alleles: np.ndarray  # (2, p) the effect allele, and the other
    z: np.ndarray  # NaN if the run's statistics had no effect allele


class Run:
    """The folder that `jaxstats finemap` wrote."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder. Pass the --out of jaxstats finemap.")
        if (folder / "manifest.json").exists():  # the tables alone will do
            Store(folder, "finemap")
        if missing := [name for name in TABLES if not (folder / name).is_file()]:
            raise ValueError(
                f"{folder} has no {missing[0]}. Pass the --out of jaxstats finemap, "
                "and repeat that command if it did not finish."
            )
        self.folder = folder
        self.loci = self._whole("loci.tsv", "chrom", "start", "end", "status", "variants", "sets")
        counts = self.loci[["start", "end", "variants", "sets"]]
        if counts.isna().any(axis=None) or not self.loci.locus.is_unique:
            raise self._damaged("loci.tsv", "repeats a locus or lacks a number")
        self.loci[counts.columns] = counts.astype(int)
        if (self.loci.chrom == "").any():
            raise ValueError(
                f"{folder} has no chromosomes and positions to match variants by. "
                "Run finemap with statistics or an LD reference that has them."
            )

    def read(self, wanted: Collection[str]) -> Iterator[Locus]:
        """Yield these loci, all of which must have sets, in the order of the run."""
        if not wanted:
            return
        sets = dict(list(self._whole("credible_sets.tsv", "cs", "variant_id").groupby("locus")))
        header = ColumnFile(self.folder / "lbf.tsv").names
        factors = [name for name in header if re.fullmatch(r"lbf_variable\d+", name)]
        variants = self._by_locus("variants.tsv", _VARIANT, wanted)
        lbf = self._by_locus("lbf.tsv", ["variant_id", *factors], wanted)
        chosen = self.loci[self.loci.locus.isin(wanted)]
        for name, size, count in chosen[["locus", "variants", "sets"]].itertuples(False):
            parts = {"variants.tsv": next(variants, None), "lbf.tsv": next(lbf, None)}
            for file, part in parts.items():
                if part is None or part["locus"][0].as_py() != name or len(part) != size:
                    raise self._damaged(file, f"lacks rows of {name}, or has them out of order")
            if name not in sets or sets[name].cs.nunique() != count:
                raise self._damaged("credible_sets.tsv", f"lacks sets of {name}")
            yield self._locus(name, parts["variants.tsv"], parts["lbf.tsv"], factors, sets[name])

    def _locus(
        self, name: str, variants: pa.Table, lbf: pa.Table, factors: list[str], sets: pd.DataFrame
    ) -> Locus:
        if not variants["variant_id"].equals(lbf["variant_id"]):
            raise self._damaged("lbf.tsv", f"has other variants of {name} than variants.tsv")
        ids, listed = variants["variant_id"].to_numpy(), sets.variant_id.to_numpy(object)
        numbered = sets.cs.to_numpy()
        names = np.unique(numbered)
        effects = pd.Index(factors).get_indexer(pd.Index([f"lbf_variable{cs:g}" for cs in names]))
        every = np.array([lbf[column].to_numpy() for column in factors])
        if (effects < 0).any() or not np.isfinite(every).all():
            raise self._damaged("lbf.tsv", f"lacks Bayes factors of {name}")
        # The posterior mean sums over effects, so it has the sign of the one likeliest to be there.
        own = log_softmax(every, axis=1).argmax(0) == effects[:, None]
        signs = np.sign(np.nan_to_num(variants["posterior_mean"].to_numpy())) * own
        alleles = [pc.utf8_upper(variants[f"{k}_allele"]).to_numpy() for k in ("effect", "other")]
        return Locus(
            name,
            Signals(names.astype(int), ids, every[effects], signs),
            [np.flatnonzero(pd.Index(ids).isin(listed[numbered == cs])) for cs in names],
            variants["chrom"][0].as_py(),
            variants["position"].to_numpy(),
            np.array(alleles),
            variants["z"].to_numpy(),
        )

    def _whole(self, file: str, *columns: str) -> pd.DataFrame:
        frame: pd.DataFrame = pa.concat_tables(self._blocks(file, columns)).to_pandas()
        return frame

    def _by_locus(
        self, file: str, columns: Sequence[str], wanted: Collection[str]
    ) -> Iterator[pa.Table]:
        """A locus's rows are consecutive, but may lie in several blocks."""

        def pieces(block: pa.Table) -> Iterator[pa.Table]:
            ends = pc.run_end_encode(block["locus"].combine_chunks()).run_ends.to_pylist()
            return (block[start:end] for start, end in itertools.pairwise([0, *ends]))

        every = (piece for block in self._blocks(file, columns, wanted) for piece in pieces(block))
        for _, group in itertools.groupby(every, lambda piece: piece["locus"][0].as_py()):
            yield pa.concat_tables(group)

    def _blocks(
        self, file: str, columns: Sequence[str], wanted: Collection[str] | None = None
    ) -> Iterator[pa.Table]:
        table, names = ColumnFile(self.folder / file), ["locus", *columns]
        if missing := [name for name in names if name not in table.names]:
            raise self._damaged(file, f"has no column {missing[0]}")
        loci = None if wanted is None else pa.array(list(wanted), pa.string())

        def convert(block: pa.Table) -> pa.Table:
            block = block if loci is None else block.filter(pc.is_in(block["locus"], loci))
            return pa.table({name: _typed(block, name) for name in names})

        return table.map({name: name for name in names}, convert)

    def _damaged(self, file: str, fault: str) -> ValueError:
        return ValueError(f"{self.folder / file} {fault}. {_REWRITE}")


def _typed(block: pa.Table, name: str) -> object:
    if name == "position":
        return positions(block)
    return text(block, name) if name in _TEXT else numbers(block, name)
