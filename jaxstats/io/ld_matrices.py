"""The layouts in which PLINK, FINEMAP, PolyFun and NumPy store a matrix of correlations."""

import functools
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxstats.io.columns import text_blocks
from jaxstats.io.faults import reading
from jaxstats.io.matrices import read_numpy

_SIGNED = "Compute signed r, with PLINK 1.9's --r square or PLINK 2's --r-unphased square"


def load(path: Path, p: int) -> Any:
    """Return a dense or sparse matrix, of which one triangle may be zeros. The last is kept."""
    return _load(path, p, path.stat().st_mtime_ns)


def submatrix(stored: Any, rows: np.ndarray) -> np.ndarray:
    """Return both triangles for some increasing rows of what `load` gave."""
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


def refuse_other_measures(path: Path) -> None:
    """Refuse r² that is named so, and lists of pairs."""
    if "vcor2" in path.name:
        raise ValueError(f"it holds r², which has lost the signs. {_SIGNED}")
    if path.suffix.lower() not in (".bin", ".npy", ".npz"):
        first = next(text_blocks(path), b"")[:200]
        if re.search(rb"(?i)(SNP|ID)_A", first):
            raise ValueError(f"it is a list of pairs, which leaves most of LD out. {_SIGNED}")


@functools.lru_cache(maxsize=1)
def _load(path: Path, p: int, _version: int) -> Any:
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
