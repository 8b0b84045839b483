"""LD matrices from PLINK, FINEMAP, PolyFun and NumPy, with the variants that they describe."""

import dataclasses
import functools
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxstats.io.columns import ColumnFile, reading, text_blocks
from jaxstats.io.matrices import read_numpy
from jaxstats.io.tables import table_suffix
from jaxstats.io.variants import look_up, read_variants

ALLELES = ("ref", "alt", "major", "minor")
MOST_VARIANTS = 100_000
_SIGNED = "Compute signed r, with PLINK 1.9's --r square or PLINK 2's --r-unphased square"


@dataclasses.dataclass(frozen=True, eq=False)
class LDFile:
    """A matrix on disk. It counts each variant's `allele`, or else the minor one."""

    files: list[Path]  # the matrix, and the lists that were read with it
    size: int
    variants: pd.DataFrame
    counts_minor: bool

    def correlations(self, rows: np.ndarray) -> np.ndarray:
        """Return the full matrix of some of the variants, given by their increasing `row`."""
        stored = _load(self.files[0], self.size, self.files[0].stat().st_mtime_ns)
        if isinstance(stored, np.ndarray):
            matrix = stored[np.ix_(rows, rows)]
        else:
            matrix = stored[rows][:, rows].toarray()
        if np.triu(matrix, 1).any() and np.tril(matrix, -1).any():
            return np.asarray(matrix)
        diagonal = matrix.diagonal()
        full = matrix + matrix.T  # PolyFun halves the diagonal for this, and PLINK does not
        np.fill_diagonal(full, np.where(np.abs(diagonal - 0.5) < 0.01, 2 * diagonal, diagonal))
        return np.asarray(full)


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
        _refuse_other_measures(path)
    order = path.with_name(f"{path.name}.vars")
    source = Path(variants) if variants else _companion(path, order)
    table = _in_order(read_variants(source)[0], source, order)
    if len(table) > MOST_VARIANTS:
        raise ValueError(
            f"{source} lists {len(table):,} variants, and a matrix has at most "
            f"{MOST_VARIANTS:,}. Pass only those of the matrix, or use --genotypes."
        )
    _load(path, len(table), path.stat().st_mtime_ns)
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


def _refuse_other_measures(path: Path) -> None:
    if "vcor2" in path.name:
        raise ValueError(f"it holds r², which has lost the signs. {_SIGNED}")
    if path.suffix.lower() not in (".bin", ".npy", ".npz"):
        first = next(text_blocks(path), b"")[:200]
        if re.search(rb"(?i)(SNP|ID)_A", first):
            raise ValueError(f"it is a list of pairs, which leaves most of LD out. {_SIGNED}")


@functools.lru_cache(maxsize=1)
def _load(path: Path, p: int, _version: int) -> Any:
    """Return a dense or sparse matrix, of which one triangle may be zeros."""
    suffix = path.suffix.lower()
    if suffix == ".npy" or (suffix == ".npz" and not _is_sparse(path)):
        matrix: Any = read_numpy(path)
    else:
        with reading(path):
            matrix = (
                _sparse(path)
                if suffix == ".npz"
                else (_binary if suffix == ".bin" else _text)(path, p)
            )
    if matrix.shape != (p, p):
        raise ValueError(f"{path} has shape {matrix.shape}: {_wrong_size(p)}.")
    return matrix


def _wrong_size(p: int) -> str:
    return f"its size does not fit the {p:,} variants listed. Pass those of the matrix, in order"


def _is_sparse(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "format.npy" in archive.namelist()


def _sparse(path: Path) -> Any:
    from scipy.sparse import load_npz

    try:
        return load_npz(path).tocsr()
    except (zipfile.BadZipFile, KeyError) as error:
        raise OSError(error) from None


def _binary(path: Path, p: int) -> np.ndarray:
    for dtype in (np.float64, np.float32):
        entries = path.stat().st_size / np.dtype(dtype).itemsize
        if entries == p * p:
            return np.memmap(path, dtype, "r", shape=(p, p))
        if entries == p * (p + 1) / 2:
            matrix = np.zeros((p, p), dtype)
            matrix[np.tri(p, dtype=bool)] = np.memmap(path, dtype, "r")
            return matrix
    raise ValueError(_wrong_size(p))


def _text(path: Path, p: int) -> np.ndarray:
    """Single precision holds the six digits that programs print."""
    matrix, count = np.zeros((p, p), np.float32), 0
    blocks = (block.decode("utf-8-sig").replace("−", "-") for block in text_blocks(path))
    for line in (line.strip(" \t;,") for block in blocks for line in block.splitlines()):
        if not line:
            continue
        try:
            row = _numbers(line)
        except ValueError:
            if not count and len(re.split(r"[\s,;]+", line)) < p:  # a title
                continue
            raise ValueError(
                f"the line {line[:40]!r} is not all numbers. Save the matrix with nan where "
                "a value is missing, and without a header or row labels"
            ) from None
        if count >= p or len(row) not in (p, count + 1):
            raise ValueError(_wrong_size(p))
        matrix[count, : len(row)] = row
        count += 1
    if count != p:
        raise ValueError(_wrong_size(p))
    return matrix


def _numbers(line: str) -> np.ndarray:
    mark = next((mark for mark in ";\t," if mark in line), None)
    line = line if mark == "," else line.replace(",", ".")
    line = re.sub(r"\bNA\b", "nan", line) if "NA" in line else line
    return np.loadtxt([line], delimiter=mark, comments=None, ndmin=1, quotechar='"')
