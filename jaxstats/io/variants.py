"""Lists of variants: .bim, .pvar, .afreq, .vars, and those of FINEMAP and PolyFun."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxstats.io.columns import ColumnFile, numbers, positions, text
from jaxstats.io.faults import reading
from jaxstats.io.regions import Region, sites, within
from jaxstats.io.tables import table_suffix

NO_ID = ("", ".", "NA", "#NA")
_BIM = "CHROM", "ID", "CM", "POS", "ALT", "REF"
_ROLES = {
    "chrom": ("CHROM", "CHR", "chromosome"),
    "position": ("POS", "BP", "position"),
    "id": ("ID", "SNP", "rsid", "variant_id"),
    "allele": ("ALT", "ALT1", "A1", "allele1"),
    "other_allele": ("REF", "A2", "allele2"),
    "frequency": ("ALT_FREQS", "ALT1_FREQ"),
}


def read_variants(path: Path, regions: Sequence[Region] | None = None) -> tuple[pd.DataFrame, int]:
    """Return the variants in some regions, each with its `row` in the file, and how many in all.

    `allele` is ALT, the fifth column of a .bim, or allele 1. What the file lacks is empty or 0.
    """
    if table_suffix(path) in (".vars", ".snplist"):
        with reading(path):
            blocks = [_convert(pa.table({"id": path.read_text("utf-8-sig").split()}), None)]
    else:
        file = ColumnFile(path, _BIM if table_suffix(path) == ".bim" else None)
        columns = {role: name for role, names in _ROLES.items() if (name := file.find(*names))}
        if not {"id", "allele", "other_allele"} <= columns.keys():
            raise ValueError(
                f"{path} is not a list of variants with IDs and alleles. Pass a .bim, .pvar, "
                ".afreq or .vars file, or a table with the columns CHROM, POS, ID, REF and ALT."
            )
        blocks = list(file.map(columns, lambda block: _convert(block, regions)))
    starts = np.cumsum([0, *(count for count, _ in blocks)])
    table = pa.concat_tables(
        part.set_column(0, "row", pc.add(part["row"], start))
        for start, (_, part) in zip(starts, blocks, strict=False)
    )
    return table.combine_chunks().to_pandas(), int(starts[-1])


def as_variants(block: pa.Table, regions: Sequence[Region] | None) -> pd.DataFrame:
    """Return the same table from columns named by their roles."""
    frame: pd.DataFrame = _convert(block, regions)[1].to_pandas()
    return frame


def _convert(block: pa.Table, regions: Sequence[Region] | None) -> tuple[int, pa.Table]:
    count, rows = block.num_rows, np.arange(block.num_rows)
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
    return count, pa.table(columns)


def look_up(ids: pd.Series, known: pd.Series) -> np.ndarray:
    """Return where each ID first stands among those `known`, or −1."""
    wanted, listed = (pa.chunked_array([pa.array(s, pa.large_string())]) for s in (ids, known))
    found = pc.index_in(wanted, listed.combine_chunks()).fill_null(-1).to_numpy()
    return np.where(ids.isin(NO_ID), -1, found)
