"""Derivatives against central differences. One compiled program serves all cases of a shape."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxstats import core
from jaxstats.core import decompositions

STEP = 1e-6
CASES = ("random", "duplicated", "zero weights", "missing", "outlier")


@pytest.fixture(autouse=True, scope="module")
def _double_precision():
    with jax.enable_x64(True):
        yield


def problem(rng, case, points=12, series=16):
    """Return data, weights and a penalty, and a direction in which to move them."""
    Y = rng.normal(size=(points, series)) + 3 * rng.normal(size=(points, 1))
    weights = rng.uniform(0.5, 2, points)
    if case == "duplicated":
        Y[:, 1] = Y[:, 0]
    elif case == "zero weights":
        weights[[1, 5]] = 0
    elif case == "missing":
        Y[2, 3] = Y[7, 0] = np.nan
    elif case == "outlier":
        Y[3, 2] = 300
    direction = rng.normal(size=Y.shape), rng.normal(size=points) * (weights > 0), np.float64(1)
    return (Y, weights, np.float64(2)), direction


def loss(Y, weights, penalty):
    signal = core.half_sibling(Y, weights=weights, penalty=penalty).signal
    return jnp.sin(jnp.nan_to_num(signal) / 3 + jnp.arange(Y.size).reshape(Y.shape)).sum()


@functools.cache
def _program():
    def derivatives(at, direction):
        return jax.jvp(jax.value_and_grad(loss, (0, 1, 2)), at, direction)

    example = jax.tree.map(lambda x: np.stack([x] * 3), problem(np.random.default_rng(0), "random"))
    return jax.jit(jax.vmap(derivatives)).lower(*example).compile()


@pytest.mark.parametrize("case", CASES)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_grad_jvp_and_hessian_products_under_vmap_with_more_series_than_points(case, seed):
    at, direction = problem(np.random.default_rng(seed), case)
    three = tuple(
        np.stack([x, x + STEP * d, x - STEP * d]) for x, d in zip(at, direction, strict=True)
    )
    (values, grads), (slopes, products) = jax.device_get(
        _program()(three, tuple(np.stack([d] * 3) for d in direction))
    )
    expected = pytest.approx((values[1] - values[2]) / (2 * STEP), rel=1e-5, abs=1e-7)
    assert slopes[0] == expected
    assert sum(np.vdot(g[0], d) for g, d in zip(grads, direction, strict=True)) == expected
    for grad, product in zip(grads, products, strict=True):
        difference = (grad[1] - grad[2]) / (2 * STEP)
        np.testing.assert_allclose(product[0], difference, atol=1e-5 * abs(difference).max() + 1e-7)


def test_the_default_with_its_chosen_penalty_is_differentiable(rng):
    (Y, _, _), (step, _, _) = problem(rng, "random", 60, 10)

    def signal(Y):
        return core.half_sibling(Y).signal

    expected = (signal(Y + STEP * step) - signal(Y - STEP * step)) / (2 * STEP)
    np.testing.assert_allclose(jax.jvp(signal, (Y,), (step,))[1], expected, atol=1e-6)


def _through_cholesky(rows):
    root = decompositions.cholesky(rows @ rows.T + jnp.eye(len(rows)))
    return decompositions.eigen(rows.T @ (root @ root.T - rows @ rows.T) @ rows)


@pytest.mark.parametrize(
    "decompose",
    [lambda A: decompositions.eigen(A.T @ A), decompositions.singular, _through_cholesky],
    ids=["eigen", "singular", "cholesky"],
)
@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
def test_ridge_has_its_true_gradient_at_repeated_and_zero_singular_values(rng, decompose, shape):
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    rows, probe = left * [2, 2, 2, 0] @ right, rng.normal(size=(shape[1], shape[1]))

    def by_spectrum(rows):
        squares, vectors = decompose(rows)
        return jnp.vdot(probe, vectors.T * (squares / (squares + 3)) @ vectors)

    inverse = np.linalg.inv(rows.T @ rows + 3 * np.eye(shape[1]))
    expected = 3 * rows @ inverse @ (probe + probe.T) @ inverse
    np.testing.assert_allclose(jax.jit(jax.grad(by_spectrum))(rows), expected, atol=1e-6)


def test_a_basis_of_dependent_columns_has_the_gradient_of_their_span(rng):
    columns = np.c_[rng.normal(size=(7, 3)), np.zeros(7)]
    probe = rng.normal(size=7)

    def projected(columns):
        return ((probe @ decompositions.orthonormal(columns)[:, :3]) ** 2).sum()

    slopes = np.linalg.lstsq(columns, probe)[0]
    expected = 2 * np.outer(probe - columns @ slopes, slopes)
    np.testing.assert_allclose(jax.jit(jax.grad(projected))(columns), expected, atol=1e-9)
