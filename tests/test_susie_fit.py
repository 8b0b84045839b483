"""What a fit offers: summaries, labels and many traits."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxstats
from jaxstats import Status
from jaxstats.runner import hardware
from tests import oracles
from tests.oracles import locus, members

X, Y = locus(7)
NAMES = [f"rs{j}" for j in range(40)]
FRAME = pd.DataFrame(X, [f"person{i}" for i in range(200)], NAMES)
OUTCOME = pd.Series(Y, FRAME.index)
Z = pd.Series(oracles.z_scores(X, Y), NAMES)


@pytest.fixture(scope="module")
def fit():
    return jaxstats.susie(FRAME, OUTCOME)


def test_draws_have_the_posteriors_mean_sd_and_pips(fit):
    draws = fit.sample(100_000, seed=1)
    np.testing.assert_allclose(draws.mean(0), fit.coef, atol=0.005)
    np.testing.assert_allclose(draws.std(0), fit.posterior_sd, atol=0.005)
    np.testing.assert_allclose((draws != 0).mean(0), fit.pip, atol=0.007)


def test_lfsr_is_the_chance_of_the_wrong_sign(rng):
    fit = jaxstats.susie(X, rng.normal(size=200), L=1, estimate_prior_variance=False)
    wrong = (fit.sample(200_000) * np.sign(fit.mu[0]) < 0).any(1)
    assert fit.lfsr[0] == pytest.approx(wrong.mean(), abs=0.003)
    assert fit.lfsr[0] > 0.03


def test_sets_correlate_as_their_leads_do(fit):
    leads = [fit.alpha[found.effect].argmax() for found in fit.sets]
    assert len(leads) > 1
    np.testing.assert_allclose(fit.set_correlation, np.corrcoef(X[:, leads].T))


def test_the_frame_the_text_and_the_plot_show_the_sets(fit):
    frame, first = fit.to_frame(), fit.sets[0]
    assert frame.index[frame.credible_set.eq(0).fillna(False)].tolist() == first.names
    np.testing.assert_array_equal(frame.pip, fit.pip)
    assert f"{len(fit.sets)} credible set(s)" in repr(fit)
    assert frame.pip[first.names].idxmax() in repr(fit)
    axes = fit.plot(ax=Figure().add_subplot())
    np.testing.assert_array_equal(axes.collections[1].get_offsets()[:, 0], first.variables)
    assert len({tuple(dots.get_facecolor()[0]) for dots in axes.collections}) == len(fit.sets) + 1


def test_labelled_inputs_are_matched_by_label(fit):
    np.testing.assert_allclose(jaxstats.susie(FRAME, OUTCOME[::-1]).pip, fit.pip)
    predicted = fit.predict(FRAME[NAMES[::-1]])
    pd.testing.assert_series_equal(predicted, FRAME @ fit.coef + fit.intercept)
    R, weights = FRAME.corr(), pd.Series(np.arange(1.0, 41), NAMES)
    plain = jaxstats.susie_rss(Z.to_numpy(), R.to_numpy(), 200, prior_weights=weights.to_numpy())
    for matrix in (R[NAMES[::-1]], jaxstats.LD(R.to_numpy(), NAMES)):
        labelled = jaxstats.susie_rss(Z[::-1], matrix, 200, prior_weights=weights[::-1])
        np.testing.assert_allclose(labelled.to_frame().pip[NAMES], plain.pip)


def test_labels_that_differ_or_repeat_are_refused():
    with pytest.raises(ValueError, match="z lacks rs0"):
        jaxstats.susie_rss(Z.rename({"rs0": "other"}), FRAME.corr(), 200)
    with pytest.raises(ValueError, match="repeats person1"):
        jaxstats.susie(FRAME, OUTCOME.rename({"person0": "person1"}))


def test_a_bad_trait_keeps_its_place_and_the_others_complete(fit):
    traits = pd.DataFrame({"good": OUTCOME, "flat": 1.0, "gap": OUTCOME[1:], "minus": -OUTCOME})
    with pytest.warns(jaxstats.FailedTraitWarning, match=r"2 of 4 traits \(flat, gap\)"):
        fits = jaxstats.susie(FRAME, traits)
    assert fits.status == [Status.OK, Status.BAD_INPUT, Status.BAD_INPUT, Status.OK]
    np.testing.assert_allclose(fits.pip[[0, 3]], [fit.pip, fit.pip], atol=1e-9)
    assert np.isnan(fits.pip[1:3]).all()
    assert (fits["flat"].sets, "constant" in fits["flat"].reason) == ([], True)
    assert fits.to_frame().loc["minus"].index.tolist() == NAMES


def test_the_wide_batches_of_an_accelerator_give_the_same_fits(rng, monkeypatch):
    scores = np.stack([oracles.z_scores(X, oracles.trait(rng, X)[0]) for _ in range(5)], 1)
    scores[0, 1], scores[:, 2] = np.inf, rng.permutation(3 * scores[:, 2])
    arguments = scores, np.corrcoef(X.T), [200, 200, 200, 300, 200]
    with pytest.warns(jaxstats.FailedTraitWarning):
        single = jaxstats.susie_rss(*arguments)
    monkeypatch.setattr(hardware, "wants_batches", lambda _: True)
    with pytest.warns(jaxstats.FailedTraitWarning):
        batched = jaxstats.susie_rss(*arguments)
    assert batched.status == single.status
    assert single.status[1:3] == [Status.BAD_INPUT, Status.LD_MISMATCH]
    np.testing.assert_allclose(batched.pip, single.pip, atol=1e-8)
    assert list(map(members, batched)) == list(map(members, single))


def test_an_unconverged_fit_says_so():
    with pytest.warns(jaxstats.ConvergenceWarning, match="did not converge"):
        fit = jaxstats.susie(X, Y, max_iter=1)
    assert "NOT CONVERGED" in repr(fit)
