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
