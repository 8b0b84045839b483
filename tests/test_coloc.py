"""`coloc` and `log_abf`, against enumeration, finite differences and R's coloc."""

import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import jaxstats
from jaxstats import Status, core
from jaxstats.api.colocalisation import batches
from tests.transformations import check_all, check_gradient

H = ["H0", "H1", "H2", "H3", "H4"]
CASES = (
    "shared_susie shared_abf shared_abf_cc distinct_susie distinct_abf two_susie two_abf "
    "two_weighted partial_susie partial_untrimmed partial_abf"
).split()


def enumerated(a, b, p1=1e-4, p2=1e-4, p12=5e-6):
    """Sum over every way to give each trait one causal variant or none."""
    total, both = scipy.special.logsumexp, np.add.outer(a, b)
    apart = np.where(np.eye(len(a), dtype=bool), -np.inf, both)
    logs = [0, total(a), total(b), total(apart), total(np.diag(both))]
    return scipy.special.softmax(logs + np.log([1, p1, p2, p1 * p2, p12]))


def signals(rng, p, count, scale=6):
    return pd.DataFrame(scale * rng.normal(size=(p, count)), [f"rs{j}" for j in range(p)])


def peak(at, height=20, p=8):
    return pd.Series(height * (np.arange(p) == at), [f"rs{j}" for j in range(p)], float)


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_r(reference, name):
    cases = json.loads((reference / "joint/cases.json").read_text())
    cases = {case["name"]: case for case in cases if case["kind"] == "coloc"}
    assert len(cases) == len(CASES)
    case = cases[f"coloc_{name}"]
    data = np.load(reference / f"joint/data/{case['data']}.npz")
    expected = np.load(reference / f"joint/expected/{case['name']}.npz")
    inputs, options = {key: data[held] for key, held in case["inputs"].items()}, case["options"]
    traits, keywords = [], {key: options[key] for key in ("p1", "p2", "p12") if key in options}
    if case["call"] == "coloc.abf":
        keywords = {"p12": 1e-5, "min_overlap": 0}
        for k in "12":
            family = "binomial" if options.get(f"type{k}") == "cc" else "gaussian"
            scale = {"sd_y": inputs.get(f"sd_y{k}"), "frequency": inputs.get(f"maf{k}")}
            bhat, n = pd.Series(inputs[f"bhat{k}"], inputs[f"id{k}"]), inputs.get(f"n{k}")
            traits.append(jaxstats.log_abf(bhat, inputs[f"shat{k}"], family=family, n=n, **scale))
            np.testing.assert_allclose(traits[-1][expected["id"]], expected[f"lbf{k}"], 0, 1e-10)
    else:
        keywords["min_overlap"] = 0.5 * options.get("trim_by_posterior", True)
        keywords["prior_weights1"] = inputs.get("prior_weights1")
        for k in "12":
            traits.append(pd.DataFrame(inputs[f"lbf{k}"].T, inputs[f"id{k}"]))
            traits[-1] = traits[-1][inputs[f"cs_effect{k}"]]
    every = jaxstats.coloc(*traits, **keywords)
    found, per_variant = every[every.reason == ""], np.atleast_2d(expected["variant_h4"])
    assert len(every) - len(found) == (name == "partial_susie")
    np.testing.assert_allclose(found[H], np.atleast_2d(expected["pp"]), 0, 1e-10)
    np.testing.assert_allclose(found.shared_probability, per_variant.max(1), 0, 1e-10)
    assert found.shared.tolist() == expected["id"][per_variant.argmax(1)].tolist()
    assert (found.variants == expected["nsnps"]).all()
    if "pair" in expected:
        np.testing.assert_array_equal(found[["signal1", "signal2"]], expected["pair"])
        np.testing.assert_array_equal(found[["lead1", "lead2"]], expected["hit"])
    if name == "two_weighted":
        with jax.enable_x64(True):
            arrays = (trait.loc[expected["id"]].to_numpy() for trait in traits)
            result = core.coloc(*arrays, prior_weights1=inputs["prior_weights1"])
        np.testing.assert_allclose(
            np.transpose(result.variant_h4).reshape(4, -1), per_variant, 0, 1e-10
        )


@given(st.integers(0, 999), st.sampled_from([0.1, 6, 60, 2000]), st.integers(2, 8))
def test_any_lists_in_any_order_equal_enumeration_on_the_common_variants(seed, scale, p):
    rng = np.random.default_rng(seed)
    first, second = signals(rng, p + 2, 2, scale), signals(rng, p + 4, 3, scale)
    second = second.drop("rs0").sample(frac=1, random_state=seed)
    second.loc["rs1", 0] = np.nan
    priors = 10 ** rng.uniform(-7, -2, 3)
    for row in jaxstats.coloc(first, second, *priors, min_overlap=0).itertuples():
        a, b = first[row.signal1], second[row.signal2].dropna()
        common = a.index.intersection(b.index)
        expected = enumerated(a[common].to_numpy(), b[common].to_numpy(), *priors)
        np.testing.assert_allclose([getattr(row, h) for h in H], expected, 1e-9, 1e-290)
        assert (row.lead1, row.lead2) == (a[common].idxmax(), b[common].idxmax())
        assert (row.shared, row.variants) == ((a + b).idxmax(), len(common))
        for own, overlap in ((a, row.overlap1), (b, row.overlap2)):
            share = scipy.special.softmax(own)[own.index.isin(common)].sum()
            assert overlap == pytest.approx(share, abs=1e-12)


