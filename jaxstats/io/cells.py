"""What the text in a cell means: a number, a missing value, a date, or none of those."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
SUMMARY = r"(?i)(grand )?(total|sum|mean|average)s?:?"  # the label of a row that is no datum
MISSING = ("", "na", "nan", "n/a", "#na", "#n/a", "<na>", "null", "none", ".", "-", "--")
MISSING_CODES = -99, -127, -999, -999.9, -999.99, -9999, -99999, -999999, 999, 9999, 99999, 999999


def numbers(text: Any, decimal: str) -> tuple[npt.NDArray[np.float64], npt.NDArray[np.bool_]]:
    """Return the values, NaN where there is none, and which cells hold something else."""
    text = pc.replace_substring(text, "−", "-")
    if decimal == ",":  # a point is then no part of a number
        text = pc.replace_substring(pc.replace_substring(text, ".", ". "), ",", ".")
    numeric = pc.match_substring_regex(text, NUMBER)
    values = pc.if_else(numeric, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    other = np.isnan(values)
    rest = pc.utf8_lower(pc.utf8_trim_whitespace(text.filter(other).fill_null("")))
    other[other] = ~pc.is_in(rest, pa.array(MISSING)).to_numpy(zero_copy_only=False)
    return values, other


def refuse_missing_codes(values: npt.NDArray[np.float64], names: Sequence[str], path: Path) -> None:
    """Refuse a number like −999 where it lies apart from the rest of its column."""
    coded = (values <= -99) | (values >= 999)
    coded[coded] = np.isin(values[coded], MISSING_CODES)
    for column in np.flatnonzero(coded.any(0)).tolist():
        own, marked = values[:, column], coded[:, column]
        rest = own[~marked & ~np.isnan(own)]
        if len(rest) < 2:
            continue
        low, high, counts = rest.min(), rest.max(), not (rest % 1).any()
        below = (own < 0) & ((low >= 0) | (own < low - (high - low)))
        above = own > high + 5 * (high - low)
        above &= not counts or (marked & above).sum() > 1  # one large count is no code
        if len(rows := np.flatnonzero(marked & (below | above))):
            listed = ", ".join(map(str, rows[:5] + 1)) + ", …" * (len(rows) > 5)
            raise ValueError(
                f"{path}: {own[rows[0]]:g} in column {names[column]!r}, row(s) {listed} below the "
                "header, looks like a code for a missing value. Write NA there or, if it is a "
                "measurement, change its last digit."
            )


def decimal_mark(text: Any) -> str:
    """Return "," if the numbers among the cells are written with decimal commas."""
    with_comma = text.filter(pc.match_substring(text, ","))
    commas = with_comma.filter(pc.match_substring_regex(with_comma, r"^[+-]?\d*,\d+([eE].\d*)?$"))
    if not len(commas) or pc.any(pc.match_substring_regex(text, r"^[+-]?\d+\.\d+$")).as_py():
        return "."
    if pc.all(pc.match_substring_regex(commas, r"^[+-]?[1-9]\d{0,2},\d{3}$")).as_py():
        raise ValueError(
            f"the comma in {commas[0].as_py()!r} could mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator"
        )
    return ","


def dates(text: pd.Series) -> pd.Series | None:
    """Return the instants in UTC, or None unless all are dates that read only one way."""
    if not text.str.contains(r"\d.*[-/. ].*\d").all():
        return None

    def read(**style: Any) -> pd.Series:
        with warnings.catch_warnings(action="ignore"):  # of the format that pandas guessed
            instants = pd.to_datetime(text, errors="coerce", utc=True, **style)
        return pd.Series(instants.dt.tz_localize(None))

    year_first = text.str.match(r"\d{4}\D").all()
    styles = [{"format": "ISO8601"}, {}] if year_first else [{}, {"dayfirst": True}]
    readings = [found for style in styles if (found := read(**style)).notna().all()]
    return readings[0] if readings and readings[0].equals(readings[-1]) else None
