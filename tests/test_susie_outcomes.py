"""Outcomes that are not normal, with rare variants among the genotypes."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import jaxstats
from jaxstats import core
from tests import oracles
from tests.oracles import members

N = 1000
_rng = np.random.default_rng(5)
_RARE = _rng.random((N, 200)) < _rng.uniform(1, 6, 200) / N
X = np.c_[oracles.genotypes(_rng, N, 50), _RARE].astype(np.int8)
NOISE = {
    "1.5% cases": lambda rng, shape: rng.random(shape) < 0.015,
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2.5, shape),
}


def share_with_sets(Y, **options):
    return np.mean([bool(fit.sets) for fit in jaxstats.susie(X, Y, **options)])


@pytest.mark.parametrize("kind", NOISE)
def test_pure_noise_gets_no_sets(rng, kind):
    Y = NOISE[kind](rng, (N, 60))
    assert share_with_sets(Y) <= 0.05 < 0.3 < share_with_sets(Y, saddlepoint=False)


@pytest.mark.parametrize("cases", [0.015, 0.5])
def test_pure_noise_gets_no_binomial_sets(rng, cases):
    assert share_with_sets(rng.random((N, 40)) < cases, family="binomial") <= 0.05


def test_real_effects_under_skewed_noise_are_found(rng):
    causal = rng.choice(50, 60)
    Y = 0.5 * stats.zscore(X[:, causal]) + rng.lognormal(size=(N, 60))
    fits = jaxstats.susie(X, Y)
    hits = [j in found.variables for fit, j in zip(fits, causal, strict=True) for found in fit.sets]
    assert np.mean(hits) >= 0.93
    assert sum(hits) >= 54


def test_a_rare_variant_with_a_large_effect_is_still_found(rng):
    rare = 50 + _RARE.sum(0).argmax()
    assert members(jaxstats.susie(X, 5 * X[:, rare] + rng.normal(size=N))) == [(rare,)]


def test_binomial_effects_are_the_log_odds_of_a_logistic_regression(rng):
    G, age = rng.binomial(2, 0.3, (4000, 12)), rng.normal(50, 10, 4000)
    odds = -8 + 0.9 * G[:, 2] - 0.7 * G[:, 9] + 0.1 * age
    y = 1 + (rng.random(4000) < special.expit(odds))  # as PLINK codes it
    fit = jaxstats.susie(G, y, covariates=age, family="binomial")
    design = np.c_[G[:, [2, 9]], age]
    theirs = LogisticRegression(alpha=1e-9, solver="newton-cholesky").fit(design, y)
    assert members(fit) == [(2,), (9,)]
    np.testing.assert_allclose([*fit.coef[[2, 9]], *fit.covariate_coef], theirs.coef_[0], rtol=0.03)
    np.testing.assert_allclose(fit.predict(G, age), theirs.decision_function(design), atol=0.1)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_the_core_gives_the_everyday_fit(rng, family):
    y = 1.0 * (rng.random(N) < special.expit(1.5 * X[:, 7] - 4))
    ours, everyday = (call(X, y, family=family, L=2) for call in (core.susie, jaxstats.susie))
    np.testing.assert_allclose(ours.pip, everyday.pip, atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.arange(N) % 3}, "two values, but it has 3"),
        ({"family": "logistic"}, "family must be one of"),
        ({"residual_variance": 1}, "residual_variance does not go"),
    ],
)
def test_faulty_binomial_requests_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.susie(**{"X": X, "y": np.arange(N) % 2, "family": "binomial"} | changes)
