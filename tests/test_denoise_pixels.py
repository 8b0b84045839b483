"""`jaxstats denoise` on simulated pixel files."""

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table

from jaxstats import LeakError
from jaxstats.pipelines.denoising.job import DenoiseJob, PixelOptions
from jaxstats.pipelines.denoising.run import denoise

TIME = 2000 + np.arange(102) / 48
TRANSIT = (TIME > 2001) & (TIME < 2001.2)


def pixel_file(path, brightness, drift=0.0, sky=0.0, wings=0.0, telescope="Kepler"):
    """Write a drifting star at row 4, column 4, with a neighbour and two spoilt cadences."""
    rows, columns = np.indices((9, 9))
    shift = drift * np.sin(40 * TIME)[:, None, None]

    def star(row, column):
        squares = (rows - row) ** 2 + (columns - column - shift) ** 2
        return 1e4 * (np.exp(-squares) + wings / (1 + squares) ** 2)

    flux = brightness[:, None, None] * star(4, 4) + star(1, 1) + star(7, 7) + sky
    flux += np.random.default_rng(0).normal(size=flux.shape)
    flux[:, 8, 0], flux[10], flux[20] = np.nan, 1e9, np.nan
    columns = {"TIME": TIME, "CADENCENO": range(102), "QUALITY": 32 * (np.arange(102) == 10)}
    table = fits.table_to_hdu(Table({**columns, "FLUX": flux, "FLUX_ERR": np.ones_like(flux)}))
    table.header["BJDREFI"] = 2454833
    marks = fits.ImageHDU(np.ones((9, 9), np.int32), name="APERTURE")
    primary = fits.PrimaryHDU(header=fits.Header({"TELESCOP": telescope, "OBJECT": "star"}))
    fits.HDUList([primary, table, marks]).writeto(path)
    return path


def test_drift_goes_and_the_transit_stays(tmp_path):
    source, said = pixel_file(tmp_path / "in.fits.gz", 1 - 0.01 * TRANSIT, drift=0.5), []
    denoise(DenoiseJob([source], tmp_path / "out.fits", masks=["2001:2001.2"]), said.append)
    assert "100 cadences; 2 flagged or empty" in said[0]
    assert "3 × 3 at row 4, column 4" in said[1]
    with fits.open(tmp_path / "out.fits") as units:
        curve, header = units["LIGHTCURVE"].data, units[0].header
        assert (header["CREATOR"], header["OBJECT"]) == ("jaxstats LightCurve", "star")
        assert units[1].header["BJDREFI"] == 2454833
        assert (units["APERTURE"].data == 3).sum() == 9
    np.testing.assert_array_equal(curve["TIME"], np.delete(TIME, [10, 20]))
    np.testing.assert_allclose(curve["SAP_FLUX_ERR"], 3)
    assert (curve["FLUX_ERR"] > 3).all()
    flux, inside = curve["FLUX"], TRANSIT[curve["CADENCENO"]]
    assert 1 - flux[inside].mean() / flux[~inside].mean() == pytest.approx(0.01, rel=0.05)
    assert flux[~inside].std() < curve["SAP_FLUX"][~inside].std() / 10


@pytest.mark.parametrize("sky", [0, 300], ids=["background subtracted", "cutout"])
def test_a_variable_star_is_refused_and_the_mean_keeps_it(tmp_path, sky):
    brightness = 1 + 0.2 * np.sin(9 * TIME)
    source = pixel_file(tmp_path / "in.fits", brightness, sky=sky, wings=1, telescope="TESS")
    with pytest.raises(LeakError, match="own signal"):
        denoise(DenoiseJob([source], tmp_path / "out.csv", masks=["2001:2001.2"]))
    assert not (tmp_path / "out.csv").exists()
    denoise(DenoiseJob([source], tmp_path / "out.csv", model={"method": "mean"}))
    curve = pd.read_csv(tmp_path / "out.csv")
    assert np.ptp(curve.flux) > 0.95 * np.ptp(curve.sap_flux)


def as_early_cutout(units):
    units[0].header.rename_keyword("TELESCOP", "MISSION")
    units[1].data["CADENCENO"] = 0
    units[2].data = np.full((9, 9), 3.0)


def as_tica_cutout(units):
    units[1].columns["FLUX"].unit = "e-"
    units[1].data["FLUX_ERR"] = 0


def as_early_kepler(units):
    units[0].header["TELESCOP"] = "Kepler"
    units[1].header["BACKAPP"] = False
    units[1].columns.change_name("TIME", "T")
    units[1].data["QUALITY"][30:90] = 128
    del units[2]


@pytest.mark.parametrize("vintage", [as_early_cutout, as_tica_cutout, as_early_kepler])
def test_every_vintage_loses_its_sky_and_keeps_its_unit_and_harmless_flags(tmp_path, vintage):
    sky = (3000 + 100 * np.cos(TIME))[:, None, None] * np.linspace(0.9, 1.1, 9)
    source = pixel_file(tmp_path / "a.fits", 1 - 0.02 * TRANSIT, sky=sky, telescope="TESS")
    with fits.open(source) as units:
        units[1].data["QUALITY"][30:90] = 64
        vintage(units)
        units.writeto(tmp_path / "in.fits")
    denoise(DenoiseJob([tmp_path / "in.fits"], tmp_path / "out.fits", masks=["2001:2001.2"]))
    curve = fits.getdata(tmp_path / "out.fits")
    np.testing.assert_array_equal(curve["CADENCENO"], np.delete(np.arange(102), [10, 20]))
    inside = TRANSIT[curve["CADENCENO"]]
    for flux in curve["FLUX"], curve["SAP_FLUX"]:
        assert 1 - flux[inside].mean() / flux[~inside].mean() == pytest.approx(0.02, rel=0.03)
    assert np.median(curve["FLUX_ERR"]) == pytest.approx(curve["FLUX"][~inside].std(), rel=0.3)
    assert curve.columns["FLUX_ERR"].unit == ("e-" if vintage is as_tica_cutout else None)


def test_flux_that_the_mission_freed_of_sky_stays_as_it_is(tmp_path):
    source = pixel_file(tmp_path / "in.fits", np.ones(102), sky=50)
    fits.setval(source, "BACKAPP", value=True, ext=1)
    denoise(DenoiseJob([source], tmp_path / "out.csv", masks=["2001:2001.2"]))
    expected = np.delete(fits.getdata(source)["FLUX"][:, 3:6, 3:6].sum((1, 2)), [10, 20])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").sap_flux, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (PixelOptions("9,4"), "inside the image of 9 rows"),
        (PixelOptions("4,4,2"), "odd size"),
        (PixelOptions(margin=3), "change --aperture or --margin"),
    ],
)
def test_a_bad_aperture_is_refused(tmp_path, options, message):
    source = pixel_file(tmp_path / "in.fits", np.ones(102))
    with pytest.raises(ValueError, match=message):
        denoise(DenoiseJob([source], tmp_path / "out.fits", pixels=options))


@pytest.mark.parametrize("kept", [0, 100, 2880, 20_000])
def test_a_truncated_file_is_refused(tmp_path, kept):
    source = pixel_file(tmp_path / "in.fits", np.ones(102))
    source.write_bytes(source.read_bytes()[:kept])
    with pytest.raises(ValueError, match="damaged, or not a Kepler"):
        denoise(DenoiseJob([source], tmp_path / "out.fits"))
