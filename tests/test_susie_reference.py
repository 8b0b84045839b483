"""SuSiE against answers from susieR 0.16.5."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest

import jaxstats
from tests.oracles import members

_INDEX = Path(os.environ.get("JAXSTATS_REFERENCE_DATA", ""), "susie/cases.json")
CASES = json.loads(_INDEX.read_text()) if _INDEX.exists() else []
FITS = [case for case in CASES if case["call"] in ("susie", "susie_ss", "susie_rss")]
NAMED = {case["name"]: case for case in CASES}


def run_case(reference, case, **options):
    data = np.load(reference / f"susie/data/{case['data']}.npz")

    def load(key):
        if key == "cor(X)":
            return np.corrcoef(data["X"].T)
        if key == "centered_crossprod(X)":
            return np.cov(data["X"].T) * (len(data["X"]) - 1)
        return data[key]

    arguments = (
        {name: load(key) for name, key in case["inputs"].items()} | case["options"] | options
    )
    arguments.pop("n_purity", None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxstats.ConvergenceWarning)
        result = getattr(jaxstats, case["call"])(**arguments)
    return result, np.load(reference / f"susie/expected/{case['name']}.npz")


@pytest.mark.parametrize("case", FITS, ids=lambda case: case["name"])
def test_fit_matches_susier(reference, case):
    unchecked = {"check_ld": False} if case["name"] == "consistency_rss_flipped" else {}
    fit, expected = run_case(reference, case, **unchecked)
    np.testing.assert_allclose(fit.pip, expected["pip"], atol=1e-4)
    ours = {tuple(s.variables): (s.purity, s.mean_purity, s.coverage) for s in fit.sets}
    assert set(ours) == {tuple(np.flatnonzero(row)) for row in expected["cs"]}
    for i, row in enumerate(expected["cs"]):
        theirs = [expected[key][i] for key in ("cs_purity_min", "cs_purity_mean", "cs_coverage")]
        assert ours[tuple(np.flatnonzero(row))] == pytest.approx(theirs, abs=1e-4)
    assert fit.converged == expected["converged"]
    assert_close(fit.coef, expected["coef"])
    assert_close(fit.sigma2, expected["sigma2"])
    # Refinement may list the effects in another order.
    order, their_order = (np.argsort(-V, kind="stable") for V in (fit.V, expected["V"]))
    assert_close(fit.V[order], expected["V"][their_order])
    for name in ("lbf", "lbf_variable"):
        np.testing.assert_allclose(
            getattr(fit, name)[order], expected[name][their_order], atol=1e-3, rtol=1e-5
        )
    if "tau2" in expected:
        assert_close(fit.tau2, expected["tau2"])
        assert_close(fit.theta, expected["theta"].ravel())
    else:
        np.testing.assert_allclose(fit.intercept, expected["intercept"], atol=1e-4)
    # For infinitesimal effects, and NIG with several, susieR's ELBO is not a bound and ours is.
    if "tau2" not in expected and not ("rv" in expected and len(fit.V) > 1):
        assert fit.elbo == pytest.approx(expected["elbo"], abs=1e-3)


def test_change_points_match_susier_before_its_purity_filter(reference):
    fit, expected = run_case(reference, NAMED["steps_trendfilter"], min_abs_corr=0)
    np.testing.assert_allclose(fit.pip, expected["pip"], atol=1e-4)
    theirs = {tuple(np.flatnonzero(row)) for row in expected["cs_unfiltered"]}
    assert {tuple(s.variables) for s in fit.sets} == theirs
    for name in ("coef", "sigma2", "intercept", "elbo"):
        assert_close(getattr(fit, name), expected[name])
    # The effects come in another order, so each is known by its likeliest point.
    ours, theirs = (
        V @ (alpha == alpha.max(1, keepdims=True))
        for V, alpha in ((fit.V, fit.alpha), (expected["V"], expected["alpha"]))
    )
    assert_close(ours, theirs)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())


def test_the_flipped_allele_is_left_out_by_default(reference):
    with pytest.warns(jaxstats.MismatchWarning, match="left out variable 157"):
        fit, _ = run_case(reference, NAMED["consistency_rss_flipped"])
    corrected, _ = run_case(reference, NAMED["consistency_rss_corrected"])
    assert members(fit) == members(corrected)


def test_a_real_locus_with_mismatched_ld_singles_out_nothing(reference):
    real = np.load(reference / "mismatch/real.npz")
    fit = jaxstats.susie_rss(real["z"], real["R"], real["n"])
    assert len(fit.sets) <= 1
    assert fit.pip.max() < 0.5


@pytest.mark.parametrize("method", ["mle", "partialmle", "pseudomle"])
def test_s_matches_susier(reference, method):
    s, expected = run_case(reference, NAMED[f"consistency_s_{method}"])
    assert s == pytest.approx(expected["s"], rel=1e-4)


def test_kriging_matches_susier(reference):
    kriging, expected = run_case(reference, NAMED["consistency_kriging"])
    for name in ("s", "z", "condmean", "condvar", "z_std_diff", "logLR"):
        assert_close(getattr(kriging, name), expected[name])
