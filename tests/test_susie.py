"""SuSiE against a plain implementation, and the facts that any correct one obeys."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxstats
from jaxstats import core
from jaxstats.core.ibss.priors.variance_search import best_prior_variance
from tests import oracles
from tests.oracles import locus, members

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize(
    ("method", "shape", "standardize", "intercept"),
    [
        ("optim", (200, 40), True, True),
        ("optim", (60, 300), False, False),
        ("simple", (60, 300), True, True),
        ("EM", (200, 40), False, True),
        ("fixed", (200, 12), True, False),
    ],
)
def test_sweeps_match_a_plain_implementation(method, shape, standardize, intercept):
    X, y = locus(1, *shape)
    options = {"estimate_prior_method": method}
    if method == "fixed":
        options = {"estimate_prior_variance": False}
    with pytest.warns(jaxstats.ConvergenceWarning, match="max_iter"):
        fit = jaxstats.susie(
            X,
            y,
            L=4,
            max_iter=3,
            tol=1e-12,
            standardize=standardize,
            intercept=intercept,
            **options,
        )
    working = (X - intercept * X.mean(0)) / (X.std(0, ddof=1) if standardize else 1)
    pip, elbo = oracles.ibss(working, y - intercept * y.mean(), 4, 3, method)
    np.testing.assert_allclose(fit.pip, pip, atol=1e-6)
    assert fit.elbo == pytest.approx(elbo, abs=1e-5)
    assert (fit.niter, fit.converged) == (3, False)


def test_one_effect_is_the_exact_posterior(rng):
    X, y = locus(2, 30, 6)
    weights = rng.dirichlet(np.ones(6))
    fit = jaxstats.susie(
        X,
        y,
        L=1,
        intercept=False,
        standardize=False,
        estimate_prior_variance=False,
        estimate_residual_variance=False,
        residual_variance=0.8,
        prior_weights=7 * weights,
        null_weight=0.3,
    )
    covariances = [0.8 * np.eye(30) + 0.2 * y.var(ddof=1) * np.outer(x, x) for x in [*X.T, 0 * y]]
    joint = [stats.multivariate_normal(cov=covariance).logpdf(y) for covariance in covariances]
    joint += np.log([*(0.7 * weights), 0.3])
    np.testing.assert_allclose(fit.alpha[0], special.softmax(joint), rtol=1e-9)
    assert fit.elbo == pytest.approx(special.logsumexp(joint), rel=1e-12)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("equal_norms", [True, False])
def test_the_prior_variance_is_the_global_maximum(rng, equal_norms):
    search, grid = jax.jit(best_prior_variance), np.r_[0, np.geomspace(1e-4, 1e5, 400)]
    for _ in range(300):
        z = rng.normal(size=100) * rng.choice([0.9, 1, 1.1, 1.4])
        z[:2] += rng.choice([0, 3, 4, 40], 2)  # a mode of their own, beside that of the rest
        d = np.array(1.0) if equal_norms else rng.lognormal(size=100)
        weights = rng.dirichlet(np.full(100, rng.choice([0.5, 100])))
        found = search(z * np.sqrt(d), d, weights, rng.choice([0, 1.0, 50]))
        scale = np.sqrt(1 + np.r_[found, grid][:, None] * d)
        lbf = special.logsumexp(stats.norm.logpdf(z, scale=scale) + z**2 / 2, b=weights, axis=1)
        assert lbf[0] >= lbf.max() - 1e-8


@given(seeds, st.sampled_from([0.5, 0.95, 0.999]), st.sampled_from([0, 0.5, 0.9]), st.booleans())
def test_sets_are_the_distinct_pure_prefixes_of_alpha(seed, coverage, min_abs_corr, wide):
    X, y = locus(seed, *((60, 300) if wide else (200, 12)))
    fit = jaxstats.susie(X, y, coverage=coverage, min_abs_corr=min_abs_corr, max_iter=1000)
    # Identical columns tie only up to rounding, so the oracle is given this fit's alpha.
    expected = oracles.credible_sets(fit.alpha[fit.V > 0], np.corrcoef(X.T), coverage, min_abs_corr)
    assert members(fit) == sorted(expected)
    for found in fit.sets:
        assert (found.purity, found.mean_purity) == pytest.approx(expected[tuple(found.variables)])
        assert found.coverage == pytest.approx(fit.alpha[found.effect, found.variables].sum())
    assert [s.purity for s in fit.sets] == sorted((s.purity for s in fit.sets), reverse=True)


@given(seeds)
def test_sufficient_statistics_give_the_fit_of_the_rows(seed):
    X, y = locus(seed, 60, 300)
    Xc, yc = X - X.mean(0), y - y.mean()
    tight = {"tol": 1e-9, "max_iter": 5000}
    rows = jaxstats.susie(X, y, **tight)
    means = {"X_colmeans": X.mean(0), "y_mean": y.mean()}
    summary = jaxstats.susie_ss(Xc.T @ Xc, Xc.T @ yc, yc @ yc, 60, **means, **tight)
    np.testing.assert_allclose(summary.pip, rows.pip, atol=1e-5)
    assert summary.intercept == pytest.approx(rows.intercept, abs=1e-4)


@given(seeds, st.sampled_from([1e-6, 1e6]), st.booleans())
def test_units_of_y_and_the_offset_of_x_do_not_matter(seed, unit, wide):
    X, y = locus(seed, *((60, 300) if wide else (200, 12)))
    plain, moved = (
        jaxstats.susie(X, y, max_iter=1000),
        jaxstats.susie(X + 1e8, y * unit, max_iter=1000),
    )
    np.testing.assert_allclose(moved.pip, plain.pip, atol=1e-7)
    np.testing.assert_allclose(moved.coef / unit, plain.coef, atol=1e-7)
    assert len(moved.sets) == len(plain.sets)


def test_a_zero_weight_excludes_even_overwhelming_evidence(rng):
    X = rng.normal(size=(200, 12))
    fit = jaxstats.susie(X, 30 * X[:, 0] + rng.normal(size=200), prior_weights=np.arange(12.0))
    assert fit.pip[0] == 0


@pytest.mark.usefixtures("x64")
def test_a_batch_equals_its_fits_and_survives_a_bad_one():
    X, y = map(np.stack, zip(*(locus(seed, 60, 300) for seed in range(3)), strict=True))
    y[1, 0] = np.nan
    batch = jax.jit(jax.vmap(core.susie))(X, y)
    assert batch.status.tolist() == [core.Status.OK, core.Status.NONFINITE, core.Status.OK]
    assert np.isnan(batch.pip[1]).all()
    assert not batch.sets.valid[1].any()
    for i in (0, 2):
        np.testing.assert_allclose(batch.pip[i], jaxstats.susie(X[i], y[i]).pip, atol=1e-5)


@pytest.mark.usefixtures("x64")
def test_the_core_keeps_float32():
    X, y = locus(3)
    fit = core.susie(X.astype(np.float32), y.astype(np.float32), tol=np.float64(1e-4))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(fit)} == {"float32", "int32", "bool"}
    np.testing.assert_allclose(fit.pip, jaxstats.susie(X, y).pip, atol=1e-2)
