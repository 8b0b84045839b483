"""Derivatives of SuSiE and of the projection."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxstats import core
from jaxstats.core.krylov import solve_linear
from jaxstats.core.numerics import greatest
from tests import oracles
from tests.derivatives import assert_close, check_first_order, check_second_order, difference
from tests.oracles import locus

pytestmark = pytest.mark.usefixtures("x64")
TIGHT = {"L": 5, "tol": 1e-12, "max_iter": 5000}


def outputs(fit):
    return fit.pip, fit.alpha, fit.coef, fit.elbo, fit.V, fit.sigma2


def summaries(seed, p=30):
    X, y = locus(seed, 300, p)
    weights = np.random.default_rng(seed).uniform(0.5, 2, p)
    return {"z": oracles.z_scores(X, y), "R": np.corrcoef(X.T), "prior_weights": weights}


def rss(arguments, **options):
    return core.susie_rss(**{"n": 300, "check_ld": False} | TIGHT | options | arguments)


@pytest.mark.parametrize("p", [30, 300])
@pytest.mark.slow("300")
def test_individual_data_with_estimated_variances(rng, p):
    def function(arguments):
        fit = core.susie(*arguments, **TIGHT)
        return *outputs(fit), arguments[0][:5] @ fit.coef + fit.intercept

    check_first_order(function, [locus(seed, 200, p) for seed in (*range(6), 9)], rng)


@pytest.mark.parametrize("p", [30, 300])
@pytest.mark.slow("30")
def test_summary_statistics(rng, p):
    check_first_order(lambda x: outputs(rss(x)), [summaries(seed, p) for seed in range(6)], rng)


@pytest.mark.slow
def test_fixed_variances_and_the_null_weight(rng):
    fixed = {"scaled_prior_variance": 0.1, "residual_variance": 0.8, "null_weight": 0.2}
    points = [summaries(seed) | fixed for seed in range(3)]
    check_first_order(lambda x: outputs(rss(x, estimate_prior_variance=False)), points, rng)


@pytest.mark.slow
def test_a_residual_variance_at_its_bound(rng):
    points = [summaries(0) | {"residual_variance_lowerbound": 0.95}]
    check_first_order(lambda x: outputs(rss(x, estimate_residual_variance=True)), points, rng)


@pytest.mark.parametrize(
    "options", [{"estimate_residual_method": "NIG"}, {"unmappable_effects": "inf"}], ids=str
)
def test_the_other_noise_models(rng, options):
    X, y = locus(1, 200, 30)
    X[:, 1] = X[:, 0] + X[:, 2] * ("NIG" in options.values())
    y = y + X @ rng.normal(size=30) * 0.05 + 0.6 * (X[:, 9] - X[:, 28])
    function = lambda x: outputs(core.susie(*x, **TIGHT | options | {"L": 2}))  # noqa: E731
    check_first_order(function, [(X, y)], rng)


@pytest.mark.parametrize("p", [30, 300])
@pytest.mark.slow("300")
def test_hessian_vector_products(rng, p):
    mixture = rng.normal(size=p)

    def loss(arguments):
        symmetric = (arguments["R"] + arguments["R"].T) / 2
        fit = rss(arguments | {"R": symmetric}, estimate_residual_variance=True)
        return mixture @ (fit.pip + fit.coef) + fit.elbo

    check_second_order(loss, [summaries(seed, p) for seed in range(3)], rng)


@pytest.mark.slow
def test_awkward_problems_give_finite_gradients_at_any_scale_and_in_a_batch(rng):
    given = summaries(2)
    z, R, weights = given.values()
    twin = np.r_[np.abs(z).argmax(), 1:30]
    awkward = [
        given,
        given | {"z": 0.1 * z},  # every effect is null
        given | {"z": np.where(np.arange(30) < 25, z, np.nan)},
        given | {"prior_weights": weights * (np.abs(z) < np.abs(z).max())},
        given | {"z": z[twin], "R": R[twin][:, twin]},
    ]
    batch = jax.tree.map(lambda *each: np.stack(each), *awkward)
    mixture = rng.normal(size=25)

    def loss(arguments, scale):
        fit = rss(arguments)
        return scale * (mixture @ fit.pip[:25] + fit.elbo)

    batched = jax.jit(jax.vmap(jax.grad(loss), (0, None)))
    gradients = batched(batch, 1.0)
    chex.assert_tree_all_finite(gradients)
    for scale in (1e-200, 1e200):
        assert_close(jax.tree.map(lambda g, s=scale: g / s, batched(batch, scale)), gradients, 1e-8)
    assert_close(jax.grad(loss)(given, 1.0), jax.tree.map(lambda g: g[0], gradients), 1e-8)


@pytest.mark.slow
def test_an_unconverged_fit_has_nan_gradients():
    given = summaries(0)
    for output in ("pip", "elbo"):
        loss = lambda z, name=output: getattr(rss(given | {"z": z}, max_iter=2), name).sum()  # noqa: E731
        assert np.isnan(jax.grad(loss)(given["z"])).all()


@pytest.mark.parametrize("p", [30, 300])
@pytest.mark.slow("300")
def test_a_masked_failure_leaves_a_batchs_gradient_alone(p):
    z, R, weights = summaries(0, p).values()
    lead = np.abs(z).argmax() == np.arange(p)
    scores = np.stack([z, z, np.where(lead, -z, z), np.where(lead, np.inf, z)])
    sweeps = np.array([200, 2, 200, 200])

    def loss(Z, R, weights, counted):
        def fit(z, most):
            return core.susie_rss(z, R, 300, L=3, prior_weights=weights, max_iter=most)

        fits = jax.vmap(fit)(Z, sweeps)
        return jnp.where(counted, fits.elbo + fits.pip[:, 3], 0).sum(), fits.status

    gradient = jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))
    found, status = gradient(scores, R, weights, np.arange(4) == 0)
    assert (status > 0).tolist() == [False, True, True, True]
    alone = gradient(np.stack([z] * 4), R, weights, np.arange(4) == 0)[0]
    assert np.abs(alone[0][0]).max() > 0
    assert_close(found, alone, 1e-8)
    np.testing.assert_array_equal(found[0][1:], 0)
    for failure in (1, 2, 3):
        (own, *shared), _ = gradient(scores, R, weights, np.isin(np.arange(4), [0, failure]))
        assert all(np.isnan(values).all() for values in (own[failure], *shared))
        assert_close(own[0], found[0][0], 1e-8)


@pytest.mark.slow
def test_a_masked_failure_in_individual_data_or_a_projection_has_no_gradient():
    X, y = locus(0, 50, 12)
    Y = np.stack([y, np.where(y > 0, np.nan, y)])

    def loss(X, Y):
        fits = jax.vmap(lambda y: core.susie(X, y, L=2))(Y)
        stopped = core.nearest_pd(X[:12], corr=True, max_iter=1)
        elbo = jnp.where(fits.status == 0, fits.elbo, 0).sum()
        return elbo + jnp.where(stopped.status == 0, stopped.matrix.sum(), 0)

    in_X, in_Y = jax.grad(loss, (0, 1))(X, Y)
    assert_close((in_X, in_Y[0]), jax.grad(lambda *x: core.susie(*x, L=2).elbo, (0, 1))(X, y))
    np.testing.assert_array_equal(in_Y[1], 0)


def test_the_mixture_prior(rng):
    mixture = {"prior_variance_grid": np.array([0.01, 0.1, 1]), "mixture_weights": np.r_[3.0, 2, 1]}
    check_first_order(lambda x: outputs(rss(x, L=3)), [summaries(1) | mixture], rng)


@pytest.mark.slow
def test_infinitesimal_effects_at_a_repeated_eigenvalue(rng):
    R = np.kron(np.eye(10), 0.5 + 0.5 * np.eye(3))
    z = 8 * R[4] + R @ rng.normal(size=30) * 1.5

    def function(R):
        return outputs(rss({"z": z, "R": (R + R.T) / 2}, L=1, unmappable_effects="inf"))

    direction = rng.normal(size=R.shape)
    tangent = jax.jvp(function, [R], [direction])[1]
    assert_close(tangent, difference(function, R, direction), 1e-4)


@pytest.mark.parametrize("told", ["nothing", "all"])
@pytest.mark.slow("nothing")
def test_the_error_of_a_panel_and_uneven_samples(rng, told):
    X = oracles.genotypes(rng, 4150, 100)
    z = oracles.z_scores(X[:4000], oracles.trait(rng, X[:4000], 2, 0.2)[0])
    given = {"z": z, "R": np.corrcoef(X[4000:].T), "n": 4000.0}
    if told == "all":
        given |= {"n": 4000 * rng.uniform(0.9, 1, 100), "panel_size": 20.0}

    def function(arguments):
        fit = rss(arguments | {"R": (arguments["R"] + arguments["R"].T) / 2}, L=3)
        return *outputs(fit), fit.panel_size

    assert function(given)[-1] < 1000
    check_first_order(function, [given], rng, step=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.slow("binomial")
def test_outcomes_that_are_not_normal(rng, family):
    X = (
        np.c_[oracles.genotypes(rng, 400, 10), rng.random((400, 2)) < 0.01]
        + rng.random((400, 12)) / 99
    )
    y = np.exp(1.2 * X[:, 3] + rng.normal(size=400))
    y = y if family == "gaussian" else 1.0 * (y > 6)
    function = lambda X: outputs(core.susie(X, y, family=family, **TIGHT | {"L": 2}))  # noqa: E731
    check_first_order(function, [X], rng, step=1e-6)


@pytest.mark.slow
def test_covariates(rng):
    def function(arguments):
        fit = core.susie(*arguments[:2], covariates=arguments[2], **TIGHT)
        return *outputs(fit), fit.covariate_coef

    check_first_order(function, [(*locus(0, 100, 12), rng.normal(size=(100, 2)))], rng)


def test_a_maximum_has_its_derivative_without_a_test_of_equality(rng):
    values = rng.normal(size=(5, 3))
    gradient = jax.grad(lambda x: greatest(2 * x, 1).sum())
    np.testing.assert_array_equal(gradient(values), 2 * (values == values.max(1, keepdims=True)))
    assert " eq " not in str(jax.make_jaxpr(gradient)(values))


def test_change_points(rng):
    y = np.repeat([0, 2.0, -1], 20) + rng.normal(size=60)
    check_first_order(lambda y: outputs(core.susie_trendfilter(y, **TIGHT)), [y], rng)


@pytest.mark.slow
def test_a_symmetric_pair_moves_by_the_sum_of_its_two_entries():
    given = summaries(0)
    (i, j), loss = np.argsort(-np.abs(given["z"]))[[0, 1]], lambda R: rss(given | {"R": R}).elbo
    pair = np.zeros((30, 30))
    pair[i, j] = pair[j, i] = 1
    gradient = jax.grad(loss)(given["R"])
    assert_close(gradient[i, j] + gradient[j, i], difference(loss, given["R"], pair))


def test_the_linear_solver_answers_or_gives_nan(rng):
    matrix, target = np.eye(200) + rng.normal(size=(200, 200)) / 20, rng.normal(size=200)
    solve = jax.jit(lambda matrix: solve_linear(lambda x: matrix @ x, jnp.asarray(target), 1e-12))
    np.testing.assert_allclose(solve(matrix), np.linalg.solve(matrix, target), atol=1e-9)
    assert np.isnan(solve(matrix * (np.arange(200) > 0)[:, None])).all()


@pytest.mark.parametrize("options", [{}, {"corr": True}, {"keep_diag": True, "posd_tol": 0.05}])
def test_the_projection_also_at_repeated_eigenvalues(rng, options):
    repeated = np.kron(np.eye(2), 1.7 * np.eye(3) - 0.7)  # 1.7 four times, and −0.4 twice
    points = [repeated, np.eye(6), np.eye(6) + 0.7 * rng.uniform(-1, 1, (6, 6)) * (1 - np.eye(6))]
    if "posd_tol" in options:  # the floor follows the largest eigenvalue, which must be single
        points = [2 * points[2]]

    def project(A):
        return core.nearest_pd(A, conv_tol=1e-13, max_iter=5000, **options).matrix

    check_first_order(project, points, rng)
    if "posd_tol" not in options:
        mixture = rng.normal(size=(6, 6))
        check_second_order(lambda A: (mixture * project(A) ** 2).sum(), points, rng)


def test_an_unconverged_projection_has_nan_gradients():
    loss = lambda A: core.nearest_pd(A, corr=True, max_iter=1).matrix.sum()  # noqa: E731
    assert np.isnan(jax.grad(loss)(1.7 * np.eye(3) - 0.7)).all()
