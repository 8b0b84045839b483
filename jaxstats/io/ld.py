"""An LD matrix on disk: which variants it describes, and which of their alleles it counts."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from jaxstats.io import ld_matrices
from jaxstats.io.columns import ColumnFile
from jaxstats.io.faults import reading
from jaxstats.io.tables import table_suffix
from jaxstats.io.variants import look_up, read_variants

ALLELES = ("ref", "alt", "major", "minor")
MOST_VARIANTS = 100_000


@dataclasses.dataclass(frozen=True, eq=False)
class LDFile:
    """A matrix on disk. It counts each variant's `allele`, or else the minor one."""

    files: list[Path]  # the matrix, and the lists that were read with it
    size: int
    variants: pd.DataFrame
    counts_minor: bool

    def correlations(self, rows: np.ndarray) -> np.ndarray:
        """Return the full matrix of some of the variants, given by their increasing `row`."""
        return ld_matrices.submatrix(ld_matrices.load(self.files[0], self.size), rows)


def read_ld(
    path: str | os.PathLike[str],
    variants: str | os.PathLike[str] | None = None,
    allele: str | None = None,
) -> LDFile:
    """Open an LD matrix, for `harmonise`.

    Args:
        path: Text or binary, square or a triangle; .npy; or PolyFun's .npz.
        variants: The list of its variants. Default: the .vars, .bim or .gz file beside it.
        allele: Which one it counts: "ref", "alt", "major" or "minor". Required unless the
            list shows it.
    """
    path = Path(path)
    if allele not in (None, *ALLELES):
        raise ValueError(f"The LD's allele must be one of {', '.join(ALLELES)}, got {allele!r}.")
    with reading(path):
        ld_matrices.refuse_other_measures(path)
    order = path.with_name(f"{path.name}.vars")
    source = Path(variants) if variants else _companion(path, order)
    table = _in_order(read_variants(source)[0], source, order)
    if len(table) > MOST_VARIANTS:
        raise ValueError(
            f"{source} lists {len(table):,} variants, and a matrix has at most "
            f"{MOST_VARIANTS:,}. Pass only those of the matrix, or use --genotypes."
        )
    ld_matrices.load(path, len(table))  # so that a faulty file is refused now
    minor = _counts_minor(path, source, allele)
    frequencies = source.with_suffix(".afreq")
    if minor and table.frequency.isna().all() and frequencies.is_file():
        table = _with_frequencies(table, read_variants(frequencies)[0])
    return LDFile(
        [f for f in (path, source, order, frequencies) if f.is_file()], len(table), table, minor
    )


def _stem(path: Path) -> Path:
    return path.with_name(re.sub(r"(?i)(\.(ld|bin|gz|zst|npz|npy|bim|txt))+$", "", path.name))


def _companion(path: Path, order: Path) -> Path:
    beside = [order, *(Path(f"{_stem(path)}.{ending}") for ending in ("bim", "gz", "z"))]
    if found := next((file for file in beside if file.is_file()), None):
        return found
    raise ValueError(f"{path} does not name its variants. Pass their list with --ld-variants.")


def _in_order(table: pd.DataFrame, source: Path, order: Path) -> pd.DataFrame:
    """PLINK 2 lists a matrix's variants beside it, and they may be a few of those described."""
    if not order.is_file():
        return table
    ids = read_variants(order)[0].variant_id
    if ids.equals(table.variant_id):
        return table
    found = look_up(ids, table.variant_id)
    if (found < 0).any() or table.variant_id[table.variant_id.isin(ids)].duplicated().any():
        raise ValueError(f"{source} must list each variant of {order} once. Check its IDs.")
    return table.take(found).assign(row=np.arange(len(ids))).reset_index(drop=True)


def _counts_minor(path: Path, source: Path, allele: str | None) -> bool:
    """A matrix is the same for REF and ALT, and the same for the major and the minor allele."""
    suffix = table_suffix(source)
    same_run = suffix == ".bim" and _stem(source).name == _stem(path).name
    if allele is None:
        plink = suffix in (".bim", ".vars", ".snplist") or ColumnFile(source).find("ALT")
        if "vcor" in path.name or (plink and not same_run):
            raise ValueError(
                f"{path} does not show which allele it counts. Pass --ld-allele: minor for "
                "PLINK 1.9 (alt with --keep-allele-order), major for PLINK 2 (ref with ref-based)."
            )
    reordered = same_run and not source.with_suffix(".bed").exists()  # by --make-just-bim
    return allele in ("major", "minor") and not reordered


def _with_frequencies(table: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    found = look_up(table.variant_id, known.variant_id)
    allele, frequency = known.allele.to_numpy()[found], known.frequency.to_numpy()[found]
    matches = [(found >= 0) & (table[key] == allele) for key in ("allele", "other_allele")]
    return table.assign(frequency=np.select(matches, [frequency, 1 - frequency], np.nan))
