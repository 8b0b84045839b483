"""The simulator's moments, and the promises of the bundled half-sibling studies."""

import jax
import numpy as np
import pytest

import jaxstats
from jaxstats.study.declaration import load_study
from jaxstats.study.kinds.series import SeriesData

pytestmark = pytest.mark.end_to_end


def draws(simulate, count):
    with jax.enable_x64(True):
        return jax.device_get(
            jax.jit(jax.vmap(simulate))(jax.random.split(jax.random.key(0), count))
        )


def scores(study, label, count, **options):
    """Score a bundled condition in NumPy. Compiling a whole study takes too long for a test."""
    (condition,) = (c for c in load_study(study).conditions if c.label["condition"] == label)
    sample = draws(condition.simulate, count)
    signal = np.array([jaxstats.half_sibling(Y, **options).signal for Y in sample.measured])
    estimate, centered = (x - x.mean(1, keepdims=True) for x in (signal, sample.changes))
    kept = (estimate * centered).sum() / (centered**2).sum()
    return ((estimate - sample.changes) ** 2).sum(1).mean(), kept


@pytest.mark.parametrize(
    ("label", "count", "most", "least_kept"),
    [
        ("10 series, 20 points", 500, 450, 0.95),
        ("20 series, 20 points", 300, 400, 0.95),
        ("200 series, 20 points", 100, 275, 0.95),
        ("10 series, 20 points, two sources", 1000, 1200, 0.95),
        ("60 series, 200 points, slow signals", 20, 7800, 0.8),
        ("no shared noise", 500, 150, 0.97),  # centring alone costs 100
    ],
)
@pytest.mark.optimised
@pytest.mark.slow(
    "20 series, 20 points-300-400-0.95",
    "200 series, 20 points-100-275-0.95",
    "60 series, 200 points, slow signals-20-7800-0.8",
    "10 series, 20 points, two sources-1000-1200-0.95",
)
def test_the_default_meets_its_targets(label, count, most, least_kept):
    error, kept = scores("halfsib-quality", label, count)
    assert error <= most
    assert kept >= least_kept


@pytest.mark.parametrize("noise", ["a glitch", "a step", "a settling ramp"])
@pytest.mark.optimised
@pytest.mark.slow("a step", "a settling ramp")
def test_confined_noise_goes_as_well_as_by_least_squares(noise):
    condition = "halfsib-quality", f"20 series, 500 points, {noise}", 5
    error, kept = scores(*condition)
    assert error < 1.5 * scores(*condition, method="ols")[0]
    assert kept > 0.98


@pytest.mark.slow
def test_groups_keep_what_a_shared_diet_does():
    diet = "halfsib-assumptions", "each half shares a diet", 100
    assert scores(*diet)[1] < 0.7
    assert scores(*diet, groups=np.arange(10) // 5)[1] > 0.95


def test_simulated_series_have_the_declared_moments():
    source = {"sd": 2, "mean": 5, "trend": 6, "loadings": "uniform", "loading_spread": 0.6}
    signal = {"signal_sd": 3, "signal_autocorrelation": 0.8, "signal_trend": 4, "trending": 1}
    data = SeriesData(kind="series", series=2, points=5, sources=[source], **signal)
    sample, ramp = draws(data.build()[0], 100_000), np.linspace(-0.5, 0.5, 5)
    np.testing.assert_allclose(sample.changes.mean(0), np.outer(ramp, [4, 0]), atol=0.04)
    apart = abs(np.arange(5) - np.arange(5)[:, None])
    np.testing.assert_allclose(np.cov(sample.changes[..., 1].T), 9 * 0.8**apart, atol=0.15)
    noise = sample.measured - sample.changes
    np.testing.assert_allclose(noise.mean(0)[:, 0], 5 + 6 * ramp, atol=0.04)
    own = (4 + 5**2) * 0.6**2 / 3
    np.testing.assert_allclose(np.cov(noise[:, 2].T), 4 + own * np.eye(2), atol=0.15)


def declared(tmp_path, method):
    path = tmp_path / "study.toml"
    path.write_text(
        '[data]\nkind = "series"\nseries = 6\npoints = 6\nsignal_sd = 1\nnoise_sd = 1\n'
        f'[methods.mine]\nmodel = "half_sibling"\n{method}\n'
    )
    return path


def test_the_table_says_where_ols_refuses(tmp_path):
    printed = " ".join(
        str(jaxstats.run_study(declared(tmp_path, 'method = "ols"'), replicates=3)).split()
    )
    assert "no answer" in printed
    assert "erases the signal" in printed


@pytest.mark.parametrize(
    ("method", "message"),
    [("use_groups = true", "one group"), ('method = "ols"\npenalty = 1', "has no penalty")],
)
def test_a_faulty_method_is_named(tmp_path, method, message):
    with pytest.raises(ValueError, match=rf"methods\.mine.*{message}"):
        jaxstats.run_study(declared(tmp_path, method))