@pytest.mark.parametrize("alike", [True, False], ids=["tiles", "batches"])
def test_many_pairs_keep_their_order(rng, alike):
    first, second = signals(rng, 12, batches.TILE + 3), signals(rng, 11, batches.TILE + 1)
    first.loc["rs4", first.columns if alike else 5] = np.nan
    found = jaxstats.coloc(first, second, min_overlap=0)
    assert len(found) == first.shape[1] * second.shape[1]
    for row in found[::7].itertuples():
        a = first[row.signal1].drop("rs11").dropna()
        b = second[row.signal2][a.index]
        np.testing.assert_allclose(
            [getattr(row, h) for h in H], enumerated(a.values, b.values), 1e-10
        )
        assert (row.shared, row.lead2) == ((a + b).idxmax(), b.idxmax())


def test_h3_keeps_its_digits_when_one_variant_dominates():
    found = jaxstats.coloc(peak(2, 90), peak(2, 80))
    assert 0 < found.H3[0] < 1e-30
    expected = enumerated(peak(2, 90).to_numpy(), peak(2, 80).to_numpy())
    np.testing.assert_allclose(found[H].iloc[0], expected, 1e-11)


def test_a_weak_last_variant_that_the_other_lacks_removes_no_pair():
    first = peak(2)
    first["last"] = 20 + np.log(1e-3)
    (row,) = jaxstats.coloc(first, peak(2)).itertuples()
    assert row.H4 > 0.999
    assert row.overlap1 == pytest.approx(1 / 1.001)


def test_a_pair_with_too_little_overlap_is_listed_with_its_own_leads():
    found = jaxstats.coloc(pd.DataFrame({"a": peak(2), "b": peak(5)}), peak(2).drop("rs5"))
    assert found.reason.tolist() == ["", "too little overlap"]
    assert found.loc[1, [*H, "shared", "shared_probability"]].isna().all()
    assert found.lead1.tolist() == ["rs2", "rs5"]
    apart = jaxstats.coloc(peak(2), peak(3).add_prefix("x"), min_overlap=0)
    assert apart.reason.tolist() == ["too little overlap: no variant in common"]
    assert (apart.variants[0], apart.lead2[0]) == (0, "xrs3")


def test_weights_follow_their_labels_and_scale_to_the_common_variants(rng):
    first, second = signals(rng, 9, 1)[0], signals(rng, 8, 1)[0]
    one, other = np.exp(signals(rng, 10, 2, 1)).T.to_numpy()
    one, other = pd.Series(one, signals(rng, 10, 1).index), other[:8]
    logs = [np.log(w / w.mean()) for w in (one.to_numpy()[:8], other)]
    found = jaxstats.coloc(
        first[::-1], second, prior_weights1=one, prior_weights2=other, min_overlap=0
    )
    expected = enumerated(first.to_numpy()[:8] + logs[0], second.to_numpy() + logs[1])
    np.testing.assert_allclose(found[H].iloc[0], expected, 1e-10)
    banned = 1.0 * (first.index != found.shared[0])
    again = jaxstats.coloc(
        first, second, prior_weights1=banned, prior_weights2=other, min_overlap=0
    )
    assert again.shared[0] not in (found.shared[0], None)


def test_a_row_named_null_is_the_baseline():
    shifted = pd.concat([peak(2, 9), pd.Series({"null": 0.0})]) + 5
    expected = jaxstats.coloc(peak(2, 9), peak(2, 9))
    pd.testing.assert_frame_equal(jaxstats.coloc(shifted, shifted), expected)


