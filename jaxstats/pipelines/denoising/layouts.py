"""Find the series in a wide, long or row-wise table, and put them back."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxstats.api.labels import listing
from jaxstats.api.memory import require_memory
from jaxstats.io.cells import SUMMARY
from jaxstats.io.expression import is_expression_bed, split_expression_bed
from jaxstats.io.tables import Floats, Table
from jaxstats.pipelines.denoising import roles
from jaxstats.pipelines.denoising.job import TableOptions
from jaxstats.pipelines.denoising.timeline import as_times
from jaxstats.runner.progress import Say


@dataclasses.dataclass(frozen=True, eq=False)
class SeriesTable:
    """Where each cell of the (points, series) matrix lies in the table."""

    table: Table
    columns: list[str]  # that hold the values
    cells: np.ndarray  # (points, series) indices into those columns, flattened; -1 if absent
    points: pd.Index  # their labels, as written
    series: pd.Index
    times: pd.Index | None = None
    groups: pd.Series | None = None  # that the format implies

    def values(self) -> Floats:
        """Return the matrix, NaN where missing."""
        matrix: Floats = np.take(np.append(self.table.numbers(self.columns), np.nan), self.cells)
        return matrix

    def spread(self, name: str) -> Floats:
        """Return, for each cell, the number in another column of its row."""
        matrix: Floats = np.take(np.append(self.table.numbers([name]), np.nan), self._rows)
        return matrix

    def along(self, axis: int, name: str) -> pd.Series:
        """Return a column's text for each point (axis 0) or series (axis 1)."""
        codes, levels = pd.factorize(self.table.text(name))
        found = np.moveaxis(np.append(codes, -1)[self._rows], axis, 0)
        code = found.max(1)
        if ((found != code[:, None]) & (found >= 0)).any():
            unit, option = (("time point", "--covariates"), ("series", "--groups"))[axis]
            raise ValueError(
                f"The column {name!r} varies within one {unit}. "
                f"Choose a column with one value for each, or give {option} a file."
            )
        return pd.Series(levels[code], (self.points, self.series)[axis], name=name)

    def holding(self, values: Floats, chosen: np.ndarray) -> Table:
        """Return the table with new values for the series at the positions `chosen`."""
        numbers, cells = self.table.numbers(self.columns).copy(), self.cells[:, chosen]
        numbers.flat[cells[cells >= 0]] = values[cells >= 0]
        touched = np.flatnonzero(np.bincount(cells[cells >= 0] % len(self.columns)))
        return self.table.with_numbers([self.columns[i] for i in touched], numbers[:, touched])

    @property
    def _rows(self) -> np.ndarray:
        rows: np.ndarray = self.cells // len(self.columns)
        return rows


def find_layout(table: Table, options: TableOptions, say: Say) -> SeriesTable:
    """Work out the layout, and say which columns were taken for what."""
    if is_expression_bed(table):
        places, samples = split_expression_bed(table)
        layout = _in_rows(table, samples, places.index.rename(table.names[3]))
        layout, name = dataclasses.replace(layout, groups=places.chrom), "expression BED"
    else:
        _require_header(table, options)
        found = roles.assign(table, options)
        name = options.layout or _guess(table, found, options)
        if not found.numbers:
            raise ValueError(
                f"{table.path} has no column of measurements among {listing(table.names)}. "
                "If one was taken for a time or a label, name it with --use."
            )
        readers: dict[str, Callable[[Table, roles.Roles, TableOptions], SeriesTable]]
        readers = {"wide": _wide, "long": _long, "rows": _rows}
        layout = _in_time_order(readers[name](table, found, options))
    points, series = layout.cells.shape
    say(f"{table.path}: {name} layout, {series:,} series of {points:,} points")
    for role, labels in (("Points", layout.points), ("Series", layout.series)):
        source = "" if labels.name is None else f" (column {labels.name!r})"
        say(f"{role}{source}: {listing(labels.tolist())}")
    if name == "long":
        say(f"Values: column {layout.columns[0]!r}")
    measured = set(layout.columns)
    if carried := [repr(column) for column in table.names if column not in measured]:
        say(f"Carried through, not used as series: {listing(carried, 30)}")
    return layout


def _guess(table: Table, found: roles.Roles, options: TableOptions) -> str:
    if options.series or options.value:
        return "long"
    repeating = [name for name in found.labels if not table.text(name).is_unique]
    if found.time:
        if _keys(table, found.time).is_unique:
            return "wide"
        return "long" if _series_column(table, found.time, repeating) else "wide"
    if len(found.numbers) == 1 and len(repeating) > 1:
        return "long"
    by_gene = any(roles.names_gene(name) for name in found.labels)
    return "rows" if by_gene or all(map(roles.names_moment, found.numbers)) else "wide"


def _wide(table: Table, found: roles.Roles, _: TableOptions) -> SeriesTable:
    if len(found.numbers) < 2:
        raise ValueError(
            f"{table.path} has one column of measurements, {found.numbers[0]!r}, and a series "
            "needs siblings. For a long table, pass --time and --series. If a series was "
            "taken for a time or a label, name it with --use."
        )
    keys = [_keys(table, names) for names in (found.time, *([n] for n in found.labels)) if names]
    _refuse_summaries(table, keys)
    if found.time:
        _refuse_blank(table, keys[0])
    rows = table.data.num_rows
    numbered = pd.RangeIndex(1, rows + 1).astype(str)
    points = next((key for key in keys if key.is_unique), keys[0] if found.time else numbered)
    cells = np.arange(rows * len(found.numbers)).reshape(rows, -1)
    clocks = [table.text(name) for name in found.time] or [points.to_series()]
    clock = max(clocks, key=pd.Series.nunique)
    if len(found.time) > 1 and not clock.is_unique:  # such as year and month
        clock = points.to_series()
    times = as_times(clock, table.decimal)
    if not found.time and not isinstance(times, pd.DatetimeIndex):
        times = None  # an ID says nothing about order
    return SeriesTable(table, found.numbers, cells, points, pd.Index(found.numbers), times)


