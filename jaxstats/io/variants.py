"""Lists of variants: .bim, .pvar, .afreq, .vars, and those of FINEMAP and PolyFun."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxstats.io.columns import ColumnFile, numbers, positions, text
from jaxstats.io.faults import reading
from jaxstats.io.regions import Region, sites, within
from jaxstats.io.streams import format_suffix, read_text

NO_ID = ("", ".", "NA", "#NA")
ID_LISTS = ".vars", ".snplist"
ID_PARTS = "chrom", "position", "ref", "alt"
_BIM = "CHROM", "ID", "CM", "POS", "ALT", "REF"
_ROLES = {
    "chrom": ("CHROM", "CHR", "chromosome"),
    "position": ("POS", "BP", "position"),
    "id": ("ID", "SNP", "rsid", "variant_id"),
    "allele": ("ALT", "ALT1", "A1", "allele1"),
    "other_allele": ("REF", "A2", "allele2"),
    "frequency": ("ALT_FREQS", "ALT1_FREQ"),
}
_SPELT_OUT = (
    r"(?i)^(?P<chrom>(?:chr)?(?:\d{1,2}|XY?|Y|MT?))[:_-](?P<position>\d{1,9})"
    r"(?:[:_-](?P<ref>[ACGTN]+)[:_/-](?P<alt>[ACGTN]+))?(?:[:_].*)?$"
)


class VariantList(NamedTuple):
    """Some of a file's variants, and what the whole file holds."""

    table: pd.DataFrame
    total: int
    chromosomes: set[str]


def read_variants(path: Path, regions: Sequence[Region] | None = None) -> VariantList:
    """Return the variants in some regions, each with its `row` in the file.

    `allele` is ALT, the fifth column of a .bim, or allele 1. What the file lacks is empty or 0.
    """
    if format_suffix(path) in ID_LISTS:
        with reading(path):
            table = named_variants(read_text(path).split())
        return VariantList(table, len(table), set())
    file = ColumnFile(path, _BIM if format_suffix(path) == ".bim" else None)
    columns = {role: name for role, names in _ROLES.items() if (name := file.find(*names))}
    if format_suffix(path) == ".frq" and "MAF" in file.names:  # only there is A1 surely minor
        columns["frequency"] = "MAF"
    if not {"id", "allele", "other_allele"} <= columns.keys():
        raise ValueError(
            f"{path} is not a list of variants with IDs and alleles. Pass a .bim, .pvar, "
            ".afreq or .vars file, or a table with the columns CHROM, POS, ID, REF and ALT."
        )

    def convert(block: pa.Table) -> tuple[int, list[str], pa.Table]:
        return len(block), pc.unique(text(block, "chrom")).to_pylist(), _convert(block, regions)

    counts, names, parts = zip(*file.map(columns, convert), strict=True)
    starts = np.cumsum([0, *counts])
    whole = pa.concat_tables(
        part.set_column(0, "row", pc.add(part["row"], start))
        for start, part in zip(starts, parts, strict=False)
    )
    return VariantList(whole.combine_chunks().to_pandas(), int(starts[-1]), set().union(*names))


def named_variants(ids: Sequence[str]) -> pd.DataFrame:
    """Return the same table for variants of which only the IDs are known."""
    frame: pd.DataFrame = _convert(pa.table({"id": pa.array(ids, pa.string())}), None).to_pandas()
    return frame


def as_variants(rows: Sequence[Sequence[Any]], regions: Sequence[Region] | None) -> pd.DataFrame:
    """Return the same table from rows of a chromosome, position, ID, ALT and REF."""
    roles = "chrom", "position", "id", "allele", "other_allele"
    columns = {key: [row[i] for row in rows] for i, key in enumerate(roles)}
    frame: pd.DataFrame = _convert(pa.table(columns), regions).to_pandas()
    return frame


def split_ids(ids: Any) -> pa.Table:
    """Return the `ID_PARTS` of IDs like 1:1000:A:G or chr1_1000_A_G_b38, empty for any other."""
    column = ids if isinstance(ids, pa.ChunkedArray) else pa.array(ids, pa.string())
    found = pc.extract_regex(column, _SPELT_OUT)
    return pa.table({part: pc.struct_field(found, part).fill_null("") for part in ID_PARTS})


def _convert(block: pa.Table, regions: Sequence[Region] | None) -> pa.Table:
    rows = np.arange(block.num_rows)
    if regions is not None:
        rows = rows[within(regions, sites(text(block, "chrom"), positions(block)))]
        block = block.take(rows)
    if "frequency" in block.column_names:  # a multi-allelic site has a list of them
        listed = pc.match_substring(text(block, "allele"), ",")
        single = pc.if_else(listed, "", text(block, "frequency"))
        block = block.drop_columns("frequency").append_column("frequency", single)
    columns = {
        "row": rows,
        "chrom": text(block, "chrom"),
        "position": positions(block),
        "variant_id": text(block, "id"),
        "allele": pc.utf8_upper(text(block, "allele")),
        "other_allele": pc.utf8_upper(text(block, "other_allele")),
        "frequency": numbers(block, "frequency"),
    }
    return pa.table(columns)


def look_up(ids: pd.Series, known: pd.Series) -> np.ndarray:
    """Return where each ID first stands among those `known`, or −1."""
    wanted, listed = (pa.chunked_array([pa.array(s, pa.large_string())]) for s in (ids, known))
    found = pc.index_in(wanted, listed.combine_chunks()).fill_null(-1).to_numpy()
    return np.where(ids.isin(NO_ID), -1, found)
