"""Read the missions' light curves, and write ones that lightkurve opens."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxstats.io.missions import Observation, column, fits_module, opened, read_observation
from jaxstats.io.pixels import PIPELINE_APERTURE

_FORMAT = 1
_STALE_CARDS = ("CHECKSUM", "DATASUM", "NEXTEND", "PROCVER", "FILEVER", "DATE")


@dataclasses.dataclass(frozen=True, eq=False)
class LightCurve(Observation):
    """One star's aperture photometry, before any correction."""

    flux: npt.NDArray[Any]
    error: npt.NDArray[Any]  # NaN or 0 where the file gives none
    sky_position: tuple[float, float]  # right ascension and declination in degrees, or NaN
    pixel_position: tuple[float, float]  # on the detector, or NaN


def read_light_curve(path: Path) -> LightCurve:
    """Read SAP_FLUX, or else FLUX."""
    with opened(path, "light curve", "Pass many light curves, or one pixel file.") as units:
        table, header = units[1].data, units[0].header
        name = "SAP_FLUX" if "SAP_FLUX" in map(str.upper, table.columns.names) else "FLUX"
        if table[name].ndim != 1:
            raise ValueError("it holds images")
        flux = np.array(table[name], np.result_type(table[name].dtype.type, np.float32))
        error = column(table, flux.dtype, f"{name}_ERR")
        sky = _number(header.get("RA_OBJ")), _number(header.get("DEC_OBJ"))
        pixel = _centre(table, "MOM_CENTR1"), _centre(table, "MOM_CENTR2")
        return LightCurve(
            **vars(read_observation(units, name)),
            flux=flux,
            error=np.zeros_like(flux) if error is None else error,
            sky_position=sky,
            pixel_position=pixel,
        )


def corrected_columns(
    source: Observation,
    rows: npt.NDArray[Any],
    raw: npt.NDArray[Any],
    raw_error: npt.NDArray[Any],
    flux: npt.NDArray[Any],
    correction_error: npt.NDArray[Any],
) -> dict[str, Any]:
    """Lay out the corrected `rows` as the mission's light curves are."""
    stated = np.isfinite(raw_error) & (raw_error > 0)
    error = np.hypot(raw_error, correction_error)
    if not stated.all():  # the scatter from point to point, which holds both kinds of error
        steps = np.abs(np.diff(flux[np.isfinite(flux)]))
        error = np.where(stated, error, np.maximum(1.0484 * np.median(steps), correction_error))
    return {
        "TIME": source.time[rows],
        "CADENCENO": source.cadence[rows],
        "FLUX": flux,
        "FLUX_ERR": error,
        "SAP_FLUX": raw,
        "SAP_FLUX_ERR": np.where(stated, raw_error, np.nan),
        "SAP_QUALITY" if source.telescope == "Kepler" else "QUALITY": source.quality[rows],
    }


def write_light_curve(
    columns: Mapping[str, Any],
    aperture: npt.NDArray[np.bool_] | None,
    source: Observation,
    path: Path,
) -> None:
    """Write the columns with the source's headers and units."""
    fits = fits_module()
    header = source.header.copy()
    for card in _STALE_CARDS:
        header.remove(card, ignore_missing=True)
    # lightkurve picks its reader by the word LightCurve here and by the telescope.
    header.update(CREATOR="jaxstats LightCurve", ORIGIN="jaxstats", JAXSFMT=_FORMAT)
    if source.telescope:
        header["TELESCOP"] = source.telescope
    layout = [(name, values.dtype) for name, values in columns.items()]
    table = fits.BinTableHDU(np.rec.fromarrays(list(columns.values()), layout))
    table.header.update(source.time_cards, EXTNAME="LIGHTCURVE")
    for each in table.columns:
        if "FLUX" in each.name and source.unit:
            each.unit = source.unit
    units = fits.HDUList([fits.PrimaryHDU(header=header), table])
    if aperture is not None:
        marks = (1 + PIPELINE_APERTURE * aperture).astype(np.int32)
        units.append(fits.ImageHDU(marks, name="APERTURE"))
    units.writeto(path, output_verify="silentfix+ignore", checksum=True)


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float) else np.nan


def _centre(table: Any, name: str) -> float:
    values = column(table, np.float64, name)
    known = np.zeros(0) if values is None else values[np.isfinite(values)]
    return float(np.mean(known)) if len(known) else np.nan
