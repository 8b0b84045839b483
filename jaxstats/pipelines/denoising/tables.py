"""Denoise a table."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.api.labels import listing
from jaxstats.api.siblings.half_sibling import half_sibling
from jaxstats.io import cells
from jaxstats.io.expression import by_sample
from jaxstats.io.tables import check_table_name, find_name, read_table, write_table
from jaxstats.pipelines.denoising.job import Corrected, DenoiseJob, TableOptions
from jaxstats.pipelines.denoising.layouts import SeriesTable, find_layout
from jaxstats.pipelines.denoising.timeline import masked
from jaxstats.runner.progress import Say

_ABSENT = ("", "NA")  # among labels, where "none" or "-" may be a level


def denoise_table(job: DenoiseJob, say: Say) -> Corrected:
    """Correct the targets, or else every series."""
    check_table_name(job.out)
    options = job.table
    layout = find_layout(read_table(job.source), options, say)
    Y = pd.DataFrame(layout.values(), columns=layout.series, copy=False)
    lacking = f"{job.source} has no series"
    targets = [find_name(name, layout.series.tolist(), lacking) for name in options.target]
    chosen = np.flatnonzero(layout.series.isin(targets or layout.series))
    model = {**job.model, **_covariates(layout, options, say)}
    groups = _groups(layout, options, say)
    if job.masks:
        model["mask"] = masked(_mask_times(layout), job.masks)
        say(f"Masked: {model['mask'].sum():,} points, corrected but not fitted")
    if options.errors:
        errors = layout.spread(layout.table.find(options.errors))[:, chosen]
        if not (errors[Y.iloc[:, chosen].notna()] > 0).all():
            raise ValueError(f"--errors {options.errors}: every value needs an error above 0.")
        model["weights"] = (
            np.nanmin(errors[errors > 0]) / np.where(errors > 0, errors, np.inf)
        ) ** 2

    pa.default_memory_pool().release_unused()  # what parsing took, before the fit takes its own
    if not targets:
        fit = half_sibling(Y, groups=groups, **model)
    elif len(chosen) == len(layout.series):
        raise ValueError("Every series is a target, so none is a sibling. Leave --target out.")
    else:
        say(f"Targets: {listing(targets)}. The other series are siblings, and stay as they are")
        siblings = Y.drop(columns=targets)
        if groups is not None:
            labels = groups.to_numpy(object)
            model["allowed"] = labels[chosen, None] != np.delete(labels, chosen)
        fit = half_sibling(Y.iloc[:, chosen], siblings, **model)
    table = layout.holding(fit.signal.to_numpy(), chosen)
    return Corrected(fit, layout.times, layout.points, functools.partial(write_table, table))


def _mask_times(layout: SeriesTable) -> pd.Index:
    if layout.times is not None:
        return layout.times
    if layout.points.name is not None and layout.points.str.contains(r"\d[-/.]\d").all():
        raise ValueError(
            f"--mask cannot tell day from month in {layout.points[0]!r} and the other dates. "
            "Write them year first, like 2024-01-31."
        )
    return pd.RangeIndex(1, len(layout.points) + 1, name="the point's number")


def _groups(layout: SeriesTable, options: TableOptions, say: Say) -> pd.Series | None:
    if options.groups is None:
        groups = layout.groups
    elif options.groups in layout.table.names:
        groups = layout.along(1, options.groups)
    else:
        groups = _read_groups(Path(options.groups))
    if groups is None or (options.groups is None and groups.nunique() == 1):
        return None
    groups = groups.reindex(layout.series).fillna("")
    if len(unknown := groups.index[groups.isin(_ABSENT)]):
        raise ValueError(f"There is no group for {listing(unknown.tolist())}. Give each one.")
    say(f"Groups ({groups.name}): {groups.nunique():,}; siblings come from other groups only")
    return groups


def _read_groups(path: Path) -> pd.Series:
    """Read series from the first column and groups from the second. A header is optional."""
    table = read_table(path)
    if len(table.names) < 2:
        raise ValueError(f"{path} needs two columns: the series, and their groups.")
    pairs = pd.DataFrame({i: [name, *table.text(name)] for i, name in enumerate(table.names[:2])})
    pairs = pairs.drop_duplicates()
    if (twice := pairs[0].duplicated()).any():
        raise ValueError(f"{path} puts {pairs[0][twice].iloc[0]!r} in two groups. Keep one.")
    return pd.Series(pairs[1].to_numpy(), pairs[0], name=f"second column of {path}")


def _covariates(layout: SeriesTable, options: TableOptions, say: Say) -> dict[str, pd.DataFrame]:
    wanted = {"protect": options.protect, "shared": options.shared}
    if options.covariates and not any(wanted.values()):
        raise ValueError(
            "--covariates needs --protect or --shared, to name those whose effect must stay."
        )
    found = {
        role: _read_covariates(role, names, layout, options.covariates)
        for role, names in wanted.items()
        if names
    }
    for role, frame in found.items():
        say(f"{'Protected' if role == 'protect' else 'Shared causes'}: {listing(list(frame))}")
    return found


def _read_covariates(
    role: str, names: Sequence[str], layout: SeriesTable, path: Path | None
) -> pd.DataFrame:
    if path:
        table = read_table(path)
        known = by_sample(table, layout.points.tolist())
        lacking = f"{table.path} has no covariate"
        columns = [known[find_name(name, list(known.columns), lacking)] for name in names]
    else:
        table = layout.table
        columns = [layout.along(0, table.find(name)) for name in names]
    found: dict[Any, Any] = {}
    for text in columns:
        values, other = cells.numbers(pa.array(text, pa.string()), table.decimal)
        missing = text.isin(_ABSENT).to_numpy() if other.any() else np.isnan(values)
        if missing.any() or 0 < other.sum() < len(text) / 2:
            point = text.index[missing if missing.any() else other][0]
            raise ValueError(f"--{role} {text.name} has no usable value at {point!r}. Fill it in.")
        found[text.name] = text.to_numpy() if other.any() else values
    return pd.DataFrame(found)
