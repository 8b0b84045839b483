"""Several LD matrices, each for a region."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from jaxstats.io import ld_matrices
from jaxstats.io.faults import reading
from jaxstats.io.ld import LDFile, open_ld, read_ld
from jaxstats.io.regions import Region
from jaxstats.io.streams import format_suffix, uncompressed_name

_MATRIX = re.compile(r"(?i)\.(ld|vcor[12]|bin|npy|npz)(\.(txt|[ct]sv))?$")
_PLACE_IN_NAME = re.compile(r"chr(\w+?)_(\d+)_(\d+)\.npz")  # PolyFun's


def open_matrices(
    given: Sequence[Path], variants: Path | None, allele: str | None, regions: Sequence[Region]
) -> list[LDFile]:
    """Open matrices and folders of them, less any whose names put them outside the regions."""
    paths = [file for path in given for file in (_matrices_in(path) if path.is_dir() else [path])]
    if len(paths) == 1:
        return [read_ld(paths[0], variants, allele)]
    paths = [path for path in paths if _may_serve(path, regions)] or paths[:1]
    matrices = [open_ld(path, variants, allele) for path in paths]
    name, times = collections.Counter(matrix.name for matrix in matrices).most_common(1)[0]
    if times > 1:
        raise ValueError(f"--ld: {times} matrices are named {name}. Keep one, or rename them.")
    return matrices


def _may_serve(path: Path, regions: Sequence[Region]) -> bool:
    if not regions or not (place := _PLACE_IN_NAME.fullmatch(path.name)):
        return True
    first, stop = Region(place[1], int(place[2]), int(place[3])).bounds
    return any(region.bounds[0] < stop and first < region.bounds[1] for region in regions)


def _matrices_in(folder: Path) -> list[Path]:
    """Return the matrices in a folder, in the order of the numbers in their names."""
    files = [file for file in folder.iterdir() if file.is_file() and not file.name.startswith(".")]
    found = [file for file in files if _MATRIX.search(uncompressed_name(file).name)]
    for file in set(files) - set(found):
        if format_suffix(file) in (".txt", ".tsv", ".csv"):
            with reading(file):
                found += [file] * ld_matrices.is_square(file)
    if not found:
        raise ValueError(f"{folder} holds no LD matrix. End their names in .ld, .npy or .npz.")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(12), file.name))
