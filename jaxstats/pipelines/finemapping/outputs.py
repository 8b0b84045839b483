"""The tables and the report of a run, written a locus at a time."""

import contextlib
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from jaxstats.core import SusieOptions
from jaxstats.io import delimited
from jaxstats.io.regions import Region
from jaxstats.pipelines.finemapping.fitting import ASSUMED, OK, SITE
from jaxstats.pipelines.finemapping.loci import OWN, Plan
from jaxstats.pipelines.finemapping.report import Report
from jaxstats.runner.files import atomic_path
from jaxstats.runner.pool import core_count, map_in_order
from jaxstats.runner.store import Store

_TABLES = "variants", "credible_sets", "lbf", "dropped", "loci", "enrichment"
OUTPUTS = *(f"{name}.tsv" for name in _TABLES), "report.html"
JOINT_OUTPUTS = *OUTPUTS, "sharing.tsv", "patterns.tsv", "residual_correlation.tsv"
_OWN = "z", "posterior_mean", "posterior_sd", "lfsr"
_SHARING = "locus cs lead effect_allele input acts mean sd lfsr probability observed".split()
_SIGNED = "z", "posterior_mean"


class _Text(NamedTuple):
    header: bytes
    body: bytes


def write_outputs(
    store: Store,
    paths: list[Path],
    plan: Plan,
    report: Report,
    effects: int | None,
    learnt: dict[str, pa.Table],
) -> pd.DataFrame:
    """Write every file whole or not at all, and return the table of loci."""
    regions, folder = plan.regions, store.folder
    stored_names = (pyarrow.parquet.read_schema(path).names for path in paths)
    most = max(sum(name.startswith("lbf_") for name in names) for names in stored_names)
    factors = [f"lbf_variable{k + 1}" for k in range(max(most, effects or SusieOptions.L))]

    def render(index: int) -> tuple[dict[str, Any], pa.Table, Any, dict[str, _Text]]:
        table = stored = store.read(paths[index])
        about = json.loads(table.schema.metadata[b"locus"])
        table = table.add_column(0, "locus", pa.repeat(str(regions[index]), table.num_rows))
        for name in () if plan.signed else _SIGNED:
            unknown = pa.nulls(table.num_rows, pa.float64())
            table = table.set_column(table.column_names.index(name), name, unknown)
        texts = {
            name: _text(part) for name, part in _parts(table, about, factors, plan.joined).items()
        }
        if plan.joined:
            rows = [row | {"locus": str(regions[index])} for row in about.get("sharing", ())]
            texts["sharing.tsv"] = _text(
                pa.table({name: [row[name] for row in rows] for name in _SHARING})
            )
        return _locus_row(regions[index], stored, about), stored, about, texts

    rows = []
    with contextlib.ExitStack() as stack:

        @functools.cache
        def opened(name: str) -> IO[bytes]:
            return stack.enter_context(stack.enter_context(atomic_path(folder / name)).open("wb"))

        def append(name: str, text: _Text) -> None:
            opened(name).write(text.body if opened(name).tell() else text.header + text.body)

        for row, table, about, texts in map_in_order(render, range(len(regions)), core_count()):
            rows.append(row)
            report.add(row, table, about["sets"], about.get("sharing", []))
            for name, text in texts.items():
                append(name, text)
        append("loci.tsv", _text(summary := pa.Table.from_pylist(rows)))
        for name, table in learnt.items():
            append(name, _text(table))
        opened("report.html").write(report.render(learnt.values()).encode())
    frame: pd.DataFrame = summary.to_pandas()
    return frame


def _locus_row(region: Region, table: pa.Table, about: dict[str, Any]) -> dict[str, Any]:
    kept = table.filter(pc.equal(table["reason"], ""))
    strength = np.nan_to_num(np.abs(kept["z"].to_numpy()))
    return {
        "locus": str(region),
        "chrom": region.chrom,
        "start": region.start,
        "end": region.end,
        "status": about["status"],
        "n": about["n"],
        **{name: about.get(name) for name in ASSUMED},
        "variants": kept.num_rows,
        "dropped": table.num_rows - kept.num_rows,
        "sets": len(about["sets"]),
        "lead": kept["variant_id"][int(strength.argmax())].as_py() if kept.num_rows else "",
        "max_abs_z": float(strength.max()) if kept.num_rows else None,
        "iterations": about.get("iterations"),
        "suspects": ",".join(about["suspects"]),
        "message": " ".join(filter(None, about["notes"])),
    }


def _parts(
    table: pa.Table, about: dict[str, Any], factors: list[str], joined: Sequence[str]
) -> dict[str, pa.Table]:
    own = [f"{what}_{name}" for name in joined for what in _OWN]
    table = table.rename_columns([name.removeprefix(OWN) for name in table.column_names])
    for name in {*factors, *own} - {*table.column_names}:  # effects that it lacks are null
        table = table.append_column(name, [np.zeros(table.num_rows)])
    is_kept, site = pc.equal(table["reason"], ""), ["locus", *SITE]
    kept = table.filter(is_kept) if about["status"] == OK else table.slice(0, 0)
    sets = about["sets"]
    members = table.take(pa.array([row for found in sets for row in found["rows"]], pa.int64()))
    members, sizes = members.select([*site, "pip"]), [len(found["rows"]) for found in sets]
    members = members.add_column(1, "cs", [np.repeat([s["effect"] + 1 for s in sets], sizes)])
    members = members.append_column("size", [np.repeat(sizes, sizes)])
    for name in ("coverage", "purity", "mean_purity"):
        members = members.append_column(name, [np.repeat([found[name] for found in sets], sizes)])
    return {
        "variants.tsv": kept.select([*site, "pip", "posterior_mean", "posterior_sd", *own]),
        "credible_sets.tsv": members,
        "lbf.tsv": kept.select(["locus", "variant_id", *factors]),
        "dropped.tsv": table.filter(pc.invert(is_kept)).select([*site, "reason"]),
    }


def _text(table: pa.Table) -> _Text:
    columns = list(map(_cells, table.column_names, table.columns)) if table.num_rows else []
    return _Text(delimited.header(table.column_names, "\t"), delimited.lines(columns, "\t"))


def _cells(name: str, column: Any) -> Any:
    if column.type in (pa.string(), pa.large_string()):
        return delimited.as_cells(column.cast(pa.string()), "\t")
    if column.type == pa.float64():
        values = column.to_numpy()
        if not values.any():  # most effects are null
            return pa.repeat("0", len(values))
        short = values.round(6) if name.startswith("lbf_") else values.astype(np.float32)
        column = pa.chunked_array([pa.array(short, from_pandas=True)])
    return column.cast(pa.string()).fill_null("NA")
