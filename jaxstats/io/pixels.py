"""Kepler, K2 and TESS pixel files in, and light curves that lightkurve opens out."""

import dataclasses
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxstats.runner.extras import require_extra
from jaxstats.runner.files import atomic_path

_FORMAT = 1
_PIPELINE_APERTURE = 2  # the bit in the APERTURE image
_TIME_CARDS = ("TIMESYS", "TIMEREF", "TIMEUNIT", "TIMEDEL", "TIMEPIXR", "BJDREFI", "BJDREFF")
_STALE_CARDS = ("CHECKSUM", "DATASUM", "NEXTEND", "PROCVER", "FILEVER", "DATE")


@dataclasses.dataclass(frozen=True, eq=False)
class PixelFile:
    """The images of one target. Arrays run over cadences first."""

    time: npt.NDArray[np.float64]
    cadence: npt.NDArray[np.int32]
    quality: npt.NDArray[np.int32]
    flux: npt.NDArray[Any]  # (cadences, rows, columns)
    error: npt.NDArray[Any]
    pipeline_aperture: npt.NDArray[np.bool_]  # (rows, columns); a cutout has none set
    header: Any  # about the target
    time_cards: Mapping[str, Any]


def is_fits(path: Path) -> bool:
    """Say whether a name is that of a FITS file."""
    return path.name.lower().removesuffix(".gz").endswith((".fits", ".fit"))


def read_pixel_file(path: Path) -> PixelFile:
    """Read a target pixel file or a TESScut cutout."""
    fits = _fits()
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            with fits.open(stream, memmap=False) as units:
                table, header = units[1].data, units[1].header
                flux = np.asarray(table["FLUX"], np.float32)
                if flux.ndim != 3:
                    raise ValueError("its FLUX column holds no images")
                marks = units["APERTURE"].data if "APERTURE" in units else 0
                return PixelFile(
                    np.asarray(table["TIME"], np.float64),
                    np.asarray(table["CADENCENO"], np.int32),
                    np.asarray(table["QUALITY"], np.int32),
                    flux,
                    np.asarray(table["FLUX_ERR"], np.float32),
                    np.broadcast_to(marks & _PIPELINE_APERTURE > 0, flux.shape[1:]),
                    units[0].header.copy(),
                    {card: header[card] for card in _TIME_CARDS if card in header},
                )
        except (OSError, EOFError, LookupError, TypeError, ValueError, zlib.error) as error:
            raise ValueError(
                f"{path} is damaged, or not a Kepler, K2 or TESS pixel file "
                f"({str(error).split('. ')[0]}). Pass the target pixel file or cutout."
            ) from None


def write_light_curve(
    columns: Mapping[str, Any], aperture: npt.NDArray[np.bool_], source: PixelFile, path: Path
) -> None:
    """Write the columns as the mission's light curves are laid out, whole or not at all."""
    fits = _fits()
    header = source.header.copy()
    for card in _STALE_CARDS:
        header.remove(card, ignore_missing=True)
    # lightkurve picks its reader by the word LightCurve here and by the telescope.
    header.update(CREATOR="jaxstats LightCurve", ORIGIN="jaxstats", JAXSFMT=_FORMAT)
    layout = [(name, values.dtype) for name, values in columns.items()]
    table = fits.BinTableHDU(np.rec.fromarrays(list(columns.values()), layout))
    table.header.update(source.time_cards, EXTNAME="LIGHTCURVE")
    for column in table.columns:
        if "FLUX" in column.name:
            column.unit = "e-/s"
    marks = fits.ImageHDU((1 + _PIPELINE_APERTURE * aperture).astype(np.int32), name="APERTURE")
    with atomic_path(path) as scratch:
        units = fits.HDUList([fits.PrimaryHDU(header=header), table, marks])
        units.writeto(scratch, output_verify="silentfix+ignore", checksum=True)


def _fits() -> Any:
    return require_extra("astro", "astropy.io.fits")
