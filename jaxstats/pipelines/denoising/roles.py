"""Tell a table's series from its times, labels and flags, by their names and values."""

import re
from typing import NamedTuple

import numpy as np

from jaxstats.io.tables import Table
from jaxstats.pipelines.denoising.job import TableOptions


def _words(text: str) -> set[str]:
    return {word + ending for word in text.split() for ending in ("", "s")}


_TIME = _words(
    "time timestamp timepoint date datetime year yr quarter month week wk day hour hr minute "
    "second jd mjd bjd hjd btjd bkjd epoch cadence cadenceno frame visit"
)
_ROW = _words("id index idx row sample obs observation run replicate")
_GENE = _words("gene probe probeset phenotype feature transcript protein")
_SERIES = _GENE | _words("series name variable star person subject patient participant sensor")
_NOTE = _words("sex group batch treatment arm quality flag chr chrom chromosome start end")
_FILLER = _words("no nr num number of the")
_ERROR = _words("err error stderr sigma uncertainty")
_DRESSED = r"[$€£]?[-(]?\d{1,3}([,. \xa0']\d{3})*([.,]\d+)?(\)|-| ?%| [a-zA-Zµ°€/]{1,4})?"
_EVEN, _RISING = 4, 10  # rows that show a column to be a counter, or a clock


class Roles(NamedTuple):
    """Every column is in one list."""

    time: list[str]
    labels: list[str]  # carried through
    numbers: list[str]


def assign(table: Table, options: TableOptions) -> Roles:
    """Sort the columns. What the options say comes first."""
    numeric = set(table.numeric)
    used = {table.find(name) for name in (*options.use, options.value) if name}
    named = [*options.keep, options.series, options.errors]
    named += [] if options.covariates else [*options.protect, *options.shared]
    kept = {table.find(name) for name in named if name}
    kept |= {*table.names} & {options.groups}
    roles = Roles([table.find(options.time)] if options.time else [], [], [])
    for name in table.names:
        if name in roles.time:
            continue
        if name in used:
            roles.numbers.append(name)
        elif name in kept:
            roles.labels.append(name)
        elif _names_time(name, table):
            (roles.labels if options.time else roles.time).append(name)
        elif _names_label(name) or not (name in numeric or _dressed(table, name)):
            roles.labels.append(name)
        else:
            roles.numbers.append(name)

    values = table.numbers(roles.numbers)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    flags = ((values == low) | (values == high) | np.isnan(values)).all(0)
    for name, counts, flag in zip(list(roles.numbers), _counters(values), flags, strict=True):
        if (counts or flag) and name not in used:
            roles.numbers.remove(name)
            (roles.time if counts and not roles.time else roles.labels).append(name)
    return roles


def names_gene(name: str) -> bool:
    """Say whether a column's name suggests that the table has a gene in each row."""
    return _consists_of(name, _GENE, _ROW | {"name", "symbol"}) or name == "ID_REF"


def names_row(name: str) -> bool:
    """Say whether a column's name suggests samples."""
    return _consists_of(name, _ROW - {"id"}, {"id", "name"})


def names_moment(name: str) -> bool:
    """Say whether a column's name is one point in time, like week3 or 2024-01-31."""
    numbered = re.fullmatch(r"([a-z]+)[ _.]?\d+", name.lower())
    return bool((numbered and numbered[1] in _TIME) or re.match(r"\d{4}-\d\d\b", name))


def _parts(name: str) -> list[str]:
    """Split a name into lower-case words, less a unit in brackets."""
    bare = re.sub(r"[(\[].*", "", re.sub(r"([a-z])([A-Z])", r"\1 \2", name))
    return re.findall(r"[^\W_]+", bare.lower())


def _consists_of(name: str, words: set[str], extras: set[str]) -> bool:
    parts = set(_parts(name))
    return bool(parts & words) and parts <= words | extras | _FILLER


def _names_time(name: str, table: Table) -> bool:
    if _consists_of(name, _TIME, {"utc", "tdb", "obs", "id", "index"}):
        return True
    # "reaction_time" may be a series and "T" a temperature, unless they never fall.
    if not (_TIME | {"t", "step"}).intersection(_parts(name)):
        return False
    return name not in table.numeric or not (np.diff(table.numbers([name])[:, 0]) < 0).any()


def _names_label(name: str) -> bool:
    parts = _parts(name)
    unnamed = not name or name.startswith(("Unnamed: ", "__index_level_"))
    coded = bool(parts) and parts[-1] in _ERROR | {"id"}
    return unnamed or coded or _consists_of(name, _ROW | _SERIES | _NOTE, set())


def _dressed(table: Table, name: str) -> bool:
    """Say whether text is numbers with units or separators, which must not pass for labels."""
    return bool(table.text(name).str.fullmatch(_DRESSED).mean() > 0.5)


def _counters(values: np.ndarray) -> np.ndarray:
    """Mark columns that go up in even steps, and a first column that alone always moves one way."""
    steps = np.diff(values, axis=0)
    one_way = (steps > 0).all(0) | (steps < 0).all(0)
    even = np.isclose(steps, steps[:1], atol=0).all(0) & (len(values) >= _EVEN)
    alone = (np.arange(values.shape[1]) == 0) & ((one_way & ~even).sum() == 1)
    counters: np.ndarray = one_way & (even | (alone & (len(values) >= _RISING)))
    return counters
