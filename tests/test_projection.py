import contextlib

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxstats
from jaxstats import core


def indefinite(seed):
    upper = np.triu(np.random.default_rng(seed).uniform(-1, 1, (6, 6)), 1)
    return upper + upper.T + np.eye(6)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("variant", ["default", "corr", "keepdiag", "corr_keepdiag"])
def test_matches_r(reference, variant):
    files = sorted(reference.glob("nearpd/*.npz"))
    assert files
    for data in map(np.load, files):
        arguments = data["input"], "corr" in variant, "keepdiag" in variant
        warns = pytest.warns(jaxstats.ConvergenceWarning)
        with contextlib.nullcontext() if data[f"{variant}_converged"] else warns:
            np.testing.assert_allclose(jaxstats.nearest_pd(*arguments), data[variant], atol=1e-10)
        assert core.nearest_pd(*arguments).niter == data[f"{variant}_iterations"]


@given(st.integers(0, 10**6))
def test_no_correlation_matrix_is_nearer(seed):
    A = indefinite(seed)
    nearest = jaxstats.nearest_pd(A, corr=True)
    assert np.linalg.eigvalsh(nearest)[0] > 0
    np.testing.assert_array_equal(nearest.diagonal(), 1)
    # The optimality conditions: off the diagonal, the move is a PSD matrix on the null space.
    move = nearest - A
    multiplier = move - np.diag(np.diag(move @ nearest))
    assert np.linalg.eigvalsh(multiplier)[0] > -1e-5
    np.testing.assert_allclose(multiplier @ nearest, 0, atol=1e-5)


def alternating_projections(A, diagonal):
    """Return the limit of Higham's iteration, and the steps that R's rule would stop after."""
    X, correction, steps = A, 0, 1
    while True:
        values, vectors = np.linalg.eigh(X - correction)
        nearer = vectors * np.where(values > 1e-6 * values[-1], values, 0) @ vectors.T
        correction += nearer - X
        if diagonal is not None:
            np.fill_diagonal(nearer, diagonal)
        change, X = np.linalg.norm(nearer - X, np.inf) / np.linalg.norm(X, np.inf), nearer
        if change < 1e-11:
            return X, steps
        steps += change > 1e-7


def large(kind, rng, p=70):
    upper = np.triu(rng.uniform(-1, 1, (p, p)), 1)
    return {
        "rounded": np.corrcoef(rng.normal(size=(p, 30)).cumsum(0)).round(2),
        "random": upper + upper.T + np.diag(rng.uniform(0.5, 2, p)),
        "banded": np.eye(p) + np.eye(p, k=1) + np.eye(p, k=-1),
    }[kind]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("keep_diag", [False, True])
@pytest.mark.parametrize("kind", ["rounded", "random", "banded"])
def test_a_large_matrix_reaches_the_same_limit_in_fewer_steps(rng, kind, keep_diag):
    A = large(kind, rng)
    expected, steps = alternating_projections(A, A.diagonal() if keep_diag else None)
    result = core.nearest_pd(A, keep_diag=keep_diag)
    np.testing.assert_allclose(result.matrix, expected, atol=1e-6)
    assert np.linalg.eigvalsh(result.matrix)[0] > 0
    assert result.converged
    assert result.niter <= 0.6 * steps


@pytest.mark.usefixtures("x64")
def test_a_large_matrix_has_its_derivative(rng):
    A, step = large("random", rng), 1e-5 * rng.normal(size=(70, 70))

    def nearest(A):
        return core.nearest_pd(A, corr=True, conv_tol=1e-13).matrix

    expected = (nearest(A + step) - nearest(A - step)) / 2
    np.testing.assert_allclose(jax.jvp(nearest, (A,), (step,))[1], expected, atol=1e-10)


def test_large_matrices_batch_in_float32_and_fail_one_by_one(rng):
    batch = np.stack([large("rounded", rng), -np.eye(70), np.full((70, 70), np.nan)])
    result = jax.vmap(lambda A: core.nearest_pd(A, corr=True))(batch.astype(np.float32))
    assert result.status.tolist() == [0, core.Status.NO_POSITIVE_EIGENVALUE, core.Status.NONFINITE]
    np.testing.assert_allclose(result.matrix[0], alternating_projections(batch[0], 1)[0], atol=2e-4)


def test_core_batches_in_float32():
    batch = np.stack([indefinite(1), indefinite(2), -np.eye(6)]).astype(np.float32)
    result = jax.jit(jax.vmap(core.nearest_pd))(batch)
    assert result.status.tolist() == [0, 0, core.Status.NO_POSITIVE_EIGENVALUE]
    values, vectors = np.linalg.eigh(batch[0])
    np.testing.assert_allclose(result.matrix[0], vectors * values.clip(0) @ vectors.T, atol=1e-4)


def test_columns_are_matched_to_rows_by_label():
    frame = pd.DataFrame(indefinite(1), list("abcdef"), list("abcdef"))
    pd.testing.assert_frame_equal(
        jaxstats.nearest_pd(frame.iloc[:, ::-1]), jaxstats.nearest_pd(frame)
    )


@pytest.mark.parametrize(
    ("A", "message"),
    [(np.ones((2, 3)), "square"), (-np.eye(6), "no positive"), ([[1, np.nan], [0, 1]], "NaN")],
)
def test_bad_input_is_named(A, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.nearest_pd(A)
