"""Match lists of samples by their IDs."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from jaxstats.io.faults import reading
from jaxstats.io.streams import read_text


def find_samples(
    samples: pd.DataFrame, path: Path, iid: pd.Series, fid: pd.Series | None
) -> np.ndarray:
    """Return where a file's samples stand, or −1. FID counts only where IIDs repeat."""
    if (samples.IID == "").any():
        raise ValueError(
            f"The genotypes have no sample IDs to match {path} with. "
            "Put a .sample file of the same name beside the .bgen file."
        )
    ours, theirs = pd.Index(samples.IID), pd.Index(iid)
    if fid is not None and (samples.FID != "").all() and not (ours.is_unique and theirs.is_unique):
        ours, theirs = pd.Index(samples.FID + " " + samples.IID), pd.Index(fid + " " + iid)
    for owner, ids in (("The genotype file", ours), (path, theirs)):
        if not ids.is_unique:
            raise ValueError(
                f"{owner} lists the sample {ids[ids.duplicated()][0]!r} twice. Keep one."
            )
    found = ours.get_indexer(theirs)
    if (found < 0).all():
        raise ValueError(
            f"{path} shares no sample with the genotypes: its IDs are like {theirs[0]!r}, and "
            f"theirs like {ours[0]!r}. Name them alike."
        )
    return np.asarray(found)


def read_keep(path: Path, samples: pd.DataFrame) -> np.ndarray:
    """Return `find_samples` for PLINK's kind of list: IIDs, or FIDs and IIDs, or a header's."""
    with reading(path):
        lines = (line.strip(" \t,;") for line in read_text(path).replace('"', "").splitlines())
        rows = [re.split(r"\s*[,;]\s*|\s+", line) for line in lines if line]
        names = [[name.lstrip("#").upper() for name in row] for row in rows[:10]]
        if (header := next((i for i, row in enumerate(names) if "IID" in row), -1)) >= 0:
            place = names[header].index("IID")
            family = names[header].index("FID") if "FID" in names[header] else None
        else:
            place, family = (1, 0) if rows and len(rows[-1]) > 1 else (0, None)
        rows = [row for row in rows[header + 1 :] if not row[0].startswith("#")]
        if not rows or min(map(len, rows)) <= max(place, family or 0):
            raise ValueError("each line must hold a sample ID, or each a family and a sample ID")
    listed = pd.DataFrame([(row[family or 0], row[place]) for row in rows]).drop_duplicates()
    return find_samples(samples, path, listed[1], None if family is None else listed[0])
