"""Each common mistake gets the right answer, or an error that names its cause."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxstats
from jaxstats import Status, core
from tests import oracles

_rng = np.random.default_rng(8)
N, P = 2000, 200
_POPULATION = oracles.genotypes(_rng, N + 500, P) * _rng.choice([-1, 1], P)
X, PANEL = _POPULATION[:N], np.corrcoef(_POPULATION[N:].T)
Y = oracles.trait(_rng, X, explained=0.08)[0]
Z, R = oracles.z_scores(X, Y), np.corrcoef(X.T)
LEAD = np.abs(Z).argmax()


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def many_z(rng, count, explained=0.08):
    outcomes = (oracles.trait(rng, X, explained=explained)[0] for _ in range(count))
    return np.stack([oracles.z_scores(X, y) for y in outcomes], 1)


def refused(z, matrix):
    with warnings.catch_warnings(action="ignore"):
        return np.mean(np.array(jaxstats.susie_rss(z, matrix, N).status) > Status.NOT_CONVERGED)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"R": R**2}, "r²"),
        ({"R": np.abs(R)}, "r²"),
        ({"z": Z * _rng.choice([-1, 1], P)}, "alleles?"),
        ({"z": _rng.permutation(Z)}, "same order"),
        ({"z": changed(Z, LEAD, -Z[LEAD])}, f"sign of z at variables? {LEAD}[, ]"),
        ({"R": np.cov(X.T)}, "diagonal of R must be 1"),
        ({"R": np.tril(R)}, "not symmetric"),
        ({"R": changed(R, ([3, 9], [9, 3]), np.nan)}, "NaN or infinite entry for variables 3, 9"),
        ({"R": changed(R, ([3, 9], [9, 3]), 1.5)}, "beyond ±1"),
        ({"R": R[:, 1:]}, "square"),
        ({"z": changed(Z, 4, np.inf)}, "z is infinite at variable 4"),
        ({"z": Z * np.nan}, "Every z is NaN"),
        ({"z": Z[1:]}, "Lengths differ"),
        ({"n": 2}, "n must be .* above 2"),
        ({"z": None, "bhat": Z, "shat": 0 * Z}, "shat must be positive"),
        ({"bhat": Z}, "either z, or both"),
        ({"n": None, "estimate_residual_variance": True}, "without n"),
        ({"prior_weights": changed(np.ones(P), 2, -1)}, "must not be negative"),
        ({"coverage": 95}, "such as 0.95"),
    ],
)
def test_faulty_summary_statistics_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.susie_rss(**{"z": Z, "R": R, "n": N} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": changed(X, (5, 7), np.nan)}, r"X has 1 NaN .* \[5, 7\]"),
        ({"X": changed(X, (0, 7), np.inf)}, "X has 1 NaN or infinite"),
        ({"y": changed(Y, 5, np.nan)}, "y has 1 NaN"),
        ({"y": changed(Y, 5, -np.inf)}, "y has 1 NaN or infinite"),
        ({"y": Y[1:]}, "Lengths differ"),
        ({"y": np.full(N, 0.1)}, "y is constant"),
        ({"X": X[:2], "y": Y[:2]}, "more than 2 samples"),
        ({"X": 0 * X}, "No column of X varies"),
        ({"covariates": 2 * Y}, "covariates explain y"),
        ({"X": changed(np.abs(X).astype(np.int8), (5, 7), -127)}, r"-127, the code .* \[5, 7\]"),
        ({"X": changed(np.abs(X), (0, 2), -9)}, "-9, the code for a missing call"),
        ({"prior_variance_grid": [-1, 1]}, "must hold variances"),
        ({"prior_variance_grid": [0, 1], "mixture_weights": [1, 0]}, "must hold variances"),
        ({"prior_variance_grid": [1, 2], "mixture_weights": [1]}, "Lengths differ"),
        ({"mixture_weights": [1]}, "needs prior_variance_grid"),
        ({"L": 0}, "L must be"),
    ],
)
def test_faulty_individual_data_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.susie(**{"X": X, "y": Y} | changes)


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(TypeError, match="Did you mean coverage"):
        jaxstats.susie(X, Y, coverag=0.9)


def test_the_check_names_a_labelled_variable_and_can_be_turned_off():
    flipped = pd.Series(changed(Z, LEAD, -Z[LEAD]), [f"rs{j}" for j in range(P)])
    with pytest.raises(ValueError, match=f"variables? rs{LEAD}[, ]"):
        jaxstats.susie_rss(flipped, R, N)
    with pytest.raises(ValueError, match="diverged"):
        jaxstats.susie_rss(20 * flipped, R, N, check_ld=False, max_iter=1000)


def test_the_core_reports_a_mismatch_as_a_status():
    scores = np.stack([Z, changed(Z, LEAD, -Z[LEAD])])
    status = jax.vmap(lambda z: core.susie_rss(z, R, N).status)(scores)
    assert status.tolist() == [Status.OK, Status.LD_MISMATCH]


@pytest.mark.parametrize("missing", ["z", "R"])
def test_a_variable_with_nan_is_left_out(missing):
    gone, kept = np.arange(P) == LEAD, np.arange(P) != LEAD
    z = np.where(gone, np.nan, Z) if missing == "z" else Z
    matrix = np.where(gone | gone[:, None], np.nan, R) if missing == "R" else R
    fit, without = (
        jaxstats.susie_rss(z, matrix, N),
        jaxstats.susie_rss(Z[kept], R[kept][:, kept], N),
    )
    np.testing.assert_allclose(fit.pip[kept], without.pip, atol=1e-9)
    assert np.isnan(fit.pip[LEAD])
    assert fit.excluded.tolist() == [LEAD]
    assert "left out" in repr(fit)


def test_honest_loci_pass(rng):
    ordinary, strong = many_z(rng, 200), many_z(rng, 100, explained=0.9)
    assert refused(np.c_[ordinary, strong], R) <= 0.01
    assert refused(ordinary, PANEL) <= 0.05


@pytest.mark.slow
def test_opposing_effects_in_strong_ld_pass(rng):
    pairs, standard = np.argwhere((np.abs(R) > 0.7) & (np.abs(R) < 0.97)), stats.zscore(X)
    scores = []
    for a, b in rng.choice(pairs, 200):
        signal = (standard[:, a] - np.sign(R[a, b]) * standard[:, b]) * rng.uniform(0.15, 0.6)
        scores.append(oracles.z_scores(X, signal + rng.normal(size=N)))
    assert refused(np.stack(scores, 1), R) <= 0.01


def test_rounded_and_indefinite_ld_pass(rng):
    twins = np.repeat(X[:, : P // 4], 4, axis=1) + 0.03 * rng.normal(size=X.shape)
    outcomes = (oracles.trait(rng, twins, explained=0.08)[0] for _ in range(100))
    scores = np.stack([oracles.z_scores(twins, y) for y in outcomes], 1)
    with_gaps = pd.DataFrame(twins).mask(rng.random(X.shape) < 0.02).corr().to_numpy()
    for matrix in (np.corrcoef(twins.T).round(2), with_gaps):
        assert np.linalg.eigvalsh(matrix)[0] < -0.001
        assert refused(scores, matrix) <= 0.01


def test_mismatches_are_caught_on_many_traits(rng):
    scores = many_z(rng, 50)
    assert refused(scores, R**2) == 1
    assert refused(rng.permuted(scores, axis=0), R) == 1
    assert refused(scores * rng.choice([-1, 1], (P, 1)), R) == 1


def test_a_problem_too_big_for_memory_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"needs about [\d,.]+ GB"):
        jaxstats.susie_rss(np.zeros(10**6), np.broadcast_to(1.0, (10**6, 10**6)), N)
    with pytest.raises(ValueError, match=r"needs about 8,000\.0 GB"):
        jaxstats.susie(np.broadcast_to(1.0, (10**6, 10**6)), np.arange(10.0**6))
