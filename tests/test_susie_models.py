"""Summary statistics, covariates, warm starts, refinement and the other noise models."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxstats
from jaxstats import core
from tests import oracles
from tests.oracles import locus, members

TIGHT = {"tol": 1e-10, "max_iter": 5000}
seeds = st.integers(0, 10**6)


def summaries(X, y):
    return oracles.z_scores(X, y), np.corrcoef(X.T), len(y)


@given(seeds)
def test_summary_statistics_give_the_fit_of_the_rows(seed):
    X, y = locus(seed)
    rows, (z, R, n) = jaxstats.susie(X, y, **TIGHT), summaries(X, y)
    slopes = [stats.linregress(x, y) for x in X.T]
    bhat, shat = np.array([(line.slope, line.stderr) for line in slopes]).T
    options = {"estimate_residual_variance": True, **TIGHT}
    from_z = jaxstats.susie_rss(z, R, n, **options)
    from_effects = jaxstats.susie_rss(
        R=R, n=n, bhat=bhat, shat=shat, var_y=y.var(ddof=1), **options
    )
    np.testing.assert_allclose(from_z.pip, rows.pip, atol=1e-5)
    np.testing.assert_allclose(from_effects.coef, rows.coef, atol=1e-5)


def test_scores_and_var_y_leave_the_evidence_unchanged():
    X, y = locus(1)
    z, R, n = summaries(X, y)
    scores = np.sqrt(n - 1) * np.corrcoef(X.T, y)[-1, :-1]
    plain = jaxstats.susie_rss(z, R, n)
    np.testing.assert_allclose(jaxstats.susie_rss(scores, R, n, z_method="score").pip, plain.pip)
    np.testing.assert_allclose(jaxstats.susie_rss(z, R, n, var_y=50).pip, plain.pip, atol=1e-9)


def test_without_n_one_effect_has_wakefields_bayes_factors():
    z, R, _ = summaries(*locus(1))
    fit = jaxstats.susie_rss(z, R, L=1, estimate_prior_variance=False, prior_variance=30)
    expected = stats.norm.logpdf(z, scale=np.sqrt(31)) - stats.norm.logpdf(z)
    np.testing.assert_allclose(fit.lbf_variable[0], expected)


@pytest.mark.parametrize("p", [40, 300])
def test_covariates_equal_a_fit_in_their_orthogonal_complement(rng, p):
    X, y = locus(2, 200, p)
    C = rng.normal(size=(200, 3)) + X[:, :3]
    y = y + C @ [2, -1, 0.5] + 7
    fit = jaxstats.susie(X, y, covariates=np.c_[C, C[:, 0] - C[:, 1]], **TIGHT)
    design = np.c_[np.ones(200), C]
    complement = np.linalg.svd(design)[0][:, 4:]
    Xr, yr = complement.T @ X, complement.T @ y
    expected = jaxstats.susie_ss(Xr.T @ Xr, Xr.T @ yr, yr @ yr, 200 - 3, **TIGHT)
    np.testing.assert_allclose(fit.pip, expected.pip, atol=1e-5)
    assert fit.sigma2 == pytest.approx(expected.sigma2, rel=1e-5)
    nuisance = design @ np.linalg.lstsq(design, y - X @ fit.coef)[0]
    predicted = fit.predict(X, np.c_[C, C[:, 0] - C[:, 1]])
    np.testing.assert_allclose(predicted, X @ fit.coef + nuisance, atol=1e-7)


def test_single_bytes_give_the_fit_of_floats():
    X, y = locus(3, 200, 300)
    compact = jaxstats.susie(X.astype(np.int8), y)
    np.testing.assert_allclose(compact.pip, jaxstats.susie(X, y).pip, atol=1e-8)


def test_a_wide_fit_never_forms_a_square_matrix():
    shapes = jax.ShapeDtypeStruct((50, 3001), "float32"), jax.ShapeDtypeStruct((50,), "float32")
    assert "3001x3001" not in jax.jit(core.susie).lower(*shapes).as_text()


def test_a_warm_start_from_the_answer_stays_there():
    X, y = locus(4)
    fit = jaxstats.susie(X, y, **TIGHT)
    again = jaxstats.susie(X, y, model_init=fit)
    assert again.niter == 2 < fit.niter
    np.testing.assert_allclose(again.pip, fit.pip, atol=1e-5)


def test_refining_escapes_a_decoy_that_tags_two_effects(rng):
    X = rng.normal(size=(500, 40))
    X[:, 2] = X[:, 0] + X[:, 1] + 0.45 * X[:, 2]
    y = X[:, 0] + X[:, 1] + 2 * rng.normal(size=500)
    plain, refined = jaxstats.susie(X, y), jaxstats.susie(X, y, refine=True)
    assert (2,) in members(plain)
    assert members(refined) == [(0,), (1,)]
    assert refined.elbo > plain.elbo


def test_one_nig_effect_has_student_marginal_likelihoods():
    X, y = locus(5, 15, 6)
    X, y = stats.zscore(X, ddof=1), y - y.mean()
    options = {"estimate_residual_method": "NIG", "estimate_prior_variance": False}
    fit = jaxstats.susie(X, y, L=1, alpha0=3, beta0=2, **options)
    shapes = [2 / 3 * (np.eye(15) + 0.2 * np.outer(x, x)) for x in X.T]
    marginal = [stats.multivariate_t(shape=shape, df=3).logpdf(y) for shape in shapes]
    np.testing.assert_allclose(fit.pip, special.softmax(marginal), rtol=1e-8)
    assert fit.elbo == pytest.approx(special.logsumexp(marginal, b=1 / 6))


def test_infinitesimal_effects_are_the_best_linear_predictor_of_the_rest(rng):
    X = stats.zscore(rng.normal(size=(400, 60)), ddof=1)
    y = X[:, 5] + X @ rng.normal(size=60) * 0.12 + rng.normal(size=400)
    fit = jaxstats.susie(X, y, unmappable_effects="inf", L=3, tol=1e-9, max_iter=2000)
    residual = y - y.mean() - X @ (fit.alpha * fit.mu).sum(0)
    covariance = fit.tau2 * X @ X.T + fit.sigma2 * np.eye(400)
    expected = fit.tau2 * X.T @ np.linalg.solve(covariance, residual)
    np.testing.assert_allclose(fit.theta, expected, atol=1e-7)
    assert members(fit) == [(5,)]
    assert (fit.tau2, fit.sigma2) == pytest.approx((0.12**2, 1), rel=0.4)


def test_kriging_gives_the_conditional_normal():
    z, R, _ = summaries(*locus(6))
    kriging, covariance = jaxstats.kriging_rss(z, R, s=0.1), 0.9 * R + 0.1 * np.eye(40)
    weights = np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    assert kriging.condmean[0] == pytest.approx(weights @ z[1:])
    assert kriging.condvar[0] == pytest.approx(1 - weights @ covariance[0, 1:])


def test_s_maximises_the_likelihood(rng):
    R = np.corrcoef(locus(6)[0].T)
    z = rng.multivariate_normal(np.zeros(40), 0.8 * R + 0.2 * np.eye(40))
    grid = np.r_[jaxstats.estimate_s_rss(z, R), np.linspace(0.01, 1, 100)]
    density = [stats.multivariate_normal(cov=(1 - s) * R + s * np.eye(40)).logpdf(z) for s in grid]
    assert np.argmax(density) == 0


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "options",
    [
        {"refine": True},
        {"estimate_residual_method": "NIG"},
        {"unmappable_effects": "inf"},
        {"prior_variance_grid": np.array([0.01, 0.1])},
    ],
    ids=["refine", "NIG", "inf", "mixture"],
)
@pytest.mark.slow("refine")
def test_every_model_runs_under_jit_and_vmap(rng, options):
    X = oracles.genotypes(rng, 300, 16)
    Z = np.stack([oracles.z_scores(X, oracles.trait(rng, X)[0]) for _ in range(3)])
    R, options = np.corrcoef(X.T), {"L": 3, "max_iter": 2000, **options}
    batch = jax.jit(jax.vmap(lambda z: core.susie_rss(z, R, 300, check_ld=False, **options)))(Z)
    single = jaxstats.susie_rss(Z.T, R, 300, check_ld=False, **options)
    np.testing.assert_allclose(batch.pip, single.pip, atol=1e-6)


@pytest.mark.usefixtures("x64")
def test_the_diagnostics_run_under_jit_and_vmap():
    z, R, n = summaries(*locus(6))
    batch = jax.jit(jax.vmap(lambda z: core.kriging_rss(z, R, n)))(np.stack([z, z[::-1]]))
    np.testing.assert_allclose(batch.logLR[1], jaxstats.kriging_rss(z[::-1], R, n).logLR, atol=1e-4)
    assert batch.s[0] < 0.01 < batch.s[1]


@pytest.mark.parametrize("estimate", [False, True])
@pytest.mark.slow("True")
def test_float32_holds_at_biobank_size(rng, estimate):
    n, R = 500_000, np.corrcoef(oracles.genotypes(rng, 4000, 300).T)
    root = np.linalg.cholesky(R + 1e-12 * np.eye(300))
    for _ in range(10):
        z = R[:, rng.choice(300, 3, replace=False)] @ [130, -25, 8] + root @ rng.normal(size=300)
        assert np.abs(z).max() > 100
        options = {"estimate_residual_variance": estimate, "max_iter": 500, "z_method": "score"}
        single = core.susie_rss(z.astype(np.float32), R.astype(np.float32), n, **options)
        assert single.status == core.Status.OK
        np.testing.assert_allclose(
            single.pip, jaxstats.susie_rss(z, R, n, **options).pip, atol=1e-2
        )


@pytest.mark.parametrize("p", [40, 300])
def test_the_mixture_prior_matches_a_plain_implementation(p):
    X, y = locus(2, 200, p)
    grid, weights = np.array([0.003, 0.05, 1.0]), np.array([0.5, 0.3, 0.2])
    fixed = {"estimate_residual_variance": False, "residual_variance": 1, "tol": 1e-12}
    with pytest.warns(jaxstats.ConvergenceWarning):
        fit = jaxstats.susie(
            X, y, L=3, prior_variance_grid=grid, mixture_weights=5 * weights, max_iter=4, **fixed
        )
    alpha, b, elbo = oracles.mixture_ibss(
        stats.zscore(X, ddof=1), y - y.mean(), 3, 4, grid, weights
    )
    np.testing.assert_allclose(fit.alpha, alpha, atol=1e-9)
    np.testing.assert_allclose(fit.coef * fit.x_scale, b, atol=1e-9)
    assert fit.elbo == pytest.approx(elbo, abs=1e-7)
    np.testing.assert_allclose(fit.V, weights @ grid)


def test_the_null_threshold_and_prior_tol_drop_the_weaker_effects():
    X, y = locus(4)
    fit = jaxstats.susie(X, y)
    weakest = fit.lbf[fit.V > 0].min()
    strict = jaxstats.susie(X, y, check_null_threshold=weakest + 1)
    assert 0 < (strict.V > 0).sum() < (fit.V > 0).sum()
    assert strict.lbf[strict.V > 0].min() > weakest + 1
    cut = np.sort(fit.V)[-2:].mean()
    trimmed = jaxstats.susie(X, y, prior_tol=cut / y.var(ddof=1))
    np.testing.assert_allclose(trimmed.V, fit.V * (cut < fit.V))
    np.testing.assert_allclose(trimmed.pip, fit.alpha[fit.V.argmax()])


def test_watching_the_probabilities_stops_at_the_first_small_change():
    X, y = locus(4)
    fit = jaxstats.susie(X, y, convergence_method="pip", tol=1e-3)
    with pytest.warns(jaxstats.ConvergenceWarning):
        earlier = [
            jaxstats.susie(X, y, convergence_method="pip", tol=1e-3, max_iter=fit.niter - back)
            for back in (1, 2)
        ]
    last, before = (
        max(np.abs(a.alpha - b.alpha).max(), np.abs(a.pip - b.pip).max())
        for a, b in ((fit, earlier[0]), earlier)
    )
    assert last < 1e-3 <= before


def test_an_upper_bound_that_binds_is_a_fixed_residual_variance():
    X, y = locus(4)
    bounded = jaxstats.susie(X, y, residual_variance_upperbound=0.5, **TIGHT)
    fixed = jaxstats.susie(X, y, residual_variance=0.5, estimate_residual_variance=False, **TIGHT)
    assert bounded.sigma2 == 0.5 < jaxstats.susie(X, y).sigma2
    np.testing.assert_allclose(bounded.pip, fixed.pip, atol=1e-6)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"unmappable_effects": "inf"}], ids=str
)
def test_padding_the_samples_changes_nothing(rng, options):
    X, y = locus(6, 70, 300)
    given = {"covariates": rng.normal(3, 1, (70, 2)), "L": 3, **TIGHT, **options}
    padded, plain = jaxstats.susie(X, y + 5, **given), core.susie(X, y + 5, **given)
    for name in ("pip", "coef", "intercept", "covariate_coef", "sigma2", "elbo"):
        np.testing.assert_allclose(getattr(padded, name), getattr(plain, name), atol=1e-6)
    purity = np.sort(plain.sets.mean_purity[plain.sets.valid])
    np.testing.assert_allclose(sorted(found.mean_purity for found in padded.sets), purity)
