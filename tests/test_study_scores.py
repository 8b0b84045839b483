"""Statistics on awkward values, against NumPy on the stored rows."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxstats
from jaxstats import Condition, Median, Method, PooledMedian, Quantile, Ratio, Study
from jaxstats.study.scores import estimates


def in_pieces(score, cuts):
    pieces = zip(*(np.split(part, sorted(cuts)) for part in score), strict=True)
    tallies = [score._make(piece).tally() for piece in pieces if len(piece[0])]
    return next(estimates("", "", functools.reduce(operator.add, tallies)))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sampled_from([0, 5, -1e4, 1e8]), st.lists(st.integers(0, 200)), st.floats(0, 1))
def test_neither_an_offset_nor_the_chunks_change_a_statistic(offset, cuts, level):
    rng = np.random.default_rng(len(cuts))
    noise, weight = rng.normal(size=200), rng.poisson(2, 200)
    _, estimate, se = in_pieces(Ratio(offset * weight + noise, weight), cuts)
    ratio = noise.sum() / weight.sum()
    assert estimate == pytest.approx(offset + ratio, rel=1e-12)
    expected = np.std(noise - ratio * weight, ddof=1) / weight.mean() / 200**0.5
    assert se == pytest.approx(expected, rel=1e-6)
    found = in_pieces(Quantile(offset + noise, np.full(200, level), weight > 0), cuts)
    assert found.estimate == pytest.approx(np.quantile(offset + noise[weight > 0], level), 1e-12)


class Own(NamedTuple):
    value: Any
    status: Any


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    def score(data, fit):
        return {
            "far": 1e8 + fit.value,
            "constant": 0.1,
            "median": Median(5 + fit.value),
            "pooled": PooledMedian(data, data > -1),
            "status": fit.status,
            "hit at level {0.5|2}": fit.value > jnp.array([0.5, 2]),
        }

    methods = {
        "own": Method(lambda x: Own(x[0], 3), score),
        "log": Method(lambda x: jnp.log(x[0]), lambda _, value: {"far": value}),
    }
    labels = [{"method": name, "se": se} for name in "ab" for se in (1, 2)]
    conditions = [Condition(lambda key: jax.random.normal(key, (3,)), methods, x) for x in labels]
    study, out = Study("", conditions, baseline="own"), tmp_path_factory.mktemp("awkward")
    return jaxstats.run_study(study, replicates=500, chunk_size=130, out=out), out


def test_offsets_medians_and_labels(awkward):
    result, out = awkward
    table, rows = pd.read_csv(out / "statistics.csv"), result.replicates(4)
    pd.testing.assert_series_equal(table.estimate, result.statistics.estimate)
    own = table.query("label_method == 'b' and label_se == 2 and method == 'own'")
    own = own.set_index("statistic")
    assert own.se["far"] == pytest.approx((rows["own/far"] - 1e8).sem())
    assert own.se["constant"] == 0
    assert own.estimate["median"] == pytest.approx(rows["own/median/probability"].median())
    values = np.concatenate(rows["own/pooled/value"].tolist())
    assert own.estimate["pooled"] == pytest.approx(np.median(values[values > -1]))
    assert own.query("measure == 'hit'").threshold.tolist() == [0.5, 2]


def test_a_nan_is_a_failure_and_a_field_called_status_is_not(awkward):
    result, _ = awkward
    (own, log), rows = result.summary["conditions"][0]["methods"], result.replicates(1)
    assert (own["failed"], rows["own/status"].max(), rows["own/status/value"].min()) == (0, 0, 3)
    assert log["failed"] == log["left_out"] == rows["log/far"].isna().sum() > 0
    assert log["statistics"][0]["estimate"] == pytest.approx(rows["log/far"].mean())
    paired = rows["log/far"] - rows["own/far"]
    assert log["differences"][0]["se"] == pytest.approx(paired.sem())
    assert f"lacks a finite score in {log['failed']} replicates" in str(result)


def test_a_plot_has_a_panel_for_each_label_and_bars_of_two_errors(awkward):
    result, _ = awkward
    figure = result.plot("median")
    assert [axes.get_title() for axes in figure.axes] == ["method = a", "method = b"]
    line, _, (bars,) = figure.axes[1].containers[0]
    shown = result.statistics.query("label_method == 'b' and statistic == 'median'")
    np.testing.assert_allclose(line.get_xydata(), shown[["label_se", "estimate"]])
    np.testing.assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1], 4 * shown.se)
    assert len(result.plot("hit", where={"se": 1}).axes) == 2
    with pytest.raises(ValueError, match="Did you mean median"):
        result.plot("medain")


def test_pooled_conditions_are_one_sample_and_leave_the_result_alone(awkward):
    result, _ = awkward
    rows = pd.concat(map(result.replicates, (3, 4)))
    for _ in range(2):
        table = result.pooled("se").statistics.query("label_method == 'b' and method == 'own'")
        own = table.set_index("statistic")
        assert own.se["far"] == pytest.approx((rows["own/far"] - 1e8).sem())
        assert own.estimate["median"] == pytest.approx(rows["own/median/probability"].median())
    assert result.pooled("se").pooled("method").summary == result.pooled("method", "se").summary
    assert "conditions pooled: 4" in str(result.pooled("method", "se"))
    with pytest.raises(ValueError, match="Did you mean method"):
        result.pooled("metod")


def test_a_method_is_not_drawn_where_all_its_fits_failed():
    def condition(code):
        method = Method(abs, lambda _, x: {"x": x}, status=lambda _: code)
        return Condition(jax.random.normal, {"m": method}, {"code": code})

    result = jaxstats.run_study(Study("", [*map(condition, (0, 1, 2))]), replicates=5)
    assert result.plot().axes[0].lines[0].get_xdata().tolist() == [0, 1]


def test_many_methods_are_spread_over_panels_and_figures_spare_other_files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    methods = {f"m{k}": Method(lambda x, k=k: x + k, lambda _, x: {"x": x}) for k in range(13)}
    study = Study("", [Condition(jax.random.normal, methods)])
    result = jaxstats.run_study(study, replicates=10, out=tmp_path / "out")
    assert [len(axes.containers) for axes in result.plot().axes] == [4, 4, 5]
    for suffix, start in (("svg", b"<?xml"), ("pdf", b"%PDF"), ("pdf", b"%PDF")):
        jaxstats.report_study(tmp_path / "out", figures=suffix)
        path = tmp_path / f"out/figures/overview.{suffix}"
        assert path.read_bytes().startswith(start)
    path.write_text("edited")
    with pytest.raises(ValueError, match="no record"):
        jaxstats.report_study(tmp_path / "out", figures="pdf")
    assert path.read_text() == "edited"


def test_the_public_scorer_counts_as_by_hand():
    effects, pip = np.array([0, 1.0, 0, -2]), np.array([0.6, 0.4, 0, 1])
    wanted = ["coverage", "power", "median_set_size", "power_fdr_curve"]
    scores = jaxstats.selection_scores(effects, pip=pip, sets=[[0, 2], [3]], statistics=wanted)
    coverage, power, sizes, false, found = jax.tree.map(np.asarray, list(scores.values()))
    assert (coverage, power, sizes.value.tolist()) == ((1, 2), (1, 2), [2, 1])
    half = 52  # the place of the threshold 0.5
    assert (false.numerator[half], false.denominator[half], found.numerator[half]) == (1, 2, 1)
    assert np.isnan(jaxstats.selection_scores(effects, coef=pip * np.nan)["power"].numerator)
    with pytest.raises(ValueError, match="coverage needs sets"):
        jaxstats.selection_scores(effects, pip=pip, statistics=["coverage"])
