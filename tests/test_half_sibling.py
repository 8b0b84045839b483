"""The model against independent oracles. Most tests share one shape, to compile it once."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

import jaxstats
from jaxstats import core, half_sibling

POINTS, SERIES = 60, 10


def simulate(rng, points=POINTS, series=SERIES):
    """Return each series' own signal, and its measurements on one faulty scale."""
    own = 10 * rng.normal(size=(points, series))
    return own, 80 + own + 20 * rng.normal(size=(points, 1))


def error(signal, own):
    """The share of the signal's variance that is wrong. With no correction it is 4."""
    wrong = np.asarray(signal) - own
    return np.nanmean((wrong - np.nanmean(wrong, 0)) ** 2) / own.var()


def least_squares(y, X, weights):
    """Return slopes, by a weighted fit to the rows where y is known."""
    root = np.sqrt(weights * ~np.isnan(y))
    design = np.c_[X, np.ones(len(y))]
    return np.linalg.lstsq(design * root[:, None], np.nan_to_num(y) * root)[0][:-1]


def assert_same_changes(actual, expected):
    np.testing.assert_allclose(actual - actual.mean(0), expected - expected.mean(0), atol=1e-7)


def test_ols_matches_r_on_the_weights_example(reference):
    folder = reference / "halfsib/weights"
    measured, true = (pd.read_csv(folder / f"{n}.csv", index_col=0) for n in ("measured", "true"))
    baseline = pd.read_csv(folder / "baseline.csv", index_col=0).baseline
    expected = list(json.loads((folder / "expected.json").read_text())["coefficients"].values())
    out = half_sibling(measured.X1, siblings=measured.drop(columns="X1"), method="ols")
    np.testing.assert_allclose([out.intercept, *out.coef], expected, rtol=1e-9)
    residual = out.signal - out.signal.mean()
    assert ((measured.X1 - true.X1) ** 2).sum() == pytest.approx(6860.143, abs=1e-3)
    assert ((residual - (true.X1 - baseline.X1)) ** 2).sum() == pytest.approx(2041.594, abs=1e-3)


def test_ols_on_every_series_is_least_squares_on_the_others(rng):
    _, Y = simulate(rng)
    out = half_sibling(Y, method="ols")
    for j, y in enumerate(Y.T):
        design = np.c_[np.ones(len(Y)), np.delete(Y, j, 1)]
        fitted = design @ np.linalg.lstsq(design, y)[0]
        np.testing.assert_allclose(out.noise[:, j], fitted - y.mean(), atol=1e-9)


def test_ols_refuses_to_interpolate(rng):
    _, Y = simulate(rng)
    with pytest.raises(ValueError, match="erases the signal"):
        half_sibling(Y[:SERIES], method="ols")


def test_every_rule_of_kinship_mask_weight_and_covariate_enters_least_squares(rng):
    _, Y = simulate(rng)
    groups, positions = np.arange(SERIES) // 2, rng.permutation(SERIES)
    allowed, weights = rng.random((SERIES, SERIES)) < 0.9, rng.uniform(0.2, 5, Y.shape)
    mask, protect = rng.random(Y.shape) < 0.2, rng.normal(size=(POINTS, 2))
    options = {"groups": groups, "allowed": allowed, "positions": positions, "min_distance": 2}
    out = half_sibling(Y, method="ols", mask=mask, weights=weights, protect=protect, **options)
    for j, y in enumerate(Y.T):
        X = Y[:, allowed[j] & (groups != groups[j]) & (abs(positions - positions[j]) >= 2)]
        slopes = least_squares(y, np.c_[X, protect], weights[:, j] * ~mask[:, j])
        assert_same_changes(out.noise[:, j], X @ slopes[:-2])


@pytest.mark.parametrize("series", [SERIES, 70], ids=["tall", "wide"])
def test_ridge_is_scikit_learns_fit_to_the_other_folds(rng, series):
    _, Y = simulate(rng, series=series)
    groups = np.arange(series) // 20 if series > POINTS else np.arange(series)
    out, Z = half_sibling(Y, method="ridge", penalty=7.0, groups=groups), scale(Y)
    for j in (0, series - 1):
        X, expected = Z[:, groups != groups[j]], np.empty(POINTS)
        for fold in np.split(np.arange(POINTS), 5):
            model = Ridge(7.0).fit(np.delete(X, fold, 0), np.delete(Y[:, j], fold))
            expected[fold] = X[fold] @ model.coef_
        assert_same_changes(out.noise[:, j], expected)


