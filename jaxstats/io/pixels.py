"""Read Kepler, K2 and TESS pixel files."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxstats.io.missions import Observation, column, opened, read_observation

PIPELINE_APERTURE = 2  # the bit in the APERTURE image


@dataclasses.dataclass(frozen=True, eq=False)
class PixelFile(Observation):
    """The images of one target."""

    flux: npt.NDArray[Any]  # (cadences, rows, columns)
    error: npt.NDArray[Any]  # NaN or 0 where the file gives none
    pipeline_aperture: npt.NDArray[np.bool_]  # (rows, columns); a cutout has none set
    holds_sky: bool  # no background has been taken off the flux


def read_pixel_file(path: Path) -> PixelFile:
    """Read a target pixel file or a TESScut cutout."""
    remedy = "Pass the target pixel file or cutout, or else many light curves of one detector."
    with opened(path, "pixel file", remedy) as units:
        table = units[1].data
        flux, error, sky = (column(table, np.float32, f"FLUX{end}") for end in ("", "_ERR", "_BKG"))
        if flux is None or flux.ndim != 3:
            raise ValueError("it has no FLUX column of images")
        marks = units[2].data if len(units) > 2 else None
        aperture = np.zeros(flux.shape[1:], bool)
        # Early cutouts have floats here, which mark nothing.
        if marks is not None and marks.shape == aperture.shape and marks.dtype.kind in "iu":
            aperture = marks & PIPELINE_APERTURE > 0
        removed = units[1].header.get("BACKAPP", units[0].header.get("BACKAPP"))
        if not isinstance(removed, bool | int | float):
            removed = sky is not None and np.nan_to_num(sky).any()
        return PixelFile(
            **vars(read_observation(units, "FLUX")),
            flux=flux,
            error=np.zeros_like(flux) if error is None else error,
            pipeline_aperture=aperture,
            holds_sky=not removed,
        )
