"""Expression BED files and their covariates, as tensorQTL and FastQTL take them."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from jaxstats.io.tables import Table, table_suffix

_CHROMOSOME = ("#chr", "#chrom", "#chromosome", "chr", "chrom", "chromosome")
_QTLTOOLS = ["gid", "strand"]


def is_expression_bed(table: Table) -> bool:
    """Say whether the file's name or first columns are a BED file's."""
    name = Path(table.path.name.lower().removesuffix(".parquet"))
    return table_suffix(name) == ".bed" or _has_bed_header(table)


def split_expression_bed(table: Table) -> tuple[pd.DataFrame, list[str]]:
    """Return each phenotype's chrom, start and end under its ID, and the samples' columns."""
    if not _has_bed_header(table):
        raise ValueError(
            f"{table.path} needs the header of an expression BED file: "
            "#chr, start, end, phenotype_id, and then the samples."
        )
    start, end = table.numbers(table.names[1:3]).T
    chrom, ids = (table.text(table.names[i]).to_numpy() for i in (0, 3))
    if table.text(table.names[3]).str.fullmatch(r"-?\d*[.,]\d+").any():
        raise ValueError(f"{table.path}: the fourth column holds values. Put each row's ID there.")
    first = 6 if [name.lower() for name in table.names[4:6]] == _QTLTOOLS else 4
    places = pd.DataFrame({"chrom": chrom, "start": start, "end": end}, index=ids)
    numeric = set(table.numeric)
    return places, [name for name in table.names[first:] if name in numeric]


def samples_across(table: Table, samples: Collection[str]) -> bool:
    """Say whether the samples are named in the header, and not in one of the first columns."""
    in_header = pd.Index(table.names).isin(samples).sum()
    return bool(in_header > max(table.text(name).isin(samples).sum() for name in table.names[:2]))


def by_sample(table: Table, samples: Sequence[str]) -> pd.DataFrame:
    """Return a covariate table's text with a row for each sample, whichever way it lies."""
    frame = pd.DataFrame({name: table.text(name) for name in table.names})
    frame = frame.set_index(table.names[0])
    if samples_across(table, samples):
        frame = frame.T
    if not frame.index.is_unique:
        repeated = frame.index[frame.index.duplicated()][0]
        raise ValueError(f"{table.path} lists the sample {repeated!r} twice. Keep one.")
    if absent := [sample for sample in samples if sample not in frame.index]:
        raise ValueError(
            f"{table.path} lacks {len(absent)} sample(s), such as {absent[0]!r}. "
            "Name every sample in its first column or in its header."
        )
    return frame.loc[list(samples)]


def _has_bed_header(table: Table) -> bool:
    names = [name.lower() for name in table.names[:5]]
    return len(names) == 5 and names[0] in _CHROMOSOME and "start" in names[1] and "end" in names[2]
