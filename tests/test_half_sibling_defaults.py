"""The default against known truth, on data that would mislead a plain cross-fit."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxstats import half_sibling
from jaxstats.api.siblings import dependence

POINTS, SERIES = 500, 20
ROWS = np.arange(POINTS)
SHAPES = {
    "spike": lambda at: at == ROWS,
    "glitch": lambda at: abs(ROWS - at) <= 2,
    "step": lambda at: at <= ROWS,
    "ramp": lambda at: (at <= ROWS) * np.exp(-abs(ROWS - at) / 12),
}


def simulate(rng, points=POINTS, series=SERIES):
    own = rng.normal(size=(points, series))
    return own, 50 + own + 5 * rng.normal(size=(points, 1)) * rng.uniform(0.5, 1.5, series)


def error(signal, own):
    return np.sqrt(np.nanvar(np.asarray(signal) - own, 0).mean())


@given(st.sampled_from(list(SHAPES)), st.integers(2, POINTS - 3), st.floats(0, 2.5))
def test_noise_in_one_stretch_goes_wherever_it_lies(shape, at, decades):
    rng = np.random.default_rng(at)
    own, Y = simulate(rng)
    Y += 10**decades * np.outer(SHAPES[shape](at), rng.normal(0.5, 1, SERIES))
    assert error(half_sibling(Y).signal, own) < 1.5 * error(
        half_sibling(Y, method="ols").signal, own
    )


@pytest.mark.parametrize("depth", [2, 10, 200])
def test_a_transit_in_one_series_is_kept(rng, depth):
    _, Y = simulate(rng)
    Y += 100 * np.outer(SHAPES["glitch"](100), rng.normal(size=SERIES))
    transit = np.outer(abs(ROWS - 350) < 10, -depth * (np.arange(SERIES) == 0))
    assert half_sibling(Y).survival(transit)[0] == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_one_more_target_changes_little(rng):
    own, Y = simulate(rng)
    eight, nine = (half_sibling(Y[:, :count], Y[:, 9:]).signal[:, :8] for count in (8, 9))
    assert error(eight, nine) < error(eight, own[:, :8]) / 20


@pytest.mark.parametrize("unit", [1e-250, 1e250])
def test_a_common_unit_changes_nothing(rng, unit):
    Y = rng.normal(size=(60, 10)) + 2 * rng.normal(size=(60, 1))
    fit, scaled = half_sibling(Y), half_sibling(Y * unit)
    np.testing.assert_allclose(scaled.signal / unit, fit.signal, atol=1e-9)
    np.testing.assert_allclose(scaled.diagnostics.noise_after / unit, fit.diagnostics.noise_after)
    np.testing.assert_allclose(scaled.diagnostics.signal_kept, fit.diagnostics.signal_kept)


def test_a_shared_trend_stays_if_it_is_named_and_its_loss_is_reported_if_not(rng):
    (own, Y), trend = simulate(rng, 70, 10), pd.Series(np.linspace(-1, 1, 70), name="age")
    effect = np.outer(trend, rng.uniform(8, 12, 10))
    old, new = slice(60), slice(60, 70)
    fit = half_sibling((Y + effect)[old], shared=trend[old])
    plain = half_sibling(Y[old], shared=trend[old])
    np.testing.assert_allclose(fit.signal - plain.signal, effect[old], atol=1e-8)
    np.testing.assert_allclose(trend[old] @ fit.noise, 0, atol=1e-8)
    later = fit.correct((Y + effect)[new], shared=trend[new].to_numpy())
    assert error(later - effect[new], own[new]) < 0.6
    with pytest.warns(UserWarning, match="'age' was removed.*pass it as shared"):
        half_sibling((Y + effect)[old], protect=trend[old])


MADE = {
    "copy": lambda Y: Y[:, 3],
    "other units": lambda Y: (1.8 * Y[:, 3] + 32).round(1),
    "total": lambda Y: Y.sum(1),
    "sum of two": lambda Y: Y[:, 3] + Y[:, 7],
    "rounded mean": lambda Y: Y[:, 2:6].mean(1).round(2),
    "single precision": lambda Y: Y[:, 2:6].astype(np.float32).mean(1),
}


@pytest.mark.parametrize("place", [0, 10])
@pytest.mark.parametrize("made", MADE)
def test_a_column_made_from_others_is_left_out(rng, made, place):
    own, Y = simulate(rng, 60, 10)
    table = np.insert(Y.round(2), place, MADE[made](Y.round(2)), 1)
    with pytest.warns(UserWarning, match="is a copy of|is made from"):
        signal = half_sibling(table).signal
    assert error(np.delete(signal, place, 1), own) < 1.05 * error(half_sibling(Y).signal, own)


def test_of_several_copies_the_fullest_stays(rng):
    _, Y = simulate(rng, 60, 10)
    gappy = np.where(np.arange(60) % 7, 2 * Y[:, 0], np.nan)
    with pytest.warns(UserWarning, match="is a copy of"):
        signal = half_sibling(np.c_[gappy, Y, Y[:, 0]]).signal
    expected = half_sibling(Y).signal
    np.testing.assert_allclose(signal[:, 1:11], expected)
    np.testing.assert_allclose(
        signal[:, [0, 11]], np.c_[0 * gappy + 2 * expected[:, 0], expected[:, 0]]
    )


def test_a_separate_sibling_made_from_the_target_is_left_out(rng):
    _, Y = simulate(rng, 60, 10)
    with pytest.warns(UserWarning, match="sibling 9 is made from series 0"):
        fit = half_sibling(Y[:, 0], np.c_[Y[:, 1:], Y[:, :4].mean(1)], method="ols")
    expected = half_sibling(Y[:, 0], Y[:, 1:], method="ols")
    np.testing.assert_allclose(fit.signal, expected.signal)
    np.testing.assert_allclose(fit.coef, [*expected.coef, 0])


@pytest.mark.parametrize(
    "spoil", [lambda Y: Y / Y.sum(1, keepdims=True), lambda Y: np.c_[Y, Y[:, 0] - Y[:, 1]]]
)
def test_a_relation_without_a_clear_culprit_is_refused(rng, spoil):
    with pytest.raises(ValueError, match="is computed from the others"):
        half_sibling(spoil(simulate(rng, 60, 10)[1]))


@given(st.integers(0, 10**6), st.integers(30, 300), st.floats(0, 0.08))
def test_a_mean_is_found_among_gaps(seed, points, share):
    rng = np.random.default_rng(seed)
    Y = simulate(rng, points, 12)[1]
    Y[:, 5] = Y[:, [1, 2, 9]].mean(1)
    Y[rng.random(Y.shape) < share] = np.nan
    assert dependence.first_sum(Y).columns.tolist() == [1, 2, 5, 9]


@given(st.integers(0, 10**6), st.integers(8, 20), st.sampled_from([[0, 7], [2, 3, 4], range(14)]))
def test_a_plain_sum_is_found_in_few_rows(seed, points, parts):
    Y = simulate(np.random.default_rng(seed), points, 14)[1].round(2)
    found = dependence.first_sum(np.c_[Y, Y[:, parts].sum(1)])
    assert found.columns.tolist() == [*parts, 14]


@given(st.integers(0, 10**6), st.integers(6, 100), st.integers(4, 300), st.integers(0, 3))
def test_measured_series_are_never_taken_for_made_ones(seed, points, series, decimals):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(np.exp(rng.normal(size=series) + 1.5 * rng.normal(size=(points, 1))))
    with warnings.catch_warnings(action="error"):
        for Y in simulate(rng, points, series)[1].round(decimals), counts * 1.0:
            assert list(dependence.copies(Y)) == []
            assert dependence.first_sum(Y) is None
