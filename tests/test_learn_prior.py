"""Prior weights learnt from annotations."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxstats
from jaxstats import core

N, P, NAMES = 10_000, 60, ["coding", "noise", "everywhere"]
_LAG = np.abs(np.arange(P)[:, None] - np.arange(P))
R = 0.95**_LAG


def simulate(seed, count, enrichment=10):
    rng, loci, annotations = np.random.default_rng(seed), [], []
    for p in rng.integers(30, P + 1, count):
        table = np.c_[rng.random(p) < 0.15, rng.normal(size=p), np.ones(p)]
        weights = enrichment ** table[:, 0]
        signal = 6 * R[:p, rng.choice(p, p=weights / weights.sum())]
        z = signal + np.linalg.cholesky(R[:p, :p]) @ rng.normal(size=p)
        loci.append((z, R[:p, :p], N))
        annotations.append(pd.DataFrame(table, columns=NAMES))
    return loci, annotations


def padded(loci, annotations):
    z = [np.pad(z, (0, P - len(z)), constant_values=np.nan) for z, _, _ in loci]
    return np.stack(z), np.stack([np.pad(A, ((0, P - len(A)), (0, 0))) for A in annotations])


@pytest.fixture(scope="module")
def learnt():
    given = simulate(1, 120)
    return given, jaxstats.learn_prior(*given)


def test_the_enrichment_is_recovered(learnt):
    frame = learnt[1].to_frame()
    assert (np.abs(frame.log_enrichment[:2] - [np.log(10), 0]) < 3 * frame.se[:2]).all()
    assert 0.15 < frame.se["coding"] < 0.35
    assert np.isnan(frame.enrichment["everywhere"])
    assert [weights.sum() for weights in learnt[1].weights] == pytest.approx([1] * 120)


@pytest.mark.usefixtures("x64")
def test_the_estimate_maximises_the_summed_elbo_whose_curvature_gives_the_errors(learnt):
    (z, annotations), found = padded(*learnt[0]), learnt[1]

    def elbo(theta):
        weights = jax.numpy.exp(annotations[..., :2] @ theta)
        fit = lambda at: core.susie_rss(at[0], R, N, prior_weights=at[1], check_ld=False).elbo  # noqa: E731
        return jax.lax.map(fit, (z, weights)).sum()

    gradient, theta = jax.jit(jax.grad(elbo)), found.log_enrichment[:2]
    curvature = np.array([gradient(theta - h) - gradient(theta + h) for h in 0.1 * np.eye(2)]) / 0.2
    newton_step = np.linalg.solve(curvature, gradient(theta))
    assert (np.abs(newton_step) < 0.15 * found.se[:2]).all()
    np.testing.assert_allclose(found.se[:2], np.diag(np.linalg.inv(curvature)) ** 0.5, rtol=0.1)


@pytest.mark.usefixtures("x64")
def test_the_core_gives_the_everyday_answer(learnt):
    (z, annotations), found = padded(*learnt[0]), learnt[1]
    stacked = np.broadcast_to(R, (len(z), P, P))
    ours = jax.jit(lambda *given: core.learn_prior(*given, check_ld=False))(
        z, stacked, N, annotations
    )
    np.testing.assert_allclose(ours.log_enrichment, found.log_enrichment, atol=1e-4)
    np.testing.assert_allclose(
        ours.weights[3, : len(found.weights[3])], found.weights[3], atol=1e-5
    )


def test_a_locus_cannot_teach_itself():
    loci, annotations = simulate(2, 120, enrichment=1)
    for table in annotations:
        table["coding"] = 0.0
    annotations[0].loc[np.abs(loci[0][0]).argmax(), "coding"] = 1.0
    found = jaxstats.learn_prior(loci, [table.assign(noise=0.0) for table in annotations])
    assert found.enrichment[0] > 5
    np.testing.assert_allclose(found.weights[0], 1 / len(found.weights[0]), rtol=1e-3)


def test_a_bad_locus_is_reported_and_still_gets_weights(learnt):
    (loci, annotations), whole = learnt
    broken = [{"z": loci[0][0] * np.inf, "R": loci[0][1], "n": N}, *loci[1:]]
    reordered = [annotations[0], *(table[NAMES[::-1]] for table in annotations[1:])]
    with pytest.warns(jaxstats.FailedTraitWarning, match="1 of 120 loci"):
        found = jaxstats.learn_prior(broken, reordered)
    assert "infinite" in found.failed[0]
    np.testing.assert_allclose(found.weights[0], whole.weights[0], rtol=0.02)


def test_faulty_annotations_are_refused():
    loci, annotations = simulate(3, 2)
    for faulty, message in (
        (annotations[:1], "a table for each"),
        ([annotations[0], annotations[1][1:]], "Lengths differ"),
        ([annotations[0], annotations[1] * np.nan], "NaN"),
        ([annotations[0], annotations[1].to_numpy()[:, 1:]], "different numbers"),
    ):
        with pytest.raises(ValueError, match=message):
            jaxstats.learn_prior(loci, faulty)


@pytest.mark.optimised
@pytest.mark.slow
def test_the_bundled_study_shows_smaller_sets_and_no_harm():
    statistics = jaxstats.run_study("susie-learned-prior", replicates=10).statistics
    table = statistics.set_index(["condition", "statistic", "method"]).sort_index().estimate
    assert table["one_enriched", "log enrichment 1", "learned"] == pytest.approx(2.3, abs=0.25)
    for condition, most in (("one_enriched", 0.9), ("all_useless", 1.01)):
        size, coverage = table[condition, "set size"], table[condition, "coverage"]
        assert size["learned"] < most * size["uniform"]
        assert coverage["learned"] > coverage["uniform"] - 0.01
