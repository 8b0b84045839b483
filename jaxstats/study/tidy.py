"""A summary's rows, with a column for each label and for each point of a curve."""

import collections
import re

from jaxstats.study.summary import Row

_AT = " at "  # in a statistic's name, it marks a point of a curve
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_POINT = re.compile(rf"(?:^| )({_NUMBER})(?:–({_NUMBER}))?$")
POINT_COLUMNS = "threshold", "bin_low", "bin_high"
_PLACE = "measure", *POINT_COLUMNS
_COLUMNS = {"method", "statistic", "estimate", "se", "published", "published_count", *_PLACE}
_COLUMNS |= {"sets", "count", "rate", "false_sets"}


def rows(summary: Row, table: str) -> list[Row]:
    """Return a row for each condition, method and entry of one of the summary's tables."""
    keys = dict.fromkeys(key for each in summary["conditions"] for key in each["label"])
    columns = {key: _column(key, keys) for key in keys}
    return [
        {columns[key]: value for key, value in condition["label"].items()}
        | {"method": method["method"], **row}
        | (place(row["statistic"]) if "statistic" in row else {})
        for condition in summary["conditions"]
        for method in condition["methods"]
        for row in method.get(table, [])
    ]


def place(statistic: str) -> Row:
    """Split a name like "power at PIP ≥ 0.5" into what is measured, and where."""
    what, _, where = statistic.partition(_AT)
    if not (point := _POINT.search(where)):
        return dict.fromkeys(_PLACE) | {"measure": statistic}
    found = (None, float(point[1]), float(point[2])) if point[2] else (float(point[1]), None, None)
    return dict(zip(_PLACE, (what, *found), strict=True))


def curves(method: Row) -> dict[str, dict[str, Row]]:
    """Return the rows of statistics like "power at PIP ≥ 0.5", by what and then by where."""
    found: dict[str, dict[str, Row]] = collections.defaultdict(dict)
    for row in method["statistics"]:
        what, _, where = row["statistic"].partition(_AT)
        if where and row.get("published") is None:
            found[what][where] = row
    return {what: points for what, points in found.items() if len(points) > 1}


def plain_statistics(method: Row) -> list[Row]:
    """Return the rows that are no part of a curve."""
    points = {row["statistic"] for curve in curves(method).values() for row in curve.values()}
    return [row for row in method["statistics"] if row["statistic"] not in points]


def _column(key: str, keys: dict[str, None]) -> str:
    """Rename a label that has the name of one of our columns."""
    name = key
    while name in _COLUMNS or (name != key and name in keys):
        name = f"label_{name}"
    return name
