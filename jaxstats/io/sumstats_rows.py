"""Turn the columns of any format into the one table of summary statistics."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxstats.io import zscores
from jaxstats.io.columns import numbers, text
from jaxstats.io.tables import Floats

_PROBLEMS = pa.array([*zscores.PROBLEMS, "flagged in the file"])
_MOST_CONTRADICTED = 0.1


def standard_columns(block: pa.Table) -> pa.Table:
    """Return all but z, from a block whose columns are named by their roles."""
    roles = block.column_names

    def allele(role: str) -> Any:
        return pc.utf8_upper(text(block, role))

    effect, other, ref = allele("effect_allele"), allele("other_allele"), allele("ref")
    if "other_allele" not in roles:
        one, two = map(allele, ("either", "or") if "either" in roles else ("ref", "alt"))
        other = pc.if_else(pc.equal(effect, one), two, pc.if_else(pc.equal(effect, two), one, ","))
    if "ref" in roles:
        ref = pc.if_else(pc.equal(ref, "EA"), effect, pc.if_else(pc.equal(ref, "OA"), other, ref))
    n, frequency = _n(block), numbers(block, "frequency")
    if "allele_count" in roles and "frequency" not in roles:
        frequency = numbers(block, "allele_count") / (2 * n)
    columns = {
        "chrom": block["chrom"],
        "position": block["position"],
        "variant_id": text(block, "id"),
        "effect_allele": effect,
        "other_allele": other,
        "ref_allele": ref,
        "n": n,
        "frequency": np.where(np.abs(frequency - 0.5) <= 0.5, frequency, np.nan),
    }
    if "trait" in roles:
        columns["trait"] = text(block, "trait")
    if "low_confidence" in roles:
        flags = pc.utf8_lower(text(block, "low_confidence"))
        columns["flagged"] = pc.is_in(flags, pa.array(["true", "1"]))
    return pa.table(columns)


def _n(block: pa.Table) -> Floats:
    n = numbers(block, "n")
    if "cases" in block.column_names:
        n = np.where(n > 0, n, numbers(block, "cases") + numbers(block, "controls"))
    if "allele_number" in block.column_names:
        n = np.where(n > 0, n, numbers(block, "allele_number") / 2)
    return np.where(n >= 0, n, np.nan)


def with_z(
    table: pa.Table, z: Floats, doubtful: np.ndarray, evidence: pa.Table, declared_n: float | None
) -> pd.DataFrame:
    """Add the first reading of z, and a second one from the `evidence` of the rows in doubt."""
    n = table["n"].to_numpy()
    if declared_n and np.isnan(n).all():
        n = np.full(len(n), float(declared_n))
        table = table.set_column(table.column_names.index("n"), "n", [n])
    strength, problem = np.abs(z), np.zeros(len(z), np.int8)
    if doubtful.any():
        reach = strength.max(where=~doubtful, initial=0)
        reading = zscores.second_reading(evidence, n[doubtful], reach)
        z[doubtful], problem[doubtful] = reading.z, reading.problem
        strength[doubtful] = np.where(reading.problem, reading.strength, np.abs(reading.z))
    if "flagged" in table.column_names:
        problem[table["flagged"].to_numpy()] = len(_PROBLEMS) - 1
        table = table.drop_columns("flagged")
    table = table.add_column(table.column_names.index("n"), "z", [z])
    table = table.add_column(9, "problem", _PROBLEMS.take(problem))
    frame: pd.DataFrame = table.append_column("strength", [strength]).combine_chunks().to_pandas()
    return frame


def refuse_misread(table: pd.DataFrame, roles: Collection[str], path: Path) -> None:
    """Refuse statistics that contradict each other, as they do if a column has the wrong role."""
    z = table.z.to_numpy()[~np.isnan(table.z.to_numpy())]
    against_p, against_effect = ((table.problem == p).sum() for p in zscores.PROBLEMS[2:4])
    most = max(_MOST_CONTRADICTED * len(z), 1)
    unconfirmed = against_p > most or not {"p", "log10_p"} & {*roles}
    as_beta = "beta" in roles and "z" not in roles
    if as_beta and unconfirmed and len(z) >= 20 and (z > 0).all() and np.median(z) > 3:
        raise ValueError(
            f"{path}: every effect is positive, as odds ratios are. "
            "Map them with --column odds_ratio=NAME, or pass signed statistics."
        )
    if against_p > most:
        raise ValueError(
            f"{path}: z contradicts p for {against_p:,} of {len(z):,} variants. "
            "Check whether the effect is a beta or an odds ratio, that the standard error is "
            "the beta's, and whether p is logged. Say so with --column."
        )
    if against_effect > most:
        raise ValueError(
            f"{path}: z and the effect differ in sign for {against_effect:,} of "
            f"{len(z):,} variants. Say which to use, with --column beta=NAME or z=NAME."
        )
