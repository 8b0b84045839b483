"""`jaxstats denoise` on many simulated light curves."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from typer.testing import CliRunner

from jaxstats.cli.main import app

pytestmark = pytest.mark.end_to_end

STARS, CADENCES = 40, 600
ROWS = np.arange(CADENCES)
TRANSIT = abs(ROWS - 400) < 10


@pytest.fixture
def stars(tmp_path, rng):
    """Write stars that start at different cadences. The second holds the first's light."""
    sources = np.c_[np.exp(-ROWS / 15), np.sin(ROWS / 40), rng.normal(size=CADENCES)]
    truth = np.full((STARS, CADENCES), 1e4)
    truth[:2] -= 100 * TRANSIT
    (tmp_path / "in").mkdir()
    for star, own in enumerate(truth):
        error = np.where((star == 3) & (ROWS % 3 == 0), 500.0, 10.0)
        flux = own + error * rng.normal(size=CADENCES) + 100 * sources @ rng.normal(1, 0.5, 3)
        flags = np.where((100 + star) == ROWS, 32, 64 * (ROWS % 2))
        columns = {"TIME": 1500 + ROWS / 48 + star / 1e4, "CADENCENO": 9000 + ROWS}
        columns |= {"SAP_FLUX": flux + 1e5 * (flags == 32), "SAP_FLUX_ERR": error, "QUALITY": flags}
        table = fits.table_to_hdu(Table(columns)[star % 4 :])
        table.columns["SAP_FLUX"].unit = "e-/s"
        cards = {"TELESCOP": "TESS", "CCD": 1, "RA_OBJ": max(star, 0.99) / 2, "DEC_OBJ": 10.0}
        units = fits.HDUList([fits.PrimaryHDU(header=fits.Header(cards)), table])
        units.writeto(tmp_path / f"in/{star:02}.fits")
    return sorted((tmp_path / "in").iterdir()), truth


def denoise(*arguments):
    done = CliRunner().invoke(app, ["denoise", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.mark.parametrize("numbered", [True, False])
def test_each_star_is_corrected_on_the_distant_others(stars, tmp_path, numbered):
    paths, truth = stars
    for path in () if numbered else paths:
        with fits.open(path, "update") as units:
            units[1].data["CADENCENO"] = 0
    assert f"{STARS}/{STARS}" in denoise(*paths, "--out", tmp_path / "out")
    scores = []
    for star, path in enumerate(paths):
        curve = fits.getdata(tmp_path / "out" / path.name)
        rows = ROWS[(star % 4 <= ROWS) & (100 + star != ROWS)]
        np.testing.assert_allclose(curve["TIME"], 1500 + rows / 48 + star / 1e4, rtol=1e-12)
        wrong, precise = curve["FLUX"] - truth[star, rows], curve["SAP_FLUX_ERR"] == 10
        wrong -= wrong[precise].mean()
        assert wrong[precise].std() < 14
        scores.extend(wrong / curve["FLUX_ERR"])
        assert star > 1 or abs(wrong[TRANSIT[rows]].mean()) < 8
    assert curve.columns["FLUX"].unit == "e-/s"
    assert 0.93 < np.mean(np.abs(scores) < 1.96) < 0.97


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda path: fits.setval(path, "CCD", value=2), (), "has CCD 1, and .* has 2"),
        (lambda path: fits.delval(path, "RA_OBJ"), (), "does not say where its star is"),
        (lambda path: path.write_bytes(path.read_bytes()[:7000]), (), "damaged"),
        (str, ("--min-distance", 1e6), "lower --min-distance"),
        (str, ("--method", "ols"), "--method does not apply"),
        (str, ("--out", "in"), "would be lost"),
    ],
)
def test_bad_input_writes_nothing(stars, tmp_path, monkeypatch, spoil, options, message):
    monkeypatch.chdir(tmp_path)
    spoil(stars[0][3])
    with pytest.raises(ValueError, match=message):
        denoise(*stars[0][:5], *options, *() if "--out" in options else ("--out", "out"))
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