def test_pca_with_lags_is_regression_on_the_shifted_siblings_components(rng):
    _, Y = simulate(rng)
    Z, rows = scale(Y[:, 1:]), np.arange(POINTS)
    shifted = np.hstack([Z[np.clip(rows + by, 0, POINTS - 1)] for by in (-1, 0, 1)])
    scores = PCA(4).fit_transform(shifted)
    out = half_sibling(Y[:, 0], Y[:, 1:], method="pca", components=4, folds=1, lags=1)
    assert_same_changes(out.noise, scores @ least_squares(Y[:, 0], scores, 1))


def test_mean_subtracts_the_observed_siblings_changes(rng):
    _, Y = simulate(rng)
    Y[3, 4] = np.nan
    changes = Y - np.nanmean(Y, 0)
    assert_same_changes(half_sibling(Y, method="mean").noise[:, 0], np.nanmean(changes[:, 1:], 1))


def test_kernel_removes_noise_that_no_line_can(rng):
    source = rng.uniform(-2, 2, POINTS)
    X, own = source[:, None] + 0.05 * rng.normal(size=(POINTS, 3)), 0.2 * rng.normal(size=POINTS)
    y = own + source**2
    assert error(y - X @ least_squares(y, X, 1), own) > 20
    assert error(half_sibling(y, X, method="kernel").signal, own) < 1


@given(st.integers(0, 10**6), st.sampled_from(["crossfit", "ols"]))
def test_signal_keeps_the_mean_and_ignores_units_offsets_and_order(seed, method):
    rng = np.random.default_rng(seed)
    # Equal loadings are a fact about units, so these series start with unequal ones.
    Y = simulate(rng)[1] * np.geomspace(1, 1000, SERIES)
    units = 10.0 ** rng.integers(-5, 6, SERIES) * 10.0 ** rng.choice([-250, 0, 250])
    out, order = half_sibling(Y, method=method), rng.permutation(SERIES)
    np.testing.assert_allclose(out.signal + out.noise, Y)
    np.testing.assert_allclose(out.signal.mean(0), Y.mean(0))
    moved = half_sibling(((Y + 1000) * units)[:, order], method=method)
    np.testing.assert_allclose(moved.signal / units[order] - 1000, out.signal[:, order])


@given(st.integers(0, 10**6), st.floats(0.01, 0.1))
def test_missing_values_stay_missing_and_in_place(seed, share):
    rng = np.random.default_rng(seed)
    own, Y = simulate(rng)
    Y[rng.random(Y.shape) < share] = np.nan
    Y[7] = np.nan
    signal = half_sibling(Y).signal
    np.testing.assert_array_equal(np.isnan(signal), np.isnan(Y))
    assert error(signal, own) < 0.3


def test_values_that_cannot_be_corrected_become_nan_with_a_warning(rng):
    _, Y = simulate(rng)
    Y[5, 1:] = Y[2:, 9] = np.nan
    with pytest.warns(UserWarning, match="became NaN") as notes:
        out = half_sibling(Y)
    assert "series 9" in str(notes[0].message)
    assert "rows (from 0): 5" in str(notes[1].message)
    assert np.isnan(out.signal[5, 0])
    assert np.isfinite(out.signal[6:, :9]).all()


def test_an_outlier_stays_in_its_own_series(rng):
    own, Y = simulate(rng)
    spike = np.zeros_like(Y)
    spike[10, 0] = 5000
    assert error(half_sibling(Y + spike).signal - spike, own) < 0.2
    assert error(half_sibling(Y + spike, method="ols").signal - spike, own) > 10


def test_constant_and_copied_series_do_not_spoil_the_others(rng):
    own, Y = simulate(rng)
    Y[:, 0], Y[:, 1] = 3.0, Y[:, 2]
    with pytest.warns(UserWarning, match="series 2 is a copy of series 1"):
        signal = half_sibling(Y).signal
    np.testing.assert_array_equal(signal[:, 0], 3.0)
    assert error(signal[:, 2:], own[:, 2:]) < 0.3


def test_masked_rows_are_corrected_and_never_fitted(rng):
    own, Y = simulate(rng)
    mask = np.arange(POINTS) // 10 == 2
    plain, dipped = (half_sibling(Y[:, 0] - d * mask, Y[:, 1:], mask=mask) for d in (0, 30))
    np.testing.assert_allclose(dipped.noise, plain.noise, atol=1e-8)
    assert error(plain.signal[mask], own[mask, 0]) < error(Y[mask, 0], own[mask, 0]) / 4


