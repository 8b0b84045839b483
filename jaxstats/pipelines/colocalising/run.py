"""Compare the signals of every two loci that overlap, and write the tables and the report."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.api.colocalisation.pairs import HYPOTHESES, Settings, compare
from jaxstats.api.memory import require_memory
from jaxstats.io import delimited
from jaxstats.pipelines.colocalising.matching import match_variants, overlapping
from jaxstats.pipelines.colocalising.report import Report
from jaxstats.pipelines.colocalising.runs import TABLES, Locus, Run
from jaxstats.runner.files import atomic_path, fingerprint
from jaxstats.runner.progress import progress_bar
from jaxstats.runner.store import claim

_OUTPUTS = "signal_pairs.tsv", "locus_pairs.tsv", "report.html"
_COLUMNS = (
    *"locus1 cs1 locus2 cs2".split(),
    *HYPOTHESES,
    *"lead1 lead2 shared shared_probability chrom position effect_allele other_allele".split(),
    *"same_direction variants overlap1 overlap2 reason".split(),
)
_BYTES_A_VARIANT = 200


def colocalise(
    run1: Path, run2: Path, out: Path, settings: Settings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Do what `jaxstats coloc` does, and return the pairs of signals and the pairs of loci."""
    runs = Run(run1), Run(run2)
    identity = {f"--{k.replace('_', '-')}": v for k, v in dataclasses.asdict(settings).items()}
    for name, run in zip(("RUN1", "RUN2"), runs, strict=True):
        identity[name] = [fingerprint(run.folder / table) for table in TABLES]
    loci = _locus_pairs(*runs)
    wanted = list(loci.loc[loci.reason == "", ["locus1", "locus2"]].itertuples(False, None))
    found, report = {}, Report(run1, run2, settings)
    with progress_bar("pairs of loci", len(wanted), None) as advance:
        for first, second in _each_pair(runs, wanted):
            matching = match_variants(first, second)
            columns, shared = compare(first.signals, second.signals, matching, settings)
            found[first.name, second.name] = _with_places(columns, shared, first, second)
            report.add(first, second, matching, columns, shared)
            advance(1)
    parts = [found[pair] for pair in wanted]
    pairs = pd.DataFrame(
        {name: np.concatenate([part[name] for part in parts] or [np.zeros(0)]) for name in _COLUMNS}
    )
    contents = _text(pairs), _text(loci), report.render(pairs, loci).encode()
    # The folder is touched last, so that faulty input leaves nothing behind.
    with claim(out, "coloc", identity, {}, _OUTPUTS):
        for name, content in zip(_OUTPUTS, contents, strict=True):
            with atomic_path(out / name) as scratch:
                scratch.write_bytes(content)
    return pairs, loci


def _locus_pairs(first: Run, second: Run) -> pd.DataFrame:
    """List the loci that overlap, and then those that meet none, with why any is not compared."""
    pairs = overlapping(first.loci, second.loci)
    met = [{pair[side] for pair in pairs} for side in (0, 1)]
    pairs += [(i, -1) for i in range(len(first.loci)) if i not in met[0]]
    pairs += [(-1, j) for j in range(len(second.loci)) if j not in met[1]]
    columns: dict[str, Any] = {}
    reasons = []
    for number, run, rows in zip("12", (first, second), np.transpose(pairs), strict=True):
        own = run.loci
        failed = f"locus{number} has the status " + own.status
        why = np.where(
            own.status != "ok", failed, np.where(own.sets, "", f"locus{number} has no set")
        )
        reasons.append(np.append(why.astype(object), f"overlaps no locus of RUN{number}")[rows])
        columns[f"locus{number}"] = np.append(own.locus.to_numpy(object), [None])[rows]
        columns[f"sets{number}"] = np.append(own.sets.to_numpy(object), [None])[rows]
    joined = ["; ".join(filter(None, both)) for both in zip(*reasons, strict=True)]
    return pd.DataFrame(columns | {"reason": joined})


def _each_pair(runs: tuple[Run, Run], pairs: list[Any]) -> Iterator[tuple[Locus, Locus]]:
    """Hold the loci of the smaller run, and let those of the other pass by."""
    wanted = [{pair[side] for pair in pairs} for side in (0, 1)]
    sizes = [
        run.loci.variants[run.loci.locus.isin(names)].sum()
        for run, names in zip(runs, wanted, strict=True)
    ]
    small = int(sizes[1] < sizes[0])
    remedy = "Fine-map and compare a chromosome at a time."
    require_memory(f"Holding {runs[small].folder}", sizes[small] * _BYTES_A_VARIANT, remedy)
    held = {locus.name: locus for locus in runs[small].read(wanted[small])}
    partners = collections.defaultdict(list)
    for pair in pairs:
        partners[pair[1 - small]].append(held[pair[small]])
    for locus in runs[1 - small].read(wanted[1 - small]):
        for partner in partners[locus.name]:
            yield (locus, partner) if small else (partner, locus)


def _with_places(
    columns: dict[str, Any], shared: np.ndarray, first: Locus, second: Locus
) -> dict[str, np.ndarray]:
    """Name the loci, and say where the shared variant is, as the first run writes it."""
    places = {
        "chrom": np.full(len(shared), first.chrom),
        "position": first.position[shared],
        "effect_allele": first.alleles[0, shared],
        "other_allele": first.alleles[1, shared],
    }
    named = {name: np.where(shared >= 0, values, np.array(None)) for name, values in places.items()}
    for number, locus in enumerate((first, second), 1):
        named[f"locus{number}"] = np.full(len(shared), locus.name, object)
        named[f"cs{number}"] = columns[f"signal{number}"]
    return columns | named


def _text(table: pd.DataFrame) -> bytes:
    columns = []
    for _, column in table.items():
        values = pa.array(column.astype(np.float32) if column.dtype == float else column)
        cells = values.cast(pa.string()).fill_null("NA")
        if pa.types.is_boolean(values.type):  # as both R and pandas read them
            cells = pa.compute.utf8_upper(cells)
        columns.append(delimited.as_cells(cells, "\t"))
    return delimited.header(list(table.columns), "\t") + delimited.lines(columns, "\t")
