"""The bundled studies against reruns in R, and the engine's bookkeeping."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxstats
from jaxstats.cli.main import app
from jaxstats.study.declaration import load_study
from jaxstats.study.scores import Median, PooledMedian, Ratio, estimates

REPLICATES = 100_000


def assert_rate(ours, se, theirs, their_replicates):
    assert abs(ours - theirs) < 4 * np.sqrt(se**2 + theirs * (1 - theirs) / their_replicates)


def assert_outcomes(result, rates):
    table = result.credible_sets.set_index("sets")
    assert table["count"].sum() == REPLICATES
    for sets, rate in rates.items():
        assert_rate(table.rate[sets], table.se[sets], rate, 10_000)


def statistics(result):
    return result.statistics.set_index(["method", "statistic"])[["estimate", "se"]]


@pytest.mark.optimised
@pytest.mark.slow
def test_two_variable_study():
    result = jaxstats.run_study("susie-two-variable", replicates=REPLICATES)
    assert_outcomes(result, {"(1)": 0.8295, "(1,2)": 0.1665, "(2)": 0.0040})
    table = statistics(result)
    assert_rate(*table.loc["lasso", "x1 selected"], 0.943, 2000)
    assert_rate(*table.loc["lasso", "x2 selected"], 0.108, 2000)
    for variable, theirs in ((1, 0.8213), (2, 0.1787)):
        median, se = table.loc["susie", f"median PIP of x{variable} given (1,2)"]
        assert abs(median - theirs) < 4 * se * np.sqrt(1 + REPLICATES / 10_000)


def test_five_variable_study():
    result = jaxstats.run_study("susie-five-variable", replicates=REPLICATES)
    rates = [0.5374, 0.2065, 0.1849, 0.0461, 0.0075]
    sets = ["(2) (3)", "(2) (3,4)", "(1,2) (3)", "(1,2) (3,4)", "(2) (3,4,5)"]
    assert_outcomes(result, dict(zip(sets, rates, strict=True)))
    table, outcomes = statistics(result), result.credible_sets
    assert_rate(*table.loc["susie", "coverage"], 0.9946, 20_000)
    assert 0.0025 < result.summary["conditions"][0]["facts"]["projection_max_change"] <= 0.00254

    # The statistics follow from the outcomes by another route.
    count = outcomes["count"]
    false, reported = (count @ outcomes[key].str.count(r"\(") for key in ("false_sets", "sets"))
    assert table.estimate["susie", "coverage"] == pytest.approx(1 - false / reported)
    joined = count @ outcomes.sets.str.contains(r"[34],5") / REPLICATES
    assert table.estimate["susie", "x5 joins (3,4)"] == pytest.approx(joined)
    assert outcomes.published_count.sum() == 1000
    assert "(2) (4)*" in str(result)


@pytest.mark.optimised
@pytest.mark.end_to_end
def test_weights_study():
    table = statistics(jaxstats.run_study("halfsib-weights", replicates=5000))
    for method, expected in (("raw", 8000), ("ols", 1110)):
        estimate, se = table.loc[method, "squared error"]
        assert abs(estimate - expected) < 4 * se
    assert table.estimate["default", "squared error"] <= 590
    assert table.estimate["default", "signal kept"] >= 0.95


def test_results_depend_on_the_seed_and_not_on_the_chunks(monkeypatch):
    def counts(seed):
        result = jaxstats.run_study("susie-five-variable", replicates=3001, seed=seed)
        return result.credible_sets["count"].tolist()

    first = counts(1)
    assert counts(2) != first
    monkeypatch.setattr("jaxstats.study.engine._CHUNKS_PER_THREAD", 1)
    assert counts(1) == first


def test_standard_errors_match_the_spread_over_repeats(rng):
    sets = rng.poisson(2, (400, 2000))
    true = rng.binomial(sets, rng.beta(3, 1, sets.shape))  # sets of one replicate are dependent
    common = rng.normal(50, 1, (400, 500, 1))
    for scores in (
        [Ratio(*pair) for pair in zip(true, sets, strict=True)],
        [Median(rng.beta(3, 1, 2000), where > 1) for where in sets],
        [PooledMedian(shared + rng.normal(0, 0.3, (500, 4)), np.ones(500)) for shared in common],
    ):
        _, found, errors = zip(*(next(estimates("", "", s.tally())) for s in scores), strict=True)
        assert np.mean(errors) == pytest.approx(np.std(found), rel=0.12)


def test_a_name_stays_text_in_the_table_of_sets(tmp_path):
    study = load_study("susie-five-variable")
    (plain,) = study.conditions
    named = dataclasses.replace(plain, methods={"=A1,": plain.methods["susie"]})
    jaxstats.run_study(dataclasses.replace(study, conditions=[named]), replicates=20, out=tmp_path)
    assert set(pd.read_csv(tmp_path / "credible_sets.csv").method) == {"'=A1,"}


def test_the_command_writes_its_tables_and_protects_them(tmp_path):
    command = ["study", "run", "susie-five-variable", "--replicates", "500", "--out", str(tmp_path)]
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert "551 / 1,000" in done.stdout
    assert pd.read_csv(tmp_path / "credible_sets.csv")["count"].sum() == 500
    stored = (tmp_path / "summary.json").read_text()
    assert json.loads(stored)["replicates"] == 500
    with pytest.raises(ValueError, match="another"):
        CliRunner().invoke(app, [*command, "--seed", "2"], catch_exceptions=False)
    assert (tmp_path / "summary.json").read_text() == stored
