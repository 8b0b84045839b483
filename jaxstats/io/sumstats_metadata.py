"""The YAML file that GWAS-SSF puts beside summary statistics."""

from pathlib import Path
from typing import NamedTuple

import yaml

from jaxstats.io.faults import reading
from jaxstats.io.streams import COMPRESSION, read_text, uncompressed_name

_SHIFTS = {"0-based": 1, "1-based": 0, "nr": 0, "none": 0}


class Metadata(NamedTuple):
    """What bears on reading the file."""

    path: Path | None = None
    n: float | None = None
    shift: int = 0  # makes the positions count from 1
    assembly: str = ""


def read_metadata(statistics: Path) -> Metadata:
    """Read the metadata beside a file, which may have been compressed or unpacked since."""
    bare = uncompressed_name(statistics)
    names = statistics, *(f"{bare}{ending}" for ending in ("", *COMPRESSION))
    if not (path := next((p for n in names if (p := Path(f"{n}-meta.yaml")).is_file()), None)):
        return Metadata()
    with reading(path):
        try:
            fields = yaml.safe_load(read_text(path)) or {}
            samples = fields.get("samples") or [fields]
            listed = samples if isinstance(samples, list) else [samples]
            n = sum(float(sample.get("sample_size") or 0) for sample in listed)
        except (yaml.YAMLError, AttributeError, TypeError, ValueError):
            raise ValueError("it is not GWAS-SSF's metadata. Mend or remove it") from None
        system = str(fields.get("coordinate_system")).strip().lower()
        if system not in _SHIFTS:
            raise ValueError(f"coordinate_system must be 0-based or 1-based, not {system!r}")
    return Metadata(path, n or None, _SHIFTS[system], str(fields.get("genome_assembly") or ""))
