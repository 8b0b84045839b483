"""Summary statistics of any known format, as one table of signed z-scores."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri_exp

from jaxstats.io.columns import ColumnFile, numbers, positions, text
from jaxstats.io.regions import Region, read_regions, sites, within
from jaxstats.io.sumstats_formats import recognise
from jaxstats.io.tables import Floats

DISAGREES = "z and p disagree"
_MOST_DISAGREEING = 0.1
_COARSE = 0.01  # METAL prints four decimals, so a smaller standard error has under three digits
_FOR_Z = {"chrom", "position", "test", "z", "beta", "odds_ratio", "se"}


class SumstatsFile:
    """A file whose header has been understood. Rows are read on demand."""

    def __init__(self, path: Path, mapped: Mapping[str, str] | None = None) -> None:
        self._file, mapped = ColumnFile(path), mapped or {}
        self.format, self.columns = recognise(self._file, mapped)
        self.has_positions = {"chrom", "position"} <= self.columns.keys()
        # FINEMAP's beta may belong to either allele, the same one in every row.
        self.signed = self.format != "FINEMAP" or bool(
            {"effect_allele", "other_allele"} & {*mapped}
        )

    @property
    def has_n(self) -> bool:
        """Whether each variant has its sample size."""
        return "n" in self.columns or {"cases", "controls"} <= self.columns.keys()

    def declared_n(self) -> float | None:
        """Return the sample size in a GWAS-SSF file's metadata, if they lie beside it."""
        for name in (self._file.path.name, self._file.path.name.removesuffix(".gz")):
            if (beside := self._file.path.with_name(f"{name}-meta.yaml")).is_file():
                sizes = re.findall(rb"(?m)^[ -]*sample_size: *['\"]?(\d+)", beside.read_bytes())
                return float(sum(map(int, sizes))) or None
        return None

    def read(self, regions: Sequence[Region] | None = None) -> pd.DataFrame:
        """Return the rows in some regions, or all."""

        def convert(block: pa.Table) -> pa.Table:
            if regions is not None:
                block = block.filter(within(regions, sites(text(block, "chrom"), positions(block))))
            return self._convert(block)

        table: pd.DataFrame = self._collect(self.columns, convert).to_pandas()
        self._check(table)
        return table

    def landmarks(self, least_z: float) -> pd.DataFrame:
        """Return the strong variants and some others, among them the first and the last."""
        roles = _FOR_Z if {"z", "se"} & self.columns.keys() else self.columns.keys()

        def convert(block: pa.Table) -> pa.Table:
            chrom, position, z = text(block, "chrom"), positions(block), self._z(block)[0]
            kept, placed = np.abs(z) >= least_z, np.flatnonzero(position)
            if len(placed):
                order = sites(chrom, position)[placed]
                kept[placed[[order.argmin(), order.argmax()]]] = True
            found = pa.table({"chrom": chrom, "position": position, "z": z})
            return found.filter(kept & (position > 0))

        columns = {role: name for role, name in self.columns.items() if role in roles}
        table: pd.DataFrame = self._collect(columns, convert).to_pandas()
        return table

    def _collect(self, columns: Mapping[str, str], convert: Callable[[Any], Any]) -> pa.Table:
        def work(block: pa.Table) -> tuple[int, pa.Table]:
            if "test" in columns:  # the other rows are those of covariates, or other models
                block = block.filter(pc.equal(pc.utf8_upper(text(block, "test")), "ADD"))
            return block.num_rows, convert(block)

        parts = list(self._file.map(columns, work))
        if not sum(count for count, _ in parts):
            raise ValueError(f"{self._file.path} has no rows of an additive test (TEST = ADD).")
        return pa.concat_tables(table for _, table in parts).combine_chunks()

    def _convert(self, block: pa.Table) -> pa.Table:
        effect, other, ref, alt = (
            pc.utf8_upper(text(block, role))
            for role in ("effect_allele", "other_allele", "ref", "alt")
        )
        if "other_allele" not in self.columns:
            other = pc.if_else(
                pc.equal(effect, ref), alt, pc.if_else(pc.equal(effect, alt), ref, ",")
            )
        ref = pc.if_else(pc.equal(ref, "EA"), effect, pc.if_else(pc.equal(ref, "OA"), other, ref))
        n = numbers(block, "n")
        n = np.where(np.isnan(n), numbers(block, "cases") + numbers(block, "controls"), n)
        z, from_p = self._z(block)
        problem = np.select([~np.isfinite(z), _disagree(z, from_p, n)], [1, 2])
        return pa.table(
            {
                "chrom": text(block, "chrom"),
                "position": positions(block) * self.has_positions,
                "variant_id": text(block, "id"),
                "effect_allele": effect,
                "other_allele": other,
                "ref_allele": ref,
                "z": z,
                "n": n,
                "frequency": numbers(block, "frequency"),
                "problem": pa.array(["", "no statistic", DISAGREES]).take(problem),
            }
        )

    def _z(self, block: pa.Table) -> tuple[Floats, Floats]:
        """Return z, and the |z| that p implies."""
        with np.errstate(all="ignore"):
            log_p = -np.log(10) * np.abs(numbers(block, "log10_p"))
            log_p = np.where(np.isnan(log_p), np.log(numbers(block, "p")), log_p)
            # Programs write 0, or the least number they have, for any smaller p.
            floored = (log_p < -700) & ("log10_p" not in self.columns)
            from_p = np.abs(ndtri_exp(np.where(floored | (log_p > 0), np.nan, log_p) - np.log(2)))
            if "z" in self.columns:
                return numbers(block, "z"), from_p
            if "beta" in self.columns:
                effect = numbers(block, "beta")
            elif (numbers(block, "odds_ratio") < 0).any():
                raise ValueError("an odds ratio is negative. If it is a beta, map it as beta=")
            else:
                effect = np.log(numbers(block, "odds_ratio"))
            se = numbers(block, "se")
            z, signed = np.where(se > 0, effect / se, np.nan), np.sign(effect) * from_p
            coarse = (self.format == "METAL") & (se < _COARSE) & ~_disagree(z, from_p, np.inf)
        return np.where((np.isnan(se) | coarse) & np.isfinite(signed), signed, z), from_p

    def _check(self, table: pd.DataFrame) -> None:
        z, count = table.z.dropna(), (table.problem == DISAGREES).sum()
        contradicted = count > max(_MOST_DISAGREEING * len(z), 1)
        unconfirmed = contradicted or not {"p", "log10_p"} & self.columns.keys()
        as_beta = "beta" in self.columns and "z" not in self.columns
        if as_beta and unconfirmed and len(z) >= 20 and (z > 0).all() and z.median() > 3:
            raise ValueError(
                f"{self._file.path}: every effect is positive, as odds ratios are. "
                "Map them with --column odds_ratio=NAME, or pass signed statistics."
            )
        if contradicted:
            raise ValueError(
                f"{self._file.path}: z contradicts p for {count:,} of {len(z):,} variants. Check "
                "whether the effect is a beta or an odds ratio, that the standard error is the "
                "beta's, and whether p is logged. Say so with --column."
            )


def read_sumstats(
    path: str | os.PathLike[str],
    columns: Mapping[str, str] | None = None,
    regions: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Read summary statistics. z is signed on `effect_allele`, and `problem` marks unusable rows.

    Args:
        path: Text, compressed or not, or Parquet.
        columns: The column for each role, where the format is unknown: `{"beta": "ES", ...}`.
        regions: Like "chr1:1000-2000", or a file of them. Default: every row.
    """
    file = SumstatsFile(Path(path), columns)
    if regions is not None and not file.has_positions:
        raise ValueError(f"{path} has no positions. Leave regions out.")
    return file.read(None if regions is None else read_regions(os.fspath(regions)))


def _disagree(z: Floats, from_p: Floats, n: Any) -> np.ndarray:
    """p may come from a normal or from a t distribution, and from a corrected test."""
    with np.errstate(all="ignore"):
        freedom = np.minimum(0.8 * np.where(n > 0, n, 100), 1e12)
        from_t = np.sqrt(freedom * np.log1p(z**2 / freedom))
    return np.asarray((from_p < 0.85 * from_t - 0.3) | (from_p > 1.15 * np.abs(z) + 0.3))
