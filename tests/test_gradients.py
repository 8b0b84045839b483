"""Derivatives of SuSiE and of the projection."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxstats import core
from jaxstats.core.krylov import solve_linear
from tests import oracles
from tests.derivatives import assert_close, check_first_order, check_second_order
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
def test_individual_data_with_estimated_variances(rng, p):
    def function(arguments):
        fit = core.susie(*arguments, **TIGHT)
        return *outputs(fit), arguments[0][:5] @ fit.coef + fit.intercept

    check_first_order(function, [locus(seed, 200, p) for seed in range(6)], rng)


@pytest.mark.parametrize("p", [30, 300])
def test_summary_statistics(rng, p):
    check_first_order(lambda x: outputs(rss(x)), [summaries(seed, p) for seed in range(6)], rng)


def test_fixed_variances_and_the_null_weight(rng):
    fixed = {"scaled_prior_variance": 0.1, "residual_variance": 0.8, "null_weight": 0.2}
    points = [summaries(seed) | fixed for seed in range(3)]
    check_first_order(lambda x: outputs(rss(x, estimate_prior_variance=False)), points, rng)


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
def test_hessian_vector_products(rng, p):
    mixture = rng.normal(size=p)

    def loss(arguments):
        symmetric = (arguments["R"] + arguments["R"].T) / 2
        fit = rss(arguments | {"R": symmetric}, estimate_residual_variance=True)
        return mixture @ (fit.pip + fit.coef) + fit.elbo

    check_second_order(loss, [summaries(seed, p) for seed in range(3)], rng)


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


def test_an_unconverged_fit_has_nan_gradients():
    given = summaries(0)
    for output in ("pip", "elbo"):
        loss = lambda z, name=output: getattr(rss(given | {"z": z}, max_iter=2), name).sum()  # noqa: E731
        assert np.isnan(jax.grad(loss)(given["z"])).all()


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