def test_new_rows_are_corrected_by_slopes_that_they_do_not_change(rng):
    _, Y = simulate(rng)
    fit = half_sibling(Y, method="ols")
    new = simulate(rng, 5)[1]
    np.testing.assert_allclose(fit.correct(new), new - (new - Y.mean(0)) @ fit.coef)
    with pytest.raises(ValueError, match="the fit had 10"):
        fit.correct(new[:, :4])


def test_diagnostics_and_plot_carry_the_labels(rng):
    Y = pd.DataFrame(simulate(rng)[1], pd.date_range("2024", periods=POINTS), list("abcdefghij"))
    fit = half_sibling(Y)
    assert fit.signal.index.equals(Y.index)
    pd.testing.assert_series_equal(fit.diagnostics.noise_before, Y.std(), check_names=False)
    np.testing.assert_allclose(fit.diagnostics.noise_after, fit.signal.std())
    assert fit.diagnostics.signal_kept.between(0.9, 1.1).all()
    before, after = fit.plot("c").axes[0].lines
    np.testing.assert_allclose([before.get_ydata(), after.get_ydata()], [Y.c, fit.signal.c])


def test_survival_is_what_least_squares_leaves_of_an_injected_signal(rng):
    (_, Y), injected = simulate(rng), np.zeros((POINTS, SERIES))
    injected[:, 0] = wave = scale(np.sin(np.arange(POINTS) / 4))
    left = wave - Y[:, 1:] @ least_squares(wave, Y[:, 1:], 1)
    kept = half_sibling(Y, method="ols").survival(injected)
    assert kept[0] == pytest.approx(left @ wave / POINTS)


def test_leading_components_give_way_to_all_when_there_are_many_sources(rng):
    own = rng.normal(size=(400, 130))
    for sources, most in ((2, 0.05), (50, 1.5)):
        Y = own + 3 * rng.normal(size=(400, sources)) @ rng.normal(size=(sources, 130))
        assert error(half_sibling(Y).signal, own) < most


def test_core_works_under_jit_and_vmap_in_single_precision(rng):
    batch = np.stack([simulate(rng)[1] for _ in range(3)])
    batch[1, 4, 4], batch[2, 0, 0] = np.nan, np.inf
    out = jax.jit(jax.vmap(core.half_sibling))(batch)
    assert out.signal.dtype == np.float32
    assert out.status.tolist() == [core.Status.OK, core.Status.OK, core.Status.NONFINITE]
    expected = [half_sibling(Y).signal for Y in batch[:2]]
    np.testing.assert_allclose(out.signal[:2], expected, atol=0.01)


def test_siblings_that_hold_the_targets_own_light_are_refused(rng):
    star = 1e5 * (1 + 0.2 * np.sin(np.arange(POINTS) / 3))
    sky, mask = 300 + rng.normal(size=(POINTS, 9)), np.zeros(POINTS, bool)
    with pytest.raises(jaxstats.LeakError, match="own signal"):
        half_sibling(star, sky + 3e-4 * star[:, None], mask=mask)
    clouded = half_sibling(star, sky * star[:, None] / 1e5, mask=mask)
    assert clouded.signal.std() < 0.05 * star.std()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "binomial"}, "family must be one of"),
        ({"family": "poisson", "Y": -np.eye(9)}, "negative at index"),
        ({"shared": ["a", None] * 30}, "shared has missing values"),
        ({"method": "lasso"}, "must be one of"),
        ({"method": "ols", "penalty": 1}, "has no penalty"),
        ({"components": 2}, 'belongs to method "pca"'),
        ({"folds": 1}, "holds nothing out"),
        ({"mask": np.arange(POINTS)}, "only True and False"),
        ({"weights": -np.ones(POINTS)}, "must not be negative"),
        ({"protect": np.ones(3)}, "Lengths differ"),
        ({"groups": ["a", None] * 5}, "no label for 1, 3"),
        ({"positions": np.arange(SERIES)}, "go together"),
        ({"allowed": np.ones((2, 2))}, r"shape \(10, 10\)"),
        ({"lags": POINTS}, "less than half"),
        ({"Y": np.full((9, 3), np.inf)}, "infinite at index"),
        ({"Y": np.arange(9.0)}, "single series"),
        ({"Y": np.arange(9.0), "siblings": np.arange(9.0)}, "also in Y"),
        ({"Y": np.ones((5, 5001)), "method": "kernel"}, "limit of 5,000"),
        ({"Y": np.ones((20_000, 50)), "lags": 9000}, "GB of memory"),
    ],
)
def test_bad_input_names_its_cause(rng, options, message):
    with pytest.raises(ValueError, match=message):
        half_sibling(**{"Y": simulate(rng)[1], **options})
