"""The joint models beside the stored answers of MultiSuSiE, SuShiE, SuSiEx and mvsusieR."""

import math

import numpy as np
import pytest

import jaxstats

FIXED = {"L": 5, "estimate_prior_variance": False, "tol": 1e-10, "panel_size": math.inf}


def load(reference, data, name):
    folder = reference / "joint"
    return np.load(folder / f"data/{data}.npz"), np.load(folder / f"expected/{name}.npz")


def correlations(X):
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.corrcoef(X.T.astype(float))


def ancestries(data):
    return [correlations(data[f"X_{k}"]) for k in range(len(data["n"]))], data["n"]


def assert_same_sets(fit, expected):
    theirs = {tuple(np.flatnonzero(row)) for row in expected["cs"]}
    assert {tuple(found.variables) for found in fit.sets} == theirs


def assert_same_effects(fit, expected, data, variables):
    causal = set(np.flatnonzero(data["true_effect"].any(1 - variables)))
    theirs = [set(np.flatnonzero(row)) for row in expected["cs"]]
    ours = [set(found.variables) for found in fit.sets]
    assert all(any(own & found for own in ours) for found in theirs if found & causal)
    assert all(own & causal or any(own & found for found in theirs) for own in ours)


def test_fixed_covariance_matches_multisusie(reference):
    data, expected = load(reference, "anc3", "anc3_multisusie_fixed")
    covariance = 0.01 * np.array([[1, 0.6, 0.8], [0.6, 1, 0.5], [0.8, 0.5, 1]])
    fit = jaxstats.susie_ancestries(data["z"].T, *ancestries(data), covariance, **FIXED)
    np.testing.assert_allclose(fit.pip, expected["pip"], atol=1e-4)
    np.testing.assert_allclose(fit.coef, expected["coef"].T, atol=1e-5)
    assert fit.elbo == pytest.approx(expected["elbo"], abs=1e-3)
    assert_same_sets(fit, expected)


def test_estimated_covariances_find_the_peers_effects(reference):
    data, _ = load(reference, "anc3", "anc3_susiex")
    R, n = ancestries(data)
    fit = jaxstats.susie_ancestries(
        bhat=data["bhat"].T, shat=data["shat"].T, R=R, n=n, panel_size=math.inf
    )
    for name in ("anc3_multisusie_estimated", "anc3_sushie_em", "anc3_susiex"):
        assert_same_effects(fit, load(reference, "anc3", name)[1], data, variables=1)
    acts = fit.sharing().acts.to_numpy().reshape(-1, 3).tolist()
    carriers = {j: acts[i] for i, found in enumerate(fit.sets) for j in found.variables}
    assert carriers[133] == [False, True, False]
    assert carriers[287] == [True, False, False]
    assert sum(carriers[285]) >= 2


@pytest.mark.parametrize(("name", "grid"), [("traits3_fixed", ""), ("traits5_fixed_grid", "_grid")])
def test_fixed_mixture_matches_mvsusier(reference, name, grid):
    data, expected = load(reference, name[:7], name)
    given = data["z"], correlations(data["X"]), data["n"], data["residual_cor"]
    fit = jaxstats.susie_traits(*given, data[f"U{grid}"] / data["n"], data[f"w{grid}"], **FIXED)
    np.testing.assert_allclose(fit.pip, expected["pip"], atol=1e-4)
    np.testing.assert_allclose(fit.variable_lfsr, expected["lfsr"], atol=1e-4)
    np.testing.assert_allclose(fit.lfsr, expected["single_effect_lfsr"], atol=1e-4)
    np.testing.assert_allclose(fit.pattern_probability, expected["component_weight"], atol=1e-4)
    assert_same_sets(fit, expected)
