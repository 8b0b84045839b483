"""The layouts in which PLINK, FINEMAP, PolyFun and NumPy store a matrix of correlations."""

import csv
import functools
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxstats.io.faults import reading
from jaxstats.io.matrices import read_numpy
from jaxstats.io.streams import read_start, text_blocks

_SIGNED = "Compute signed r, with PLINK 1.9's --r square or PLINK 2's --r-unphased square"
_BINARY = ".bin", ".npy", ".npz"
_COUNTING = re.compile(r"[VX]?\d+")  # the labels that R and pandas make up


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
    if path.suffix.lower() not in _BINARY:
        first = next(text_blocks(path), b"")[:200]
        if re.search(rb"(?i)(SNP|ID)_A", first):
            raise ValueError(f"it is a list of pairs, which leaves most of LD out. {_SIGNED}")


def variant_names(path: Path) -> list[str]:
    """Return the names in a text matrix's first row, if it has any."""
    if path.suffix.lower() in _BINARY:
        return []
    names = _layout(_lines([read_start(path)]))[1]
    return [] if all(map(_COUNTING.fullmatch, names)) else names


def is_square(path: Path) -> bool:
    """Say whether a text file starts as a square matrix of correlations does."""
    lines = list(itertools.islice(_lines([read_start(path)]), 12))
    try:
        skipped, _, labelled = _layout(lines)
        first, second = (_numbers(line, labelled) for line in lines[skipped : skipped + 2])
    except ValueError:
        return False
    return len(first) == len(second) > 1 and np.array_equal(first[1], second[0], equal_nan=True)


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
    skipped, names, labelled = _layout(_lines([read_start(path)]))
    lines = _lines(block.decode("utf-8-sig") for block in text_blocks(path))
    for line in itertools.islice(lines, skipped, None):
        try:
            row = _numbers(line, labelled)
        except ValueError:
            raise ValueError(
                f"the line {line[:40]!r} is not all numbers. Save the matrix with nan where "
                "a value is missing, and with no labels or with the variants' IDs in a first row"
            ) from None
        if count >= p or len(row) not in (p, count + 1):
            raise ValueError(_wrong_size(p))
        label = _fields(line[:1000])[0] if labelled else ""
        if label and label != names[count] and not _COUNTING.fullmatch(label):
            raise ValueError(f"row {count + 1} is {label}, but its column is {names[count]}")
        matrix[count, : len(row)] = row
        count += 1
    if count != p:
        raise ValueError(_wrong_size(p))
    return matrix


def _lines(blocks: Iterable[str]) -> Iterator[str]:
    lines = (line for block in blocks for line in block.replace("−", "-").splitlines())
    return filter(None, (line.strip(" \t;,") for line in lines))


def _layout(lines: Iterable[str]) -> tuple[int, list[str], bool]:
    """Return how many lines precede the numbers, any names among them, and if rows have labels."""
    above: list[str] = []
    for skipped, line in enumerate(itertools.islice(lines, 10)):
        plain, after_label = _correlations(line, False), _correlations(line, True)
        counts = [bool(_COUNTING.fullmatch(name)) for name in above]
        corner = plain != len(above) or (all(counts[1:]) and not all(counts))
        if after_label > 1 and len(above) - after_label in (0, 1) and corner:
            return skipped, above[-after_label:], True
        if plain:
            return skipped, above if len(above) == plain > 1 else [], False
        above = _fields(line)
        if sum(bool(re.fullmatch(r"-?\d[.,]\d+", field)) for field in above) > len(above) / 2:
            return skipped, [], False  # numbers with a fault, and no header
    return 0, [], False


def _correlations(line: str, labelled: bool) -> int:
    """Count a line's numbers, unless it holds something else, or they count the columns."""
    try:
        row = _numbers(line, labelled)
    except ValueError:
        return 0
    return 0 if len(row) > 2 and (np.diff(row) == 1).all() else len(row)


def _separator(line: str) -> str | None:
    return next((mark for mark in ";\t," if mark in line), None)


def _fields(line: str) -> list[str]:
    fields = next(csv.reader([line], delimiter=_separator(line) or " ", skipinitialspace=True))
    return [field.strip() for field in fields]


def _numbers(line: str, labelled: bool) -> np.ndarray:
    mark = _separator(line)
    if labelled:
        _, line = line.split(mark, 1)
    line = line if mark == "," else line.replace(",", ".")
    line = re.sub(r"\bNA\b", "nan", line) if "NA" in line else line
    return np.loadtxt([line], delimiter=mark, comments=None, ndmin=1, quotechar='"')
