"""A study's folder: its manifest, and the files made from them."""

import contextlib
import dataclasses
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxstats.io import delimited
from jaxstats.runner.files import write_text
from jaxstats.runner.hardware import Hardware
from jaxstats.runner.products import correlations
from jaxstats.runner.store import Store, claim
from jaxstats.study.model import Condition, Study
from jaxstats.study.result import StudyResult

SUMMARY_FORMAT = 1
_OUTPUTS = "summary.json", "statistics.csv", "credible_sets.csv", "report.html"
_DRAWN_VARIABLES, _DRAWN_MATRICES = 150, 6


def outline(study: Study, seed: int) -> dict[str, Any]:
    """Return all that a summary needs besides the replicates."""
    return {
        "study": study.name,
        "title": study.title,
        "seed": seed,
        "baseline": study.baseline,
        "declaration": study.declaration,
        "conditions": [_outline_condition(condition) for condition in study.conditions],
    }


def claim_folder(
    folder: Path, seed: int, hardware: Hardware
) -> contextlib.AbstractContextManager[Store]:
    """Start or resume a study's run."""
    return claim(folder, "study", {"seed": seed} | hardware.identity(), {}, _OUTPUTS)


def note(
    store: Store, study: Study, outlined: dict[str, Any], hardware: Hardware, held: dict[str, Any]
) -> None:
    """Record the study that a folder now holds."""
    notes = {"input_folder": study.folder, "input_files": study.inputs, "outline": outlined}
    store.note(hardware.notes() | notes | {"correlations": _heat_maps(study)} | held)


def write_outputs(store: Store, result: StudyResult) -> None:
    """Write the summary, the tables and the report."""
    from jaxstats.study.report import render_report  # which imports matplotlib

    path, text = store.folder / "statistics.csv", _as_csv(result.rows("statistics"))
    # Format 1 had no such file, so one in such a folder may be the user's.
    if store.manifest["format"] > 1 or not path.exists():
        write_text(path, text)
    elif path.read_bytes() != text.encode():
        warnings.warn(f"{path} was left as it is. Move it to get jaxstats' own.", stacklevel=3)
    if rows := result.rows("credible_sets"):
        write_text(store.folder / "credible_sets.csv", _as_csv(rows))
    stored = json.dumps({"format": SUMMARY_FORMAT, **result.summary}, indent=1, allow_nan=False)
    write_text(store.folder / "summary.json", stored + "\n")
    write_text(store.folder / "report.html", render_report(result.summary, store.manifest))


def _as_csv(rows: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    if not names:
        return ""
    texts = (["" if row.get(name) is None else str(row[name]) for row in rows] for name in names)
    columns = [delimited.as_cells(pa.array(text), ",") for text in texts]
    return (delimited.header(names, ",") + delimited.lines(columns, ",")).decode()


def _outline_condition(condition: Condition) -> dict[str, Any]:
    methods = {name: dataclasses.asdict(m.published) for name, m in condition.methods.items()}
    return {"label": condition.label, "facts": dict(condition.facts), "published": methods}


def _heat_maps(study: Study) -> list[dict[str, Any]]:
    """Return the first few different correlation matrices, each row as text in hundredths."""
    found: dict[tuple[str, ...], dict[str, Any]] = {}
    for condition in study.conditions:
        if condition.correlation is not None and len(found) < _DRAWN_MATRICES:
            corner = np.asarray(condition.correlation)[:_DRAWN_VARIABLES, :_DRAWN_VARIABLES]
            corner = correlations(corner)
            rows = tuple(" ".join(map(str, row)) for row in np.rint(100 * corner).astype(int))
            described = {"label": condition.label, "variables": len(condition.correlation)}
            found.setdefault(rows, described | {"rows": rows})
    return [each | {"label": each["label"] if len(found) > 1 else {}} for each in found.values()]
