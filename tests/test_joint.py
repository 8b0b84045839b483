"""The joint models against normal densities, `susie_rss` and finite differences."""

import math

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

import jaxstats
from jaxstats import core
from jaxstats.core.ibss.joint import patterns
from jaxstats.core.ibss.joint.evidence import IndependentEvidence
from jaxstats.core.ibss.joint.prior import SharingPrior
from tests import derivatives, transformations

P, N = 12, np.array([4000.0, 1500.0])
LD = np.array([r ** np.abs(np.arange(P) - np.arange(P)[:, None]) for r in (0.8, 0.5)])
RESIDUAL = np.array([[1, 0.6], [0.6, 1]])
PLAIN = {"panel_size": math.inf, "check_ld": False}
ONE_FIXED = PLAIN | {"L": 1, "estimate_prior_variance": False, "z_method": "score"}
seeds = st.integers(0, 2**32 - 1)


def scores(rng, matrices=LD):
    """Variable 3 acts in both columns, and variable 9 in the first."""
    effects = np.zeros((2, P))
    effects[:, 3], effects[0, 9] = (6, 4), -6
    return np.einsum("kij,kj->ik", matrices, effects) + 0.5 * rng.normal(size=(P, 2))


def log_ratio(z, null, signal):
    return multivariate_normal.logpdf(z, cov=null + signal) - multivariate_normal.logpdf(
        z, cov=null
    )


@jax.jit
def mixed(evidence, V):
    prior = SharingPrior(patterns.ancestry_patterns(3, V.dtype), V, V, "fixed")
    weights = jnp.concatenate([family.weights for family in prior.families])
    return prior.conditional(evidence, V), weights, prior.covariances()


@hypothesis.given(seeds)
def test_the_ancestries_patterns_give_the_moments_of_their_covariances(seed):
    rng = np.random.default_rng(seed)
    precision = rng.uniform(0.1, 50, (3, 1)) * (np.arange(3) != rng.integers(5))[:, None]
    score, V = 3 * rng.normal(size=(3, 1)) * precision**0.5, rng.uniform(0.1, 3)
    with jax.enable_x64(True):
        evidence = IndependentEvidence(score, precision, np.ones((3, 1)))
        found, weights, covariances = jax.device_get(mixed(evidence, V))
    spreads = np.eye(3) + V * covariances * precision.T
    variances = np.linalg.solve(spreads, V * covariances)
    means = (variances @ score)[:, :, 0]
    mass = weights * np.exp(means @ score[:, 0] / 2) / np.linalg.det(spreads) ** 0.5
    assert weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(found.factor * np.exp(found.exponent), mass.sum(), rtol=1e-9)
    np.testing.assert_allclose(found.mean[:, 0], mass @ means / mass.sum(), atol=1e-9)
    squares = mass @ (means**2 + np.diagonal(variances, axis1=1, axis2=2)) / mass.sum()
    np.testing.assert_allclose(found.square[:, 0], squares, rtol=1e-9)


@hypothesis.given(seeds)
def test_a_missing_z_of_an_unlinked_variable_is_integrated_out(seed):
    rng = np.random.default_rng(seed)
    z, U = 2 * rng.normal(size=(P, 2)), np.array([[[1, -1], [-1, 1]], [[1, 0], [0, 0.5]]]) / 100
    z[rng.choice(P, 4, replace=False), [0, 0, 1, 1]] = np.nan
    fit = jaxstats.susie_traits(z, np.eye(P), N, RESIDUAL, U, [1, 3], **ONE_FIXED)
    on_z, expected = U * np.outer(N - 1, N - 1) ** 0.5, []
    for row in z:
        seen = np.ix_(*[~np.isnan(row)] * 2)
        each = [log_ratio(row[~np.isnan(row)], RESIDUAL[seen], own[seen]) for own in on_z]
        expected.append(np.log(np.exp(each) @ [0.25, 0.75]))
    np.testing.assert_allclose(fit.lbf_variable[0], expected, atol=1e-6)
    np.testing.assert_allclose(fit.pip, softmax(expected), atol=1e-6)


def test_a_variable_that_lacks_its_strongest_trait_stays_a_candidate():
    R = 0.97 ** np.abs(np.arange(P) - np.arange(P)[:, None])
    z, U = np.outer(R[5], [12, 0]), [np.diag([0.02, 0])] * 2
    missing, zero = z.copy(), z.copy()
    missing[5, 0], zero[5, 0], zero[0, 1] = np.nan, 0, np.nan
    fits = [
        jaxstats.susie_traits(each, R, N, RESIDUAL, U, [1, 1], **ONE_FIXED)
        for each in (missing, zero)
    ]
    assert fits[0].pip.argmax() == 5
    assert fits[1].pip[5] < 1e-10


