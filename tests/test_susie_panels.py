"""LD from other samples, and sample sizes that differ, judged against the truth."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxstats
from tests import oracles
from tests.oracles import members

N, P = 200_000, 250
_rng = np.random.default_rng(12)
_PEOPLE = oracles.genotypes(_rng, 8500, P)
STUDY, PANEL = _PEOPLE[:8000], _PEOPLE[8000:]
DRIFTED = PANEL[_rng.integers(70, size=500)]
R = np.corrcoef(STUDY.T)
ROOT = np.linalg.cholesky(R + 1e-10 * np.eye(P))
SHARES = np.array([0.4, 0.3, 0.3])[:, None, None]


def loci(rng, count, missing=0.0, run=1):
    """Return z and n, shape (p, loci), and the two causal variants of each locus."""
    causal = np.array([rng.choice(P, 2, replace=False) for _ in range(count)])
    sizes = rng.uniform([10, 6], [35, 12], (count, 2)) * rng.choice([-1, 1], (count, 2))
    mean = np.einsum("lkp,lk->pl", R[causal], sizes)
    each = SHARES * mean + SHARES**0.5 * (ROOT @ rng.normal(size=(3, P, count)))
    seen = (rng.random((3, P, count)) >= missing)[:, np.arange(P) // run]
    seen[0] = True
    share = (SHARES * seen).sum(0)
    return (each * seen).sum(0) / share**0.5, N * share, causal


def coverage_and_power(fits, causal):
    pairs = list(zip(fits, causal, strict=True))
    hits = [np.isin(own, found.variables).any() for fit, own in pairs for found in fit.sets]
    found = [any(j in s.variables for s in fit.sets) for fit, own in pairs for j in own]
    return np.mean(hits), np.mean(found)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("panel", "missing", "run", "told", "least_power"),
    [
        (PANEL, 0, 1, True, 0.75),
        (PANEL, 0, 1, False, 0.7),
        (DRIFTED, 0, 1, True, 0.45),
        (PANEL, 0.2, 1, True, 0.7),
        (PANEL, 0.2, 20, True, 0.7),
    ],
    ids=["small", "size unknown", "drifted", "meta", "runs"],
)
def test_sets_hold_the_truth_where_exact_ld_would_mislead(
    rng, panel, missing, run, told, least_power
):
    z, n, causal = loci(rng, 150, missing, run)
    ld = jaxstats.LD(np.corrcoef(panel.T), panel_size=500 if told else None)
    frequencies = (STUDY.mean(0) / 2, panel.mean(0) / 2) if told else None
    fits = jaxstats.susie_rss(z, ld, n, frequencies=frequencies)
    coverage, power = coverage_and_power(fits, causal)
    assert coverage > (0.92 if told else 0.85)
    assert power > least_power
    assert np.mean(np.array(fits.status) > 0) <= 0.02
    naive = jaxstats.susie_rss(z[:, :40], ld, N, math.inf, check_ld=False, L=10, max_iter=50)
    assert coverage_and_power(naive, causal[:40])[0] < 0.8


@given(st.integers(0, 10**6))
def test_the_studys_own_ld_and_equal_sizes_change_nothing(seed):
    X, y = oracles.locus(seed, 200, 40)
    z, own = oracles.z_scores(X, y), np.corrcoef(X.T)
    exact = jaxstats.susie_rss(z, own, 200, math.inf)
    for fit in jaxstats.susie_rss(z, own, np.full(40, 200)), jaxstats.susie_rss(z, own, 200, 200):
        np.testing.assert_allclose(fit.pip, exact.pip, atol=1e-10)
        assert (fit.panel_size, fit.n_min, fit.n_max) == (math.inf, 200, 200)


def test_the_frequencies_give_the_effective_size_whichever_allele_they_count(rng):
    z = loci(rng, 1)[0][:, 0]
    study, panel = STUDY.mean(0) / 2, DRIFTED.mean(0) / 2
    ld, expected = (
        np.corrcoef(PANEL.T),
        1 / np.mean(2 * (study - panel) ** 2 / study / (1 - study)),
    )
    typos = np.where(np.arange(P) % 50 == 0, 0.99, study)
    for own in (study, 1 - study, typos):
        fit = jaxstats.susie_rss(z, ld, N, 500, frequencies=(own, panel))
        assert fit.panel_size == pytest.approx(expected, rel=0.15)
    assert f"panel of {fit.panel_size:,.0f}" in repr(fit)
    copied = jaxstats.susie_rss(z, np.corrcoef(DRIFTED.T), N, 500, frequencies=(panel, panel))
    assert copied.panel_size < 300


def test_a_variant_that_few_have_borrows_from_its_twin():
    twins = np.kron(np.eye(3), np.ones((2, 2)))
    z, n = np.array([20, 10, 0, 0, 0, 0.0]), np.array([4, 1, 4, 4, 4, 4]) * 1e5
    fit = jaxstats.susie_rss(z, twins, pd.Series(n), math.inf)
    assert members(fit) == [(0, 1)]
    assert fit.pip[1] > 0.1
    assert (fit.n_min, fit.n_max) == (1e5, 4e5)


def test_two_strong_effects_in_strong_ld_converge(rng):
    ld = 0.95 ** np.abs(np.arange(P)[:, None] - np.arange(P))
    first = rng.integers(P - 30, size=64)
    mean = 20 * (ld[first] + ld[first + rng.integers(1, 30, 64)])
    fits = jaxstats.susie_rss(mean.T + np.linalg.cholesky(ld) @ rng.normal(size=(P, 64)), ld, N)
    assert not any(fits.status)


def test_a_locus_that_uses_every_effect_gets_more_unless_l_is_given(rng):
    z = rng.normal(size=60) + 12 * (np.arange(60) < 14)
    assert members(jaxstats.susie_rss(z, np.eye(60), N)) == [(j,) for j in range(14)]
    assert len(jaxstats.susie_rss(z, np.eye(60), N, L=10).sets) <= 10


def test_flipped_proxies_are_left_out_and_listed(rng):
    lead = np.argmax((np.abs(R) > 0.8).sum(0))
    proxy = np.abs(np.abs(R[lead]) - 0.85).argmin()
    z = 15 * R[lead] + ROOT @ rng.normal(size=P)
    flipped, without = (np.where(np.arange(P) == proxy, value, z) for value in (-z, np.nan))
    with pytest.warns(jaxstats.MismatchWarning, match=f"left out variable {proxy}"):
        fit = jaxstats.susie_rss(flipped, R, N)
    assert fit.suspects == fit.excluded.tolist() == [proxy]
    np.testing.assert_array_equal(fit.pip, jaxstats.susie_rss(without, R, N).pip)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"panel_size": 0}, "panel_size must be"),
        ({"n": np.r_[np.nan, np.full(P - 1, 9.0)]}, "n must be .* variable 0"),
        ({"n": np.ones(7) * 9}, "Lengths differ"),
        ({"n": np.arange(9, P + 9), "unmappable_effects": "inf"}, "need one n"),
        ({"frequencies": (np.full(P, 30), np.full(P, 0.3))}, "between 0 and 1"),
    ],
)
def test_faulty_descriptions_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.susie_rss(**{"z": R[0], "R": R, "n": N} | changes)


def test_effects_that_pile_up_and_cancel_are_refused():
    LD, z = np.eye(40), np.r_[14.0, np.zeros(39)]
    LD[0, 1] = LD[1, 0] = 0.999
    with pytest.raises(ValueError, match="pile up"):
        jaxstats.susie_rss(z, LD, 200_000, 100, check_ld=False)