def _rows(table: Table, found: roles.Roles, options: TableOptions) -> SeriesTable:
    key = table.find(options.series) if options.series else next(iter(found.labels), None)
    names = pd.RangeIndex(1, table.data.num_rows + 1) if key is None else _keys(table, [key])
    return _in_rows(table, found.numbers, names.astype(str))


def _in_rows(table: Table, columns: list[str], series: pd.Index) -> SeriesTable:
    _refuse_blank(table, series)
    _refuse_summaries(table, [series])
    if not series.is_unique:
        raise ValueError(
            f"{table.path} repeats {listing(series[series.duplicated()].unique().tolist())} in "
            f"column {series.name!r}. Give each series one row and a name of its own."
        )
    cells = np.arange(len(series) * len(columns)).reshape(len(series), -1).T
    return SeriesTable(table, columns, cells, pd.Index(columns), series)


def _long(table: Table, found: roles.Roles, options: TableOptions) -> SeriesTable:
    time = found.time or [name for name in found.labels if roles.names_row(name)][:1]
    time = (
        time
        or [
            name
            for name in found.labels
            if as_times(table.text(name), ".") is not None and name not in table.numeric
        ][:1]
    )
    others = [name for name in found.labels if name not in time]
    if not time or not others:
        raise ValueError(f"{table.path} looks long. Name its columns with --time and --series.")
    series = table.find(options.series) if options.series else _series_column(table, time, others)
    if not options.value and len(found.numbers) > 1:
        raise ValueError(
            f"{table.path} looks long, with the series named in {series or others[0]!r}, but "
            f"several columns hold measurements: {listing(found.numbers)}. "
            "Choose one with --value, or pass --layout wide."
        )
    keys = _keys(table, time), _keys(table, [series or others[0]])
    _refuse_summaries(table, list(keys))
    for key in keys:
        _refuse_blank(table, key)
    (row_of, points), (column_of, names) = (key.factorize() for key in keys)
    repeated = pd.Index(row_of * len(names) + column_of).duplicated()
    if repeated.any():
        raise ValueError(
            f"{table.path} has several rows for "
            f"{' and '.join(f'{key.name} {key[repeated][0]!r}' for key in keys)}. "
            "Keep one, or name the right columns with --time and --series."
        )
    folded = keys[1].str.casefold()
    if folded.nunique() < len(names) and pd.MultiIndex.from_arrays([row_of, folded]).is_unique:
        alike = keys[1][folded.duplicated() & ~keys[1].duplicated()][0]
        raise ValueError(f"{table.path} writes {alike!r} in two letter cases. Spell it one way.")
    size = len(points) * len(names)
    remedy = "Put the series on common times."
    require_memory(f"A table of {len(points):,} times by {len(names):,} series", 32 * size, remedy)
    cells = np.full((len(points), len(names)), -1)
    cells[row_of, column_of] = np.arange(len(row_of))
    points, names = pd.Index(points, name=keys[0].name), pd.Index(names, name=keys[1].name)
    value = table.find(options.value) if options.value else found.numbers[0]
    return SeriesTable(
        table, [value], cells, points, names, as_times(points.to_series(), table.decimal)
    )


def _series_column(table: Table, time: list[str], labels: list[str]) -> str | None:
    """Return the first label that tells apart the rows of each time, and mostly repeats."""
    repeating = (name for name in labels if 2 * table.text(name).nunique() <= table.data.num_rows)
    return next((name for name in repeating if _keys(table, [*time, name]).is_unique), None)


def _keys(table: Table, names: list[str]) -> pd.Index:
    text = table.text(names[0])
    for name in names[1:]:
        text = text + " " + table.text(name)
    text = text.str.replace("[ \t\xa0]+", " ", regex=True)
    keys: pd.Index = pd.Index(text, name=" ".join(names))
    return keys


def _in_time_order(layout: SeriesTable) -> SeriesTable:
    """Folds are stretches of time, so the order of the file's rows must not matter."""
    times = layout.times
    if times is None or times.hasnans or not times.is_unique or times.is_monotonic_increasing:
        return layout
    order = times.argsort()
    return dataclasses.replace(
        layout, cells=layout.cells[order], points=layout.points[order], times=times[order]
    )


def _require_header(table: Table, options: TableOptions) -> None:
    """Numbers are names only if they count up, as years or an array's columns do."""
    names = pd.to_numeric(pd.Series(table.names[1:]).str.replace(",", "."), errors="coerce")
    numbered = (names.diff()[1:] > 0).all() and (names % 1 == 0).all() and len(names) > 2
    if table.separator and not options.layout and names.notna().all() and not numbered:
        raise ValueError(
            f"{table.path} starts with numbers ({listing(table.names, 3)}), not with a header. "
            "Add a row of names, or pass --layout if these are the names."
        )


def _refuse_blank(table: Table, key: pd.Index) -> None:
    if len(blank := np.flatnonzero(key.str.strip() == "")):
        raise ValueError(
            f"{table.path}: row {blank[0] + 1} below the header has no {key.name!r}. "
            "Fill it in, or remove the row if it holds units, totals or notes."
        )


def _refuse_summaries(table: Table, keys: list[pd.Index]) -> None:
    for key in keys:
        if len(summaries := key[key.str.fullmatch(SUMMARY)]):
            raise ValueError(
                f"{table.path} has a row {summaries[0]!r}, which looks like a summary of the "
                "others and would distort the fit. Remove it, or give it another name."
            )
