"""Phenotypes and covariates, in PLINK's layout or tensorQTL's, matched to genotypes by ID."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.io import cells
from jaxstats.io.expression import is_expression_bed, samples_across, split_expression_bed
from jaxstats.io.tables import Table, read_table

_PLINK_MISSING = -9
_NOT_TRAITS = ("fid", "iid", "sid", "pat", "mat")
_MOST_LEVELS = 200


def read_phenotypes(path: Path, samples: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return a column for each trait, indexed by position in `samples`, and any traits' places."""
    table = read_table(path)
    if is_expression_bed(table):
        places, names = split_expression_bed(table)
        if not places.index.is_unique or places.isna().any(axis=None):
            raise ValueError(f"{path}: give each phenotype one row, a start and an end.")
        values = pd.DataFrame(table.numbers(names).T, columns=places.index)
        return _matched(values, path, samples, pd.Series(names), None), places
    names, ids = _by_sample(table)
    names = [name for name in names if name in table.numeric] or names  # the rest are notes
    values = pd.DataFrame(table.numbers(names), columns=names).replace(_PLINK_MISSING, np.nan)
    for name, column in values.items():
        counts = column.value_counts()
        if set(counts.index) == {0, 1, 2}:
            raise ValueError(
                f"{path}: {name} holds only 0, 1 and 2, and PLINK would take 0 for missing. "
                "Write NA where it is missing, or add 1 to every value if it is a quantity."
            )
    return _matched(values, path, samples, *ids), None


def read_covariates(path: Path, samples: pd.DataFrame) -> pd.DataFrame:
    """Return numbers indexed by position in `samples`. Categories become indicators."""
    table = read_table(path)
    if samples_across(table, samples.IID):
        names = table.names[1:]
        rows = np.column_stack([table.text(name) for name in names])
        columns = [
            pd.Series(row, name=name)
            for name, row in zip(table.text(table.names[0]), rows, strict=True)
        ]
        ids: tuple[pd.Series, pd.Series | None] = pd.Series(names), None
    else:
        names, ids = _by_sample(table)
        columns = [table.text(name) for name in names]
    values = pd.concat([_encoded(column, table) for column in columns], axis=1, ignore_index=True)
    return _matched(values, path, samples, *ids)


def _by_sample(table: Table) -> tuple[list[str], tuple[pd.Series, pd.Series | None]]:
    """Return the columns of values, and each row's IID and any FID."""
    named = {name.lstrip("#").lower(): name for name in table.names}
    iid = named.get("iid", table.names[0])
    names = [name for name in table.names if name not in (iid, *map(named.get, _NOT_TRAITS))]
    if not names or pd.to_numeric(pd.Series(names), errors="coerce").notna().all():
        raise ValueError(
            f"{table.path} needs a header like FID IID height, and a column of values. Add one."
        )
    return names, (table.text(iid), table.text(named["fid"]) if "fid" in named else None)


def _encoded(text: pd.Series, table: Table) -> pd.DataFrame:
    values, other = cells.numbers(pa.array(text, pa.string()), table.decimal)
    if not other.any() and not np.isinf(values).any():
        return pd.DataFrame(np.where(values == _PLINK_MISSING, np.nan, values))
    levels = (
        text.str.casefold()
        .str.split()
        .str.join(" ")
        .mask(text.isin(["", "NA", "NaN", "nan", ".", "-9"]))
    )
    if other.sum() < (~np.isnan(values)).sum() or levels.nunique() > min(
        len(text) / 2, _MOST_LEVELS
    ):
        example = text[other | np.isinf(values)].iloc[0]
        raise ValueError(
            f"{table.path}: the covariate {text.name} holds {example!r}. "
            "Give it only numbers and NA, or a few categories."
        )
    indicators = pd.get_dummies(levels, dtype=float)
    indicators[levels.isna()] = np.nan
    return indicators.iloc[:, min(1, indicators.shape[1] - 1) :]


def _matched(
    values: pd.DataFrame, path: Path, samples: pd.DataFrame, iid: pd.Series, fid: pd.Series | None
) -> pd.DataFrame:
    """Match on IID, and on FID as well where IIDs repeat."""
    ours, theirs = pd.Index(samples.IID), pd.Index(iid)
    if fid is not None and (samples.FID != "").all() and not (ours.is_unique and theirs.is_unique):
        ours, theirs = pd.Index(samples.FID + " " + samples.IID), pd.Index(fid + " " + iid)
    for owner, ids in (("The genotype file", ours), (path, theirs)):
        if not ids.is_unique:
            raise ValueError(
                f"{owner} lists the sample {ids[ids.duplicated()][0]!r} twice. Keep one."
            )
    found = ours.get_indexer(theirs)
    if (found < 0).all():
        raise ValueError(
            f"{path} shares no sample with the genotypes: its IDs are like {theirs[0]!r}, and "
            f"theirs like {ours[0]!r}. Name them alike."
        )
    return values.set_axis(found).iloc[np.flatnonzero(found >= 0)].sort_index()
