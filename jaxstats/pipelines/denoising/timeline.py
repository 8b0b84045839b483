"""Read times, and the stretches of them that `--mask` names."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.io import cells


def as_times(text: pd.Series, decimal: str) -> pd.Index | None:
    """Return numbers or instants, or None if the text is not clearly either."""
    values, other = cells.numbers(pa.array(text, pa.string()), decimal)
    if not other.any():
        return pd.Index(values, name=text.name)
    instants = cells.dates(text)
    return None if instants is None else pd.Index(instants, name=text.name)


def masked(times: pd.Index, spans: Sequence[str]) -> np.ndarray:
    """Mark the times within any START:END, ends included. Either end may be left out."""
    mask = np.zeros(len(times), bool)
    for span in spans:
        try:
            start, end = _ends(span, isinstance(times, pd.DatetimeIndex))
        except ValueError:
            raise ValueError(
                f"--mask {span} is not a stretch of {times.name}. Write it like "
                f"{times.min()}..{times.max()}, with : or .. between the ends."
            ) from None
        within = (times >= (times.min() if start is None else start)) & (
            times <= (times.max() if end is None else end)
        )
        if not within.any():
            raise ValueError(
                f"--mask {span} covers no row: {times.name} runs from {times.min()} to "
                f"{times.max()}. Give the start and then the end, in those units."
            )
        mask |= within
    return mask


def _ends(span: str, dated: bool) -> tuple[Any, Any]:
    parts = span.split(":")
    middle = len(parts) // 2  # times of day hold colons too
    if ".." not in span and len(parts) % 2:
        raise ValueError
    start, end = (
        span.split("..") if ".." in span else map(":".join, (parts[:middle], parts[middle:]))
    )
    if not dated:
        return float(start) if start else None, float(end) if end else None
    if re.fullmatch(r"\d{4}-\d\d-\d\d", end):
        end += "T23:59:59.999999"
    instants = pd.to_datetime([start, end], format="ISO8601", utc=True).tz_localize(None)
    return instants[0] if start else None, instants[1] if end else None
