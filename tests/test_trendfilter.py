"""Change points, against SuSiE on the matrix of steps written out."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxstats
from jaxstats import core
from tests.oracles import members


@given(st.integers(0, 10**6), st.integers(20, 64))
def test_the_fit_is_that_of_the_steps_written_out(seed, n):
    rng = np.random.default_rng(seed)
    y = 7 + np.sort(rng.integers(0, 3, n)) * rng.uniform(1, 3) + rng.normal(size=n)
    fixed = {"estimate_residual_variance": False, "residual_variance": 1, "max_iter": 2000}
    X = -np.triu(np.ones((n, n)))
    # By default they start apart, and may end at different optima.
    fixed["model_init"] = jaxstats.susie(X, y, standardize=False, L=1, **fixed)
    fit, plain = (
        jaxstats.susie_trendfilter(y, **fixed),
        jaxstats.susie(X, y, standardize=False, **fixed),
    )
    for name in ("pip", "coef", "intercept", "elbo"):
        np.testing.assert_allclose(getattr(fit, name), getattr(plain, name), atol=1e-6)
    assert members(fit) == members(plain)
    for measure in ("purity", "mean_purity", "coverage"):
        ours, theirs = (sorted(getattr(s, measure) for s in each.sets) for each in (fit, plain))
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.optimised
@pytest.mark.slow
def test_a_long_series_needs_no_square_matrix(rng):
    changes = np.array([20_000, 61_234])
    y = 0.5 * (np.arange(100_000)[:, None] > changes).sum(1) + rng.normal(size=100_000)
    found = members(jaxstats.susie_trendfilter(y, L=3))
    assert len(found) == 2
    assert all(min(s) <= at <= max(s) < at + 200 for at, s in zip(changes, found, strict=True))


@pytest.mark.parametrize("noise", [0.1, 1e-2, 1e-4, 1e-7, 0])
@pytest.mark.parametrize("levels", [[0, 2, 1], [3, 0, 1, 5, 2, 3, 0]])
def test_clean_steps_get_one_set_each_in_few_sweeps(rng, levels, noise):
    y = np.repeat(levels, 30) + noise * rng.normal(size=30 * len(levels))
    fit = jaxstats.susie_trendfilter(y, max_iter=30)
    assert members(fit) == [(at,) for at in range(29, len(y) - 1, 30)]
    np.testing.assert_allclose(fit.coef[29:-1:30], np.diff(levels), atol=noise + 1e-4)


def test_no_change_is_put_where_its_prior_weight_is_zero(rng):
    y = np.repeat([0, 3.0], 30) + rng.normal(size=60)
    fit = jaxstats.susie_trendfilter(y, prior_weights=np.arange(60) != 29)
    assert fit.pip[29] == fit.coef[29] == 0
    assert fit.pip[25:34].sum() > 0.9


def test_labels_many_series_and_repeated_values():
    days = pd.date_range("2020-01-01", periods=40)
    series = pd.DataFrame({"exact": np.repeat([1.0, 3], 20), "late": np.arange(40) > 30}, days)
    fits = jaxstats.susie_trendfilter(series)
    assert [[s.names for s in fit.sets] for fit in fits] == [[[days[19]]], [[days[30]]]]
    assert fits["exact"].coef[19] == pytest.approx(2, rel=1e-3)


@pytest.mark.usefixtures("x64")
def test_a_batch_in_the_core_equals_the_everyday_fits(rng):
    Y = np.repeat([0, 3.0], 25) + rng.normal(size=(3, 50))
    batch = jax.jit(jax.vmap(core.susie_trendfilter))(Y)
    np.testing.assert_allclose(batch.pip, jaxstats.susie_trendfilter(Y.T).pip, atol=1e-6)


@pytest.mark.parametrize(
    ("y", "order", "message"),
    [([1, 2, 3], 1, "order must be 0"), ([1, np.nan, 3], 0, "NaN"), ([1, 1, 1], 0, "constant")],
)
def test_faulty_series_are_refused(y, order, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.susie_trendfilter(y, order)
