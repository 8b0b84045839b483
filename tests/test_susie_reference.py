"""SuSiE against answers from susieR 0.16.5."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest

import jaxstats

_INDEX = Path(os.environ.get("JAXSTATS_REFERENCE_DATA", ""), "susie/cases.json")
CASES = json.loads(_INDEX.read_text()) if _INDEX.exists() else []
_UNSUPPORTED = {"refine", "unmappable_effects", "estimate_residual_method"}
FITS = [
    c for c in CASES if c["call"] in ("susie", "susie_ss") and not _UNSUPPORTED & set(c["options"])
]


def run_case(reference, case):
    data = np.load(reference / f"susie/data/{case['data']}.npz")

    def load(key):
        if key == "cor(X)":
            return np.corrcoef(data["X"].T)
        if key == "centered_crossprod(X)":
            return np.cov(data["X"].T) * (len(data["X"]) - 1)
        return data[key]

    arguments = {name: load(key) for name, key in case["inputs"].items()} | case["options"]
    arguments.pop("n_purity", None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxstats.ConvergenceWarning)
        result = getattr(jaxstats, case["call"])(**arguments)
    return result, np.load(reference / f"susie/expected/{case['name']}.npz")


@pytest.mark.parametrize("case", FITS, ids=lambda case: case["name"])
def test_fit_matches_susier(reference, case):
    fit, expected = run_case(reference, case)
    np.testing.assert_allclose(fit.pip, expected["pip"], atol=1e-4)
    ours = {tuple(s.variables): (s.purity, s.mean_purity, s.coverage) for s in fit.sets}
    assert set(ours) == {tuple(np.flatnonzero(row)) for row in expected["cs"]}
    for i, row in enumerate(expected["cs"]):
        theirs = [expected[key][i] for key in ("cs_purity_min", "cs_purity_mean", "cs_coverage")]
        assert ours[tuple(np.flatnonzero(row))] == pytest.approx(theirs, abs=1e-4)
    assert fit.converged == expected["converged"]
    assert fit.elbo == pytest.approx(expected["elbo"], abs=1e-3)
