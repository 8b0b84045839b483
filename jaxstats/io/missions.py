"""What the FITS files of Kepler, K2 and TESS have in common, in all their vintages."""

import contextlib
import dataclasses
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxstats.runner.extras import require_extra

# The flags that make a cadence useless, which are those of lightkurve's default mask.
_USELESS = {
    # attitude tweak, safe mode, coarse or Earth point, desaturation, manual exclusion, detector
    # anomaly, no data, thruster firing
    "Kepler": 1 | 2 | 4 | 8 | 32 | 256 | 16384 | 65536 | 1048576,
    # attitude tweak, safe mode, coarse or Earth point, argabrightening, desaturation, manual
    # exclusion, impulsive outlier, bad calibration
    "TESS": 1 | 2 | 4 | 8 | 16 | 32 | 128 | 512 | 16384,
}
_TELESCOPES = {"kepler": "Kepler", "k2": "Kepler", "tess": "TESS"}
_EPOCHS = {2454833: "Kepler", 2457000: "TESS"}
_TIME_CARDS = ("TIMESYS", "TIMEREF", "TIMEUNIT", "TIMEDEL", "TIMEPIXR", "BJDREFI", "BJDREFF")


@dataclasses.dataclass(frozen=True, eq=False)
class Observation:
    """One target's file, apart from its fluxes. Arrays run over cadences."""

    time: npt.NDArray[np.float64]
    cadence: npt.NDArray[np.int32]  # counted from 0 if the file doesn't number them
    quality: npt.NDArray[np.int32]
    telescope: str | None  # "Kepler" for K2 too
    unit: str | None  # of the flux
    header: Any  # about the target
    time_cards: Mapping[str, Any]

    def usable(self, quality_mask: int | None) -> npt.NDArray[np.bool_]:
        """Mark the cadences with a time and none of those flags. Default: the mission's mask."""
        bits = _USELESS.get(self.telescope or "", -1) if quality_mask is None else quality_mask
        usable: npt.NDArray[np.bool_] = self.quality.astype(np.int64) & bits == 0
        return usable & np.isfinite(self.time)


def is_fits(path: Path) -> bool:
    """Say whether a name is that of a FITS file."""
    return path.name.lower().removesuffix(".gz").endswith((".fits", ".fit"))


def fits_module() -> Any:
    """Return astropy's, or say how to install it."""
    return require_extra("astro", "astropy.io.fits")


@contextlib.contextmanager
def opened(path: Path, kind: str, remedy: str) -> Iterator[Any]:
    """Yield a file's units. Any fault in reading them becomes a message that names the file."""
    fits = fits_module()
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            with fits.open(stream, memmap=False) as units:
                yield units
        except (
            OSError,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            zlib.error,
            fits.VerifyError,
        ) as error:
            raise ValueError(
                f"{path} is damaged, or not a Kepler, K2 or TESS {kind} "
                f"({str(error).split('. ')[0]}). {remedy}"
            ) from None


def column(table: Any, dtype: npt.DTypeLike, *names: str) -> npt.NDArray[Any] | None:
    """Return the first of these columns that a table has."""
    known = {name.upper() for name in table.columns.names}
    return next((np.array(table[name], dtype) for name in names if name in known), None)


def read_observation(units: Any, flux_column: str) -> Observation:
    """Read what every file has, under the names that different releases gave it."""
    table, header, primary = units[1].data, units[1].header, units[0].header.copy()
    time = column(table, np.float64, "TIME", "T")
    if time is None:
        raise ValueError("it has no TIME column")
    cadence = column(table, np.int32, "CADENCENO")
    if cadence is None or not cadence.any():
        cadence = np.arange(len(time), dtype=np.int32)
    quality = column(table, np.int32, "QUALITY", "SAP_QUALITY")
    named = (str(primary.get(card, "")).strip().lower() for card in ("TELESCOP", "MISSION"))
    telescope = next((_TELESCOPES[name] for name in named if name in _TELESCOPES), None)
    return Observation(
        time,
        cadence,
        np.zeros(len(time), np.int32) if quality is None else quality,
        telescope or _EPOCHS.get(header.get("BJDREFI")),
        table.columns[flux_column].unit,
        primary,
        {card: header[card] for card in _TIME_CARDS if card in header},
    )
