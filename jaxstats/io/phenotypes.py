"""Phenotypes and covariates, in PLINK's layout or tensorQTL's, matched to genotypes by ID."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.io import cells
from jaxstats.io.expression import is_expression_bed, samples_across, split_expression_bed
from jaxstats.io.samples import find_samples
from jaxstats.io.tables import Floats, Table, read_table

_PLINK_MISSING = -9
_NOT_TRAITS = ("fid", "iid", "sid", "pat", "mat")
_MOST_LEVELS = 200
_BINARY = ("false", "true"), ("f", "t"), ("no", "yes"), ("control", "case")


class Phenotypes(NamedTuple):
    """Those of the samples that have genotypes."""

    values: pd.DataFrame  # a column for each trait, indexed by position among the genotyped
    places: pd.DataFrame | None  # of each trait, in an expression BED file
    unusable: dict[str, str]  # the other columns, each with its reason


def read_phenotypes(path: Path, samples: pd.DataFrame) -> Phenotypes:
    """Read a table with a column for each trait, or a BED file with a row for each."""
    table = read_table(path)
    if is_expression_bed(table):
        places, names = split_expression_bed(table)
        if not places.index.is_unique or places.isna().any(axis=None) or "" in places.index:
            raise ValueError(f"{path}: give each phenotype one row, a start, an end and an ID.")
        table.numbers([n for n in {*table.names[4:]} - {*names} if n in samples.IID.array])
        values = pd.DataFrame(table.numbers(names).T, columns=places.index)
        return Phenotypes(_matched(values, path, samples, pd.Series(names), None), places, {})
    names, ids = _by_sample(table)
    traits, unusable = {}, {}
    for name in names:
        try:
            traits[name] = _trait(table, name)
        except ValueError as error:
            unusable[name] = str(error).removeprefix(f"{path}: ")
    if not traits:
        raise ValueError(f"{path}: {' '.join(list(unusable.values())[:5])}")
    return Phenotypes(_matched(pd.DataFrame(traits), path, samples, *ids), None, unusable)


def read_covariates(path: Path, samples: pd.DataFrame) -> pd.DataFrame:
    """Return numbers indexed by position in `samples`. Categories become indicators.

    Each column has the name of the covariate that it comes from.
    """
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
    encoded = [_encoded(column, table) for column in columns]
    named = [
        e.set_axis([c.name] * e.shape[1], axis=1) for c, e in zip(columns, encoded, strict=True)
    ]
    return _matched(pd.concat(named, axis=1), path, samples, *ids)


def _trait(table: Table, name: str) -> Floats:
    if name not in table.numeric:
        words = table.text(name).str.casefold()
        levels = set(words) - {*cells.MISSING, str(_PLINK_MISSING)}
        if pair := next((pair for pair in _BINARY if levels == set(pair)), None):
            return np.select([words == word for word in pair], [0.0, 1.0], np.nan)
    values = table.numbers([name])[:, 0]
    values = np.where(values == _PLINK_MISSING, np.nan, values)
    if np.isnan(values).all():
        raise ValueError(f"{name} has no values.")
    if np.array_equal(np.unique(values[~np.isnan(values)]), [0, 1, 2]):
        raise ValueError(
            f"{name} holds only 0, 1 and 2, and PLINK would take 0 for missing. "
            "Write NA where it is missing, or add 1 to every value if it is a quantity."
        )
    return values


def _by_sample(table: Table) -> tuple[list[str], tuple[pd.Series, pd.Series | None]]:
    """Return the columns of values, and each row's IID and any FID."""
    named = {name.lstrip("#").lower(): name for name in table.names}
    iid = named.get("iid", table.names[0])
    labels = (iid, "", *map(named.get, _NOT_TRAITS))  # R and pandas leave row numbers unnamed
    names = [name for name in table.names if name not in labels]
    if not names or pd.to_numeric(pd.Series(names), errors="coerce").notna().all():
        raise ValueError(
            f"{table.path} needs a header like FID IID height, and a column of values. Add one."
        )
    return names, (table.text(iid), table.text(named["fid"]) if "fid" in named else None)


def _encoded(text: pd.Series, table: Table) -> pd.DataFrame:
    values, other = cells.numbers(pa.array(text, pa.string()), table.decimal)
    if not other.any() and not np.isinf(values).any():
        cells.refuse_missing_codes(values[:, None], [str(text.name)], table.path)
        return pd.DataFrame(np.where(values == _PLINK_MISSING, np.nan, values))
    levels = (
        text.str.casefold()
        .str.split()
        .str.join(" ")
        .mask(text.isin(["", "NA", "NaN", "nan", ".", "-9", "-999"]))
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
    found = find_samples(samples, path, iid, fid)
    return values.set_axis(found).iloc[np.flatnonzero(found >= 0)].sort_index()
