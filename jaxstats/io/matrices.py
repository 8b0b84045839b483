"""A matrix of numbers from NumPy's files or from a table, with or without labels."""

import zipfile
from pathlib import Path

import numpy as np

from jaxstats.io.cells import SUMMARY
from jaxstats.io.tables import Floats, read_table

_LABELS = "", "id", "iid", "index", "sample", "sample_id"
_INT8_MISSING = -127  # as bed-reader writes a missing call
_PLINK_RAW = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]


def read_matrix(path: Path) -> Floats:
    """Read .npy, .npz, Parquet or delimited text. A header and row labels are left out."""
    if path.suffix.lower() in (".npy", ".npz"):
        stored = read_numpy(path)
        missing = (stored == _INT8_MISSING) if stored.dtype == np.int8 else False
        return np.where(missing, np.nan, stored.astype(np.float64))
    table = read_table(path, header_optional=True)
    first = table.names[0]
    labelled = first not in table.numeric or first.lower() in _LABELS
    skipped = len(_PLINK_RAW) if table.names[: len(_PLINK_RAW)] == _PLINK_RAW else int(labelled)
    pandas_index = (table.data.schema.pandas_metadata or {}).get("index_columns", [])
    matrix = table.numbers([name for name in table.names[skipped:] if name not in pandas_index])
    stray = np.isnan(matrix).all(1) | table.text(first).str.fullmatch(SUMMARY).to_numpy(bool)
    if stray.any():
        raise ValueError(f"{path}: row {stray.argmax() + 1} holds no data or a total. Remove it.")
    return matrix


def read_numpy(path: Path) -> np.ndarray:
    """Read a two-dimensional .npy file, or the only such array in an .npz file."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = [stored] if isinstance(stored, np.ndarray) else list(stored.values())
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{path} is damaged, or not an array of numbers from NumPy.") from None
    matrices = [array for array in arrays if array.ndim == 2 and array.dtype.kind in "biuf"]
    if len(matrices) != 1:
        raise ValueError(f"{path} holds {len(matrices)} matrices of numbers. Save just one.")
    return np.asarray(matrices[0])