def test_fits_give_their_sets_and_directions():
    names = [f"rs{j}" for j in range(12)]
    R = 0.6 ** np.abs(np.subtract.outer(range(12), range(12)))
    ld = jaxstats.LD(R, names)

    def fit(z):
        return jaxstats.susie_rss(pd.Series(z, names), ld, 5000, L=3, null_weight=0.1)

    first = fit(R[2] * 9 + R[9] * 7)
    second = fit(np.where(np.arange(12) == 0, np.nan, R[2] * -8 + R[9] * 8))
    found = jaxstats.coloc(first, second)
    shared = found[found.H4 > 0.9].set_index("shared").same_direction
    assert shared.to_dict() == {"rs2": False, "rs9": True}
    assert (found.H3 > 0.9).sum() == 2
    assert (found.variants == 11).all()
    assert set(found.signal1) == {s.effect for s in first.sets}
    none = jaxstats.coloc(first, fit(R[0]))
    assert (len(none), list(none)) == (0, list(found))
    assert jaxstats.coloc(first, peak(2, p=12)).same_direction.isna().all()
    with pytest.raises(ValueError, match="first has no labels"):
        jaxstats.coloc(dataclasses.replace(first, names=None), second)
    with pytest.raises(ValueError, match="second is a fit that failed: why"):
        jaxstats.coloc(first, dataclasses.replace(second, status=Status.DIVERGED, reason="why"))
    with pytest.raises(ValueError, match="Pass one"):
        jaxstats.coloc(jaxstats.SusieFits([first], None), second)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"first": np.zeros(8)}, "no labels"),
        ({"first": pd.concat([peak(1), peak(1)[:1]])}, "first repeats rs0"),
        ({"first": pd.Series([1.0, 2], ["rs1", None])}, "label is missing"),
        ({"first": pd.Series([1.0, 2]), "second": pd.Series([1.0])}, "only numbered"),
        ({"second": peak(1).replace(20, np.inf)}, "infinite"),
        ({"second": peak(1) * np.nan}, "only NaN"),
        ({"second": peak(1).to_frame().assign(locus="a")}, "real numbers only"),
        ({"p12": 0}, "p12 must be above 0"),
        ({"min_overlap": 50}, "min_overlap must be from 0 to 1"),
        ({"prior_weights1": -np.ones(8)}, "must not be negative"),
        ({"prior_weights1": np.ones(7)}, "Lengths differ"),
        ({"prior_weights2": peak(1)[1:]}, "prior_weights2 lacks rs0"),
    ],
)
def test_mistakes_are_named(changed, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.coloc(**{"first": peak(1), "second": peak(2)} | changed)


def test_an_approximate_bayes_factor_is_a_ratio_of_normal_densities(rng):
    bhat, f = pd.Series(rng.normal(0, 0.2, 6), list("abcdef")), rng.uniform(0.1, 0.9, 6)
    shat, bhat["c"] = pd.Series(3 / np.sqrt(2 * 900 * f * (1 - f)), bhat.index), np.nan
    for options, sd in (
        ({"sd_y": 2, "prior_sd": 0.5}, 1),
        ({"family": "binomial"}, 0.2),
        ({"frequency": f, "n": 900}, 0.45),
    ):
        density = scipy.stats.norm.logpdf
        expected = density(bhat, 0, np.hypot(shat, sd)) - density(bhat, 0, shat)
        found = jaxstats.log_abf(bhat, shat[::-1], **options)
        pd.testing.assert_series_equal(found, pd.Series(expected, bhat.index), rtol=1e-12)
    for options, message in (
        ({}, "Pass sd_y"),
        ({"family": "binomial", "sd_y": 1}, "Leave out"),
        ({"frequency": f + 1, "n": 9}, "frequency must lie above 0 and below 1"),
    ):
        with pytest.raises(ValueError, match=message):
            jaxstats.log_abf(bhat, shat, **options)


def test_the_core_survives_transformations(rng):
    shared, *pair = (3 + 4 * rng.normal(size=(3, 7, 2))).astype(np.float32)
    weights = np.arange(7, dtype=np.float32)

    def loss(first, second):
        first = core.log_abf(first, np.float32(1), 3)
        return core.coloc(first, second, prior_weights2=weights).probabilities[..., 4].sum()

    check_all(core.coloc, shared, pair)
    check_gradient(loss, shared, pair)


def test_gradients_equal_finite_differences_beside_absent_variants_and_failures(x64, rng):
    first, second = 4 + 3 * rng.normal(size=(2, 7))
    weights, first[1], second[3] = rng.uniform(1, 2, 7), np.nan, np.nan
    both = np.stack([second, np.full(7, np.nan)], 1)  # the latter has nothing in common

    def loss(x):
        found = core.coloc(
            first + x[:7], both, p12=1e-7 * (1 + x[7]), prior_weights1=weights + x[8:]
        )
        return found.probabilities[0] @ np.arange(5.0) + found.variant_h4[0, 0] + found.overlap1[0]

    expected = [(loss(step) - loss(-step)) / 2e-6 for step in 1e-6 * np.eye(15)]
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(np.zeros(15)), expected, 1e-5, 1e-8)


def test_the_core_keeps_single_precision_and_reports_failure_as_a_status():
    good = np.float32([3000, 2999, -1, 0])
    second = np.float32([good, [np.nan] * 4, [np.inf, 0, 0, 0], good])
    p12 = np.float32([5e-6, 5e-6, 5e-6, -1])
    found = jax.vmap(lambda b, p: core.coloc(good, b, p12=p))(second, p12)
    assert found.status.tolist() == [
        Status.OK,
        Status.BAD_INPUT,
        Status.NONFINITE,
        Status.BAD_INPUT,
    ]
    assert found.probabilities.dtype == np.float32
    assert np.isnan(found.probabilities[1:]).all()
    np.testing.assert_allclose(found.probabilities[0], enumerated(*[good.astype(float)] * 2), 1e-5)
