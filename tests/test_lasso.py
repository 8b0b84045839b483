import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LassoCV

import jaxstats
from jaxstats import core
from tests import oracles, transformations


@pytest.mark.parametrize("name", ["two_variable", "correlated", "wide"])
def test_matches_cv_glmnet(reference, name):
    data = np.load(reference / f"lasso/{name}.npz")
    fit = jaxstats.cv_lasso(data["X"], data["y"], foldid=data["foldid"])
    shared = jaxstats.cv_lasso(
        data["X"], data["y"], foldid=data["foldid"], lambda_path=data["lambda_path"]
    )
    np.testing.assert_allclose(fit.lambda_path, data["lambda_path"], rtol=1e-10)
    np.testing.assert_allclose(fit.coef_path, data["coef_path_tight"], atol=1e-7)
    for key in ("intercept_path", "coef_min", "coef_1se", "intercept_min", "intercept_1se"):
        np.testing.assert_allclose(getattr(fit, key), data[key], atol=1e-3)  # glmnet's own error
    for ours, suffix in ((fit, ""), (shared, "_shared")):
        for key in ("lambda_min", "lambda_1se"):
            assert getattr(ours, key) == pytest.approx(data[key + suffix], rel=1e-10)
        for key in ("cvm", "cvsd"):
            np.testing.assert_allclose(getattr(ours, key), data[key + suffix], atol=1e-3)


def assert_optimal(X, y, fit, scale):
    residuals = y - fit.intercept_path[:, None] - fit.coef_path @ X.T
    gradient = residuals @ X / len(y)
    bound = fit.lambda_path[:, None] * scale
    assert (np.abs(gradient) <= bound + 1e-8).all()
    active = np.abs(fit.coef_path) > 1e-10
    np.testing.assert_allclose(
        gradient[active], (bound * np.sign(fit.coef_path))[active], atol=1e-8
    )
    np.testing.assert_allclose(residuals.mean(1), 0, atol=1e-10)


@given(st.integers(0, 10**6), st.sampled_from([(60, 20), (30, 70), (80, 400), (120, 90)]))
def test_every_solution_meets_the_optimality_conditions(seed, shape):
    rng = np.random.default_rng(seed)
    X = oracles.genotypes(rng, *shape)  # with ties and identical columns
    y = oracles.trait(rng, X, explained=0.6)[0]
    X[:, 0], X[:, 1] = 3, X[:, 2] - X[:, 3]
    assert_optimal(X, y, jaxstats.cv_lasso(X, y), X.std(0))


def test_a_long_path_on_which_many_variables_leave_stays_exact(rng):
    X, y = rng.normal(size=(80, 400)).cumsum(1), rng.normal(size=80)
    fit = jaxstats.cv_lasso(X, y, lambda_path=np.geomspace(1, 1e-5, 400))
    assert_optimal(X, y, fit, X.std(0))
    assert np.diff(fit.coef_path != 0, axis=0).sum() > 160  # so the history starts afresh


@pytest.mark.parametrize(("nfolds", "p"), [(4, 6), (20, 6), (10, 100), (4, 200)])
def test_held_out_error_matches_scikit_learn(rng, nfolds, p):
    X = rng.normal(size=(40, p)) * (1 + np.arange(p) % 6)
    y, penalties = X[:, 0] + rng.normal(size=40), np.geomspace(2, 0.01 if p < 40 else 0.2, 20)
    foldid = np.arange(40) * nfolds // 40
    fit = jaxstats.cv_lasso(X, y, foldid=foldid, lambda_path=penalties, standardize=False)
    theirs = LassoCV(alphas=penalties, cv=nfolds, tol=1e-13, max_iter=10**5).fit(X, y)
    np.testing.assert_allclose(fit.cvm, theirs.mse_path_.mean(1), rtol=1e-8)
    np.testing.assert_allclose(fit.coef_min, theirs.coef_, atol=1e-8)


@pytest.mark.usefixtures("x64")
def test_core_takes_traced_folds_under_vmap(rng):
    X = rng.normal(size=(2, 50, 4))
    y, foldid = X[..., 0] + rng.normal(size=(2, 50)), rng.permutation(100).reshape(2, 50) % 5
    batch = jax.jit(jax.vmap(lambda X, y, f: core.cv_lasso(X, y, foldid=f, nfolds=5)))(X, y, foldid)
    for i in range(2):
        single = jaxstats.cv_lasso(X[i], y[i], foldid=foldid[i])
        np.testing.assert_allclose(batch.cvm[i, : batch.n_lambda[i]], single.cvm)


@pytest.mark.usefixtures("x64")
def test_folds_on_threads_give_what_the_core_gives_in_a_batch(rng):
    X, foldid = rng.normal(size=(120, 90)), np.arange(120) % 10
    Y = X[:, :2].T + rng.normal(size=(2, 120))
    batch = jax.vmap(lambda y: core.cv_lasso(X, y, foldid=foldid))(Y)
    single = jaxstats.cv_lasso(X, Y[1], foldid=foldid)
    for name in ("cvm", "cvsd", "coef_path"):
        found = getattr(batch, name)[1, : batch.n_lambda[1]]
        np.testing.assert_allclose(found, getattr(single, name), atol=1e-8)


def test_many_variables_in_single_precision_survive_sharding(rng):
    X = rng.normal(size=(30, 70)).astype(np.float32)
    Y, foldid = X[:, :2].T + rng.normal(size=(2, 30)).astype(np.float32), np.arange(30) % 10
    fit = transformations.sharded(lambda X, y: core.cv_lasso(X, y, foldid=foldid))
    batch, single = jax.jit(fit)(X, Y), jaxstats.cv_lasso(X, Y[1], foldid=foldid)
    np.testing.assert_allclose(batch.cvm[1, : len(single.cvm)], single.cvm, rtol=1e-3)


@pytest.mark.usefixtures("x64")
def test_core_deals_folds_from_a_key(rng):
    X = rng.normal(size=(50, 4))
    y = X[:, 0] + rng.normal(size=50)
    fits = jax.vmap(lambda key: core.cv_lasso(X, y, key=key))(jax.random.split(jax.random.key(1)))
    np.testing.assert_allclose(fits.coef_path[0], fits.coef_path[1], atol=1e-12)
    assert fits.cvm[0, 5] != fits.cvm[1, 5]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.ones(20)}, "constant"),
        ({"y": np.arange(19)}, "19 entries for the 20 rows"),
        ({"nfolds": 21}, "only 20 rows"),
        ({"foldid": np.arange(20) % 2}, "at least 3"),
        ({"lambda_path": [1, -1]}, "0 or more"),
    ],
)
def test_bad_input_is_named(rng, changes, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.cv_lasso(**{"X": rng.normal(size=(20, 3)), "y": np.arange(20)} | changes)
