"""The report of a fine-mapping run: a table of loci, and a plot of each."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstats.plots.locus import locus_plot
from jaxstats.plots.page import Block, Heading, Picture, Table, as_html

_MOST_PLOTS, _MOST_ROWS, _MOST_MEMBERS = 500, 5000, 6
_MANY = 0.1  # of the loci
_COLUMNS = "locus", "status", "message", "lead", "variants", "dropped", "sets", "n", "panel size"


class Report:
    """Gathers what it shows of each locus in turn."""

    def __init__(self, options: list[tuple[str, str]], notes: list[str], version: str) -> None:
        self._about: list[Block] = [
            Heading(f"Made by jaxstats {version}"),
            Table(["option", "value"], options, 2),
            *notes,
        ]
        self._rows: list[dict[str, Any]] = []
        self._sections: list[list[Block]] = []

    def add(
        self,
        row: dict[str, Any],
        table: pa.Table,
        sets: list[dict[str, Any]],
        sharing: Sequence[dict[str, Any]] = (),
    ) -> None:
        """Take a locus. One with neither sets nor a message gets only a row."""
        self._rows.append(row | _assumed(row))
        if len(self._sections) == _MOST_PLOTS or not (sets or row["message"]):
            return
        blocks: list[Block] = [Heading(f"{row['locus']}: {row['status']}"), row["message"]]
        position, z, pip = (table[name].to_numpy() for name in ("position", "z", "pip"))
        if np.isfinite(z).any():
            members = {f"set {found['effect'] + 1}": np.array(found["rows"]) for found in sets}
            caption = "Marginal association above, inclusion probability below."
            r2 = table["lead_r2"].to_numpy() if "lead_r2" in table.column_names else np.nan * z
            if np.isfinite(r2).any():
                caption += f" Colours above show LD with {row['lead']}; grey ones were not fitted."
            plot = locus_plot(row["chrom"], position, z, pip, r2, members)
            blocks.append(Picture(plot, caption))
        if sets:
            header = ["set", "variants (PIP)", "size", "coverage", "purity"]
            blocks.append(Table(header, [_set_row(found, table, pip) for found in sets], 2))
        if sharing:
            header = ["set", "input", "acts", "effect of the lead", "SD", "lfsr"]
            blocks.append(Table(header, list(map(_sharing_row, sharing)), 3))
        self._sections.append(blocks)

    def render(self, learnt: Iterable[pa.Table]) -> str:
        """Return the page."""
        statuses = collections.Counter(row["status"] for row in self._rows)
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        blocks: list[Block] = [
            f"Loci: {counts}. Credible sets: {sum(r['sets'] for r in self._rows):,}."
        ]
        blocks.append(panel_advice(pd.DataFrame(self._rows)))
        if len(self._sections) == _MOST_PLOTS or len(self._rows) > _MOST_ROWS:
            blocks.append(
                f"This page plots {_MOST_PLOTS} loci at most. The tables beside it hold all."
            )
        for table in learnt:
            rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
            blocks.append(
                Table(table.column_names, [[a, *(f"{x:.3g}" for x in b)] for a, *b in rows])
            )
        failed_first = sorted(self._rows, key=lambda row: row["status"] == "ok")[:_MOST_ROWS]
        blocks.append(Table(_COLUMNS, [[str(r[key]) for key in _COLUMNS] for r in failed_first], 4))
        return as_html("Fine-mapping", [*blocks, *self._about, *itertools.chain(*self._sections)])


def panel_advice(loci: pd.DataFrame) -> str:
    """Say what would help, if the LD's error at least doubles the noise beside many leads."""
    size = loci.panel_size.astype(float)
    costly = loci.max_abs_z.astype(float) ** 2 > size
    if costly.sum() <= _MANY * (loci.status == "ok").sum():
        return ""
    return (
        f"The LD's error costs power in {costly.sum():,} of {len(loci):,} loci, where the panel is "
        f"worth about {size[costly].median():,.0f} samples: weaker effects beside the lead may be "
        "missed. The study's own LD would help most, or else a larger panel of its population."
    )


def _assumed(row: dict[str, Any]) -> dict[str, str]:
    least, most, size = row["n_min"] or row["n"], row["n_max"] or row["n"], row["panel_size"]
    return {
        "n": " to ".join(dict.fromkeys(f"{n:,.0f}" for n in (least, most) if n)),
        "panel size": "" if size is None else "exact" if np.isinf(size) else f"{size:,.0f}",
    }


def _sharing_row(row: dict[str, Any]) -> list[str]:
    acts = "yes" if row["acts"] else "not shown" if row["observed"] > 0.5 else "not observed"
    return [str(row["cs"]), row["input"], acts, *(f"{row[k]:.2g}" for k in ("mean", "sd", "lfsr"))]


def _set_row(found: dict[str, Any], table: pa.Table, pip: np.ndarray) -> list[str]:
    ranked = sorted(found["rows"], key=lambda row: -pip[row])
    names = [f"{table['variant_id'][row]} ({pip[row]:.2f})" for row in ranked[:_MOST_MEMBERS]]
    shown = ", ".join(names + ["…"] * (len(ranked) > _MOST_MEMBERS))
    measures = f"{found['coverage']:.3f}", f"{found['purity']:.2f}"
    return [str(found["effect"] + 1), shown, str(len(ranked)), *measures]
