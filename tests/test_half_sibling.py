import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxstats
from jaxstats import core


def shared_noise(rng, points=30, series=6):
    return 80 + 10 * rng.normal(size=(points, series)) + 20 * rng.normal(size=(points, 1))


def test_ols_matches_r_on_the_weights_example(reference):
    folder = reference / "halfsib/weights"
    measured, true = (pd.read_csv(folder / f"{n}.csv", index_col=0) for n in ("measured", "true"))
    baseline = pd.read_csv(folder / "baseline.csv", index_col=0).baseline
    expected = list(json.loads((folder / "expected.json").read_text())["coefficients"].values())
    out = jaxstats.half_sibling(measured.X1, siblings=measured.drop(columns="X1"), method="ols")
    np.testing.assert_allclose([out.intercept, *out.coef], expected, rtol=1e-9)
    residual = out.signal - out.signal.mean()
    assert ((measured.X1 - true.X1) ** 2).sum() == pytest.approx(6860.143, abs=1e-3)
    assert ((residual - (true.X1 - baseline.X1)) ** 2).sum() == pytest.approx(2041.594, abs=1e-3)


def test_ols_on_every_series_is_least_squares_on_the_others(rng):
    Y = shared_noise(rng)
    out = jaxstats.half_sibling(Y, method="ols")
    for j, y in enumerate(Y.T):
        design = np.c_[np.ones(len(Y)), np.delete(Y, j, 1)]
        fitted = design @ np.linalg.lstsq(design, y)[0]
        np.testing.assert_allclose(out.noise[:, j], fitted - y.mean(), atol=1e-9)


@given(st.integers(0, 10**6), st.sampled_from(["crossfit", "ols"]))
def test_signal_keeps_the_mean_and_ignores_units(seed, method):
    rng = np.random.default_rng(seed)
    Y, units = shared_noise(rng), 10.0 ** rng.integers(-5, 6, 6)
    out = jaxstats.half_sibling(Y, method=method)
    np.testing.assert_allclose(out.signal + out.noise, Y)
    np.testing.assert_allclose(out.signal.mean(0), Y.mean(0))
    np.testing.assert_allclose(
        jaxstats.half_sibling(Y * units, method=method).signal / units, out.signal
    )


@pytest.mark.usefixtures("x64")
def test_core_works_under_jit_and_vmap(rng):
    batch = np.stack([shared_noise(rng) for _ in range(3)])
    signals = jax.jit(jax.vmap(lambda Y: core.half_sibling(Y).signal))(batch)
    np.testing.assert_allclose(signals, [jaxstats.half_sibling(Y).signal for Y in batch])


def test_ols_refuses_to_interpolate(rng):
    with pytest.raises(ValueError, match="erases the signal"):
        jaxstats.half_sibling(shared_noise(rng, 10, 10), method="ols")