def test_one_ancestry_is_susie_rss(rng):
    z, n = scores(rng)[:, :1], rng.uniform(2000, 4000, (P, 1))
    z[7] = np.nan
    options = {"panel_size": 500, "check_ld": False, "L": 3, "tol": 1e-10}
    joint = jaxstats.susie_ancestries(z, LD[:1], n, **options)
    single = jaxstats.susie_rss(z[:, 0], LD[0], n[:, 0], **options)
    np.testing.assert_allclose(joint.pip, single.pip, atol=1e-7)
    np.testing.assert_allclose(joint.coef[:, 0], single.coef, atol=1e-8)
    np.testing.assert_allclose(joint.lfsr[:2, 0], single.lfsr[:2], atol=1e-8)
    assert len(joint.sets) == len(single.sets) == 2


def test_labels_pair_the_inputs_and_name_who_carries_each_set(rng):
    names, columns = [f"rs{j}" for j in range(P)], ["north", "south"]
    z = pd.DataFrame(scores(rng), names, columns)
    z.loc["rs9", "south"] = np.nan
    R = {column: pd.DataFrame(own, names, names) for column, own in zip(columns, LD, strict=True)}
    R = {"south": R["south"].drop(index="rs9", columns="rs9")[::-1], "north": R["north"]}
    n, shat = pd.Series(N, columns)[::-1], z * 0 + [0.02, 0.03]
    fit = jaxstats.susie_ancestries(bhat=z * shat, shat=shat, R=R, n=n, refine=False, **PLAIN)
    table = fit.sharing().assign(lead=lambda t: [fit.sets[i].names[0] for i in t.set])
    table = table.set_index(["lead", "column"]).sort_index()
    assert table.acts.tolist() == [True, True, True, False]
    np.testing.assert_allclose(table["mean"]["rs3"], 0.12, rtol=0.2)  # per allele
    assert table.observed["rs9", "south"] < 0.01
    assert (fit.V > 0).sum() == 2
    assert "acts in north (-" in repr(fit)
    assert fit.to_frame().loc["rs3", "lfsr_south"] < 0.01


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"R": LD[0]}, "a matrix for each of the 2 columns"),
        ({"R": [LD[0], LD[1, :5, :5]]}, "For column 1: R has 5 rows and z 12"),
        ({"n": [1, 2, 3]}, "n has 3 entries"),
        ({"n": None}, "n is required"),
        ({"z": np.c_[np.ones(P), np.full(P, np.nan)]}, "For column 1: Every z is NaN"),
        ({"prior_covariance": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ({"panel_size": [500]}, "panel_size has 1 entries"),
        ({"unmappable_effects": "inf"}, "for a single trait"),
    ],
)
def test_bad_ancestries_are_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxstats.susie_ancestries(**{"z": np.ones((P, 2)), "R": LD, "n": N} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"z": np.ones(P)}, "2 dimensions"),
        ({"residual_correlation": np.ones((2, 2))}, "not positive definite"),
        ({"residual_correlation": 2 * RESIDUAL}, "diagonal of residual_correlation"),
        ({"residual_correlation": np.eye(3)}, "each of the 2 columns"),
        ({"prior_covariances": RESIDUAL}, "list of matrices"),
        ({"mixture_weights": [1, 1]}, "2 entries for the 7 patterns"),
        ({"estimate_residual_variance": True}, "no use"),
    ],
)
def test_bad_traits_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.susie_traits(**{"z": np.ones((P, 2)), "R": LD[0], "n": N} | changes)


def ancestries(R, z):
    return core.susie_ancestries(z, R, N.astype(z.dtype), L=2, tol=1e-12, refine=False, **PLAIN)


def traits(R, z):
    given = (np.asarray(each, z.dtype) for each in (N, RESIDUAL))
    return core.susie_traits(z, R[0], *given, L=2, tol=1e-12, complete=True, **PLAIN)


@pytest.mark.parametrize("model", [ancestries, traits])
@pytest.mark.slow("traits")
def test_derivatives_are_those_of_the_fit(x64, rng, model):
    weights = rng.normal(size=P)

    @jax.jit
    @jax.value_and_grad
    def loss(given):
        R, z = given
        fit = model((R + R.mT) / 2, z)
        return weights @ (fit.pip + 10 * fit.coef[:, 1]) + fit.effect_lfsr.sum()

    given = LD, 0.8 * scores(rng, LD if model is ancestries else LD[[0, 0]])
    direction = derivatives.direction_like(rng, given)
    expected = derivatives.difference(lambda x: loss(x)[0], given, direction)
    assert derivatives.inner(loss(given)[1], direction) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("model", [ancestries, traits])
def test_the_core_survives_transformations(rng, model):
    pair = [scores(rng, LD[[0, 0]]).astype(np.float32) for _ in range(2)]
    R = LD[[0, 0]].astype(np.float32)
    transformations.check_all(model, R, pair)
