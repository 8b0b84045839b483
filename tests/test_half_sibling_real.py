"""The default on real data."""

import numpy as np
import pytest
from scipy.signal import savgol_filter

from benchmarks import real_data
from jaxstats import LeakError, half_sibling

pytestmark = pytest.mark.end_to_end


@pytest.fixture
def real(reference):
    return reference / "halfsib/real"


def test_wasp43_keeps_its_depth_and_beats_lightkurves_scatter(real):
    depth, scatter = real_data.wasp43(real)
    assert 2.58 < depth < 2.72
    assert scatter <= 2622


def test_k2_is_quiet(real):
    flux = half_sibling(*real_data.photometry(real / real_data.K2, 5, 7)[1:]).signal
    # CDPP as lightkurve defines it, but without its clipping of outliers, which only lowers it.
    means = np.convolve(flux / savgol_filter(flux, 101, 2), np.ones(13) / 13, "valid")
    assert 1e6 * means.std() < 1500
    assert real_data.point_to_point(flux) < 2287


@pytest.mark.parametrize("days", [3 / 24, 2])
def test_k2_keeps_dips(real, days):
    assert real_data.dips_kept(real, days, 3).mean() > 0.98


def test_the_tess_star_is_refused(real):
    with pytest.raises(LeakError, match="own signal"):
        half_sibling(*real_data.photometry(real / real_data.TESS, 5, 5)[1:])


def test_gse5859_loses_its_batches_and_keeps_sex(real):
    by_month, chromosome_y, injected = real_data.gse5859(real)
    assert by_month <= 0.08
    assert chromosome_y >= 0.95
    assert injected >= 0.9
