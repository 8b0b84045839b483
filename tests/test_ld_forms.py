"""One LD gives one fit, whether it is copied, read in place, or computed from genotypes."""

import math

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxstats
from jaxstats.api.susie.borrowing import borrowed, can_lend, least_length
from jaxstats.pipelines.finemapping.marginals import marginals
from tests import oracles

RNG = np.random.default_rng(17)
G = oracles.genotypes(RNG, 300, 760)
Z = oracles.z_scores(G, oracles.trait(RNG, G, 3, 0.4)[0])


def panel(kind):
    """Return genotypes, and the same as complete floats."""
    if kind == "counts":
        return G.astype(np.int8), G
    rng, found = np.random.default_rng(1), G.copy()
    found[:, 7] = 2
    if kind == "dosages":
        found[:, 8:] = np.clip(found[:, 8:] + rng.normal(0, 0.05, (300, 752)), 0, 2)
    if kind == "missing":
        found[rng.random(G.shape) < 0.01] = np.nan
    return found, np.where(np.isnan(found), np.nanmean(found, 0), found)


@pytest.mark.parametrize("kind", ["counts", "constant", "dosages", "missing"])
def test_genotypes_give_the_fit_of_their_correlations(kind):
    genotypes, complete = panel(kind)
    R, ld = pd.DataFrame(complete).corr().to_numpy(), jaxstats.LD.from_genotypes(genotypes)
    np.testing.assert_allclose(ld.to_numpy(), np.nan_to_num(R), atol=1e-9)
    np.testing.assert_allclose(ld.row(-1), np.nan_to_num(R[-1]), atol=1e-9)
    ours, formed = jaxstats.susie_rss(Z, ld, 3000), jaxstats.susie_rss(Z, R, 3000, 300)
    np.testing.assert_allclose(ours.pip, formed.pip, atol=1e-6)
    assert oracles.members(ours) == oracles.members(formed) != []


def test_a_joint_fit_takes_genotypes_too():
    z, ld = np.c_[Z, 0.8 * Z][:40], jaxstats.LD.from_genotypes(G[:, :40], panel_size=math.inf)
    R = jaxstats.LD(np.corrcoef(G[:, :40].T), panel_size=math.inf)
    ours, formed = (jaxstats.susie_traits(z, each, 300, L=2) for each in (ld, R))
    np.testing.assert_allclose(ours.pip, formed.pip, atol=1e-9)


@pytest.mark.parametrize(
    ("genotypes", "message"),
    [(G[:2], "more than 2 samples"), (0 * G, "No column"), (G[0], "G"), (G + np.inf, "G")],
)
def test_genotypes_that_give_no_ld_are_refused(genotypes, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.LD.from_genotypes(genotypes)


@given(p=st.integers(3, 60), offset=st.integers(0, 7))
def test_a_matrix_is_read_in_place_from_any_address(p, offset):
    rng = np.random.default_rng(p)
    memory, weights = rng.normal(size=least_length(p) + offset)[offset:], rng.normal(size=p)
    matrix, held = memory[: p * p].reshape(p, p), borrowed(memory, p)
    assert all(view.ctypes.data % 64 == 0 and np.shares_memory(view, memory) for view in held.views)
    size = len(held.diagonal_entries)
    with jax.enable_x64(True):
        whole, rows, combined = _read(held, np.pad(weights, (0, size - p)))
    np.testing.assert_array_equal(whole[:p, :p], matrix)
    np.testing.assert_array_equal(rows[:p, :p], matrix)
    np.testing.assert_allclose(combined[:p], weights @ matrix, atol=1e-12)


@jax.jit
def _read(held, weights):
    rows = jax.lax.map(held.row, np.arange(len(weights)))
    return held.whole(), rows, held.combine(weights, True)


def test_a_borrowed_matrix_gives_the_fit_of_a_copied_one():
    R = np.corrcoef(G.T)
    copied = jaxstats.susie_rss(Z, jaxstats.LD(R), 300)
    for offset in (0, 3):
        moved = np.empty(R.size + offset)[offset:].reshape(R.shape)
        moved[:] = R
        assert can_lend(moved)
        np.testing.assert_allclose(jaxstats.susie_rss(Z, moved, 300).pip, copied.pip, atol=1e-9)
        np.testing.assert_array_equal(moved, R)


def test_marginal_statistics_are_those_of_least_squares(rng):
    C, y = rng.normal(size=(300, 2)), G[:, 5] + rng.normal(size=300)
    z, r2 = marginals(np.ascontiguousarray(G.T[:20], np.int8), y, C)
    for j in range(20):
        design = np.c_[G[:, j], C, np.ones(300)]
        slopes, (squares,), *_ = np.linalg.lstsq(design, y)
        error = np.sqrt(squares / 296 * np.linalg.inv(design.T @ design)[0, 0])
        assert z[j] == pytest.approx(slopes[0] / error, abs=1e-4)
        lead = G[:, np.abs(z).argmax()]
        assert r2[j] == pytest.approx(stats.pearsonr(G[:, j], lead)[0] ** 2, abs=1e-4)
