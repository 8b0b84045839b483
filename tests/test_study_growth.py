"""Studies that share programs, grow in their folder and run other people's methods."""

import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxstats
from jaxstats import Condition, Method, Study
from jaxstats.runner.hardware import find_hardware
from jaxstats.study import program
from jaxstats.study.declaration import study_from_table
from jaxstats.study.fingerprint import digest
from jaxstats.study.replicates import Replicates

pytestmark = pytest.mark.end_to_end

REGRESSION = {"kind": "regression", "n": 40, "effects": [1, 0], "noise_sd": 2}
REGRESSION |= {"structure": "ar1", "rho": 0.5}


def error(_, estimate):
    return {"error": estimate}


def shifted(mean, **methods):
    return Condition(lambda key: mean + jax.random.normal(key, (4,)), methods, {"mean": mean})


def shrunk(factor):
    return Method(lambda x: factor * x.mean(), error)


def first(condition, index=0, precision="float64"):
    return Replicates(condition, 1, find_hardware("cpu", precision)).replay(index)


@pytest.fixture
def computed(monkeypatch):
    """Count the replicates that each condition's methods compute."""
    counts, run = [], Replicates.run

    def counting(self, names, start, stop):
        counts.extend((self.condition.label["mean"], name, stop - start) for name in names)
        return run(self, names, start, stop)

    def totals():
        found = pd.DataFrame(counts, columns=list("abc")).groupby(["a", "b"]).c.sum().to_dict()
        counts.clear()
        return found

    monkeypatch.setattr(Replicates, "run", counting)
    return totals


def test_conditions_and_methods_that_differ_in_numbers_share_a_program():
    program._cached.cache_clear()
    study = Study(
        "", [shifted(mean, a=shrunk(0.5), b=shrunk(mean / 4)) for mean in (1.0, 2.0, 3.0)]
    )
    found = jaxstats.run_study(study, replicates=2000).statistics
    assert program._cached.cache_info().misses == 1
    assert (abs(found.estimate - [0.5, 0.25, 1, 1, 1.5, 2.25]) < 4 * found.se).all()


def test_a_declared_grid_needs_one_program(tmp_path):
    program._cached.cache_clear()
    grid = {"n": [60, 9000], "rho": [0, 0.9], "noise_sd": [1, 3], "effects": [[1, 0], [0.5, 2]]}
    methods = {
        "susie": {"model": "susie", "grid": {"coverage": [0.5, 0.9]}},
        "lasso": {"model": "lasso"},
    }
    table = {"data": REGRESSION, "grid": grid, "methods": methods}
    for condition in study_from_table("", table, tmp_path).conditions:
        Replicates(condition, 1, find_hardware("cpu")).chunk_sizes(list(condition.methods))
    assert program._cached.cache_info().misses == 2  # SuSiE's, and the lasso's


def test_series_that_differ_in_autocorrelation_need_one_program():
    data = {"kind": "series", "series": 3, "points": 5, "signal_sd": 1}
    conditions = (
        jaxstats.declare_condition(data | {"signal_autocorrelation": r}, {"m": {"model": "raw"}})
        for r in (0.5, 0.9)
    )
    one, other = (Replicates(c, 1, find_hardware("cpu"))._program(["m"]) for c in conditions)
    assert one is other


def test_only_what_is_new_is_computed_and_the_result_is_a_fresh_runs(tmp_path, computed):
    def grow(study, replicates=100, **keywords):
        computed()
        grown = jaxstats.run_study(study, replicates=replicates, out=tmp_path, **keywords)
        counts = computed()
        assert grown.summary == jaxstats.run_study(study, replicates=replicates).summary
        return counts

    study = Study("", [shifted(1.0, a=shrunk(1.0))], baseline="a")
    grow(study, chunk_size=30)
    study = study.with_methods({"b": shrunk(0.5)})
    assert grow(study, chunk_size=45) == {(1, "b"): 100}
    study = dataclasses.replace(study, conditions=[shifted(2.0, a=shrunk(1.0)), *study.conditions])
    assert grow(study, 120) == {(2, "a"): 120, (1, "a"): 20, (1, "b"): 20}
    study = study.with_scores(lambda _, estimate: {"square": estimate**2}, ["b"])
    assert grow(study, 120) == {(1, "b"): 120}
    assert grow(study, 120) == {}

    report = jaxstats.report_study(tmp_path)
    rows = report.replicates(2)
    assert rows.index.tolist() == list(range(120))
    np.testing.assert_allclose(rows["b/square"], rows["a/error"] ** 2 / 4)
    assert report.differences.se[0] == pytest.approx((rows["b/error"] - rows["a/error"]).sem())
    replay = jaxstats.replay_study(tmp_path, 110, condition=2, study=study)
    assert replay.fits["b"] == pytest.approx(rows["b/error"][110])


def test_other_data_are_refused(tmp_path):
    jaxstats.run_study(Study("", [shifted(1.0, a=shrunk(1.0))]), replicates=9, out=tmp_path)
    other = shifted(2.0, a=shrunk(1.0))
    for label, message in (({"mean": 1.0}, "data .* at mean = 1.0"), ({}, "every condition")):
        with pytest.raises(ValueError, match=message):
            jaxstats.run_study(Study("", [dataclasses.replace(other, label=label)]), out=tmp_path)


def calling_back(settings):
    def outside(x):
        assert x.dtype == np.float64
        if x[0] > settings["most"]:
            raise ArithmeticError("too large")
        return np.mean(x) * settings["factor"]

    @jax.jit
    def fit(x):
        return jax.pure_callback(outside, jax.ShapeDtypeStruct((), x.dtype), x)

    return Method(fit, error)


def test_a_callback_keeps_its_precision_fails_alone_and_cannot_change_unseen(tmp_path):
    settings = {"factor": 1.0, "most": 2.5}
    study = Study("", [shifted(1.0, inside=shrunk(1.0), outside=calling_back(settings))])
    result = jaxstats.run_study(study, replicates=70, out=tmp_path)
    rows, outside = result.replicates(), result.summary["conditions"][0]["methods"][1]
    assert outside["failed"] == rows["outside/error"].isna().sum() > 0
    assert (rows["outside/error"] - rows["inside/error"]).abs().max() < 1e-14
    jaxstats.run_study(study, replicates=71, out=tmp_path)
    settings["factor"] = 2.0
    with pytest.raises(ValueError, match="the method outside"):
        jaxstats.run_study(study, replicates=100, out=tmp_path)


def test_a_fingerprint_follows_helpers_and_scripts_and_is_the_same_in_another_process(tmp_path):
    code = (
        "import numpy as np\n"
        "class Scale:\n    by = {by}\n"
        "def helper(x): return Scale.by * np.mean(x) in {{'a', 'b', 'c'}}\n"
        f"def fit(x): return [helper(v) for v in x], ['Rscript', '{tmp_path}/fit.R']\n"
    )

    def of(text):
        exec(text, defined := {"__name__": "__main__"})
        return digest(defined["fit"])

    found = [of(code.format(by=1)), of(code.format(by=2))]
    (tmp_path / "fit.R").write_text("1")
    found.append(of(code.format(by=1)))
    assert len(set(found)) == 3
    printing = (
        "import jax, jaxstats\n"
        "from jaxstats.study import fingerprint, tracing\n"
        "lasso = lambda X: jaxstats.core.cv_lasso(X, X[:, 0], key=jax.random.key(3))\n"
        "traced = tracing.Traced(lasso, jax.ShapeDtypeStruct((40, 2), 'float32')).fingerprint()\n"
    )
    exec(printing, here := {})
    printing += "print(fingerprint.digest(fit), traced)"
    command = [sys.executable, "-c", "\n\n" + code.format(by=1) + printing]
    assert subprocess.check_output(command, text=True).split() == [found[2], here["traced"]]


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_a_method_on_the_host_sees_the_same_data_and_its_exception_is_one_failure(precision):
    def fit(x, rng):
        assert (type(x), x.dtype) == (np.ndarray, precision)
        mean, x[:] = x.mean(), rng.normal()  # which no other method may see
        if mean < 1:
            raise RuntimeError("too small")
        return mean

    methods = {
        name: Method(fit, error, inputs=["data", "rng"], host=True, fallback=fallback)
        for name, fallback in (("left out", None), ("zero", 0.0))
    }
    methods["jax"] = Method(
        jnp.mean, lambda _, m: {"low": m < 1, "error": jaxstats.Ratio(m * (m >= 1), m >= 1)}
    )
    study = Study("", [shifted(1.0, **methods)])
    result = jaxstats.run_study(study, replicates=40, chunk_size=2, precision=precision)
    left_out, zero, low, ours = result.statistics.estimate
    assert [left_out, zero] == pytest.approx([ours, ours * (1 - low)], rel=1e-6)
    assert f"zero failed {low * 40:.0f} times: it raised RuntimeError: too small." in str(result)


def test_numpy_without_host_gets_the_remedy():
    with pytest.raises(ValueError, match="set its host to true"):
        jaxstats.run_study(Study("", [shifted(1.0, m=Method(np.median, error))]))


def test_data_reach_a_method_as_the_simulator_wrote_them():
    def fit(data):
        values, count = data.values()
        return values[:count].sum()

    condition = Condition(
        lambda key: {"z": jax.random.normal(key, (5,)), "a": 2}, {"m": Method(fit, error)}
    )
    replicate = first(condition)
    assert replicate.fits["m"] == pytest.approx(replicate.data["z"][:2].sum())


@pytest.mark.parametrize("changes", [{}, {"noise_df": 3}])
def test_raw_rows_have_the_moments_that_our_methods_see_and_the_declared_noise(changes):
    raw = Method(lambda X, y: np.c_[X, y], lambda *_: {}, inputs=["X", "y"], host=True)
    replicate = first(jaxstats.declare_condition(REGRESSION | {"n": 5000} | changes, {"raw": raw}))
    rows, (mean, root) = replicate.fits["raw"], replicate.data.moments
    np.testing.assert_allclose(rows.mean(0), mean, atol=1e-12)
    np.testing.assert_allclose(np.cov(rows.T) * 4999, root.T @ root)
    law = stats.t(3, scale=2 / 3**0.5) if changes else stats.norm(scale=2)
    assert stats.kstest(rows[:, 2] - rows[:, 0], law.cdf).pvalue > 0.001


def test_a_replicate_draws_one_of_several_designs_and_L_can_follow_the_effects(tmp_path, rng):
    designs = rng.normal(size=(2, 30, 4)) * [[[1]], [[5]]]
    files = [tmp_path / f"{name}.npy" for name in "ab"]
    for file, design in zip(files, designs, strict=True):
        np.save(file, design)
    data = {"kind": "fixed_design", "design_file": files, "causal": 3, "variance_explained": 0.4}
    raw = Method(lambda X: X, lambda *_: {}, inputs=["X"], host=True)
    replicates = Replicates(jaxstats.declare_condition(data, {"X": raw}), 1, find_hardware("cpu"))
    drawn = [replicates.replay(index) for index in range(12)]
    assert {int(each.data.design) for each in drawn} == {0, 1}
    for each in drawn:
        design = designs[each.data.design]
        np.testing.assert_allclose(each.fits["X"], design - design.mean(0), atol=1e-12)
        assert np.var(design @ each.data.effects, ddof=1) == pytest.approx(0.4)
    tied = jaxstats.declare_condition(data, {"m": {"model": "susie", "options": {"L": "causal"}}})
    assert jax.eval_shape(lambda x: tied.methods["m"].fit(x), drawn[0].data).alpha.shape == (3, 4)


def test_the_lassos_path_ends_where_it_is_declared_to():
    lasso = {"model": "lasso", "lambda_min_ratio": 0.5}
    fit = first(jaxstats.declare_condition(REGRESSION, {"lasso": lasso})).fits["lasso"]
    assert fit.lambda_path[-1] == pytest.approx(fit.lambda_path[0] / 2)


def test_a_declared_function_runs_only_if_allowed_and_grows_or_is_refused(tmp_path):
    source = (
        f"import numpy as np\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "def fit(X, y, cut):\n"
        "    b = np.linalg.lstsq(X, y)[0]\n"
        "    return {'coef': b * (abs(b) > cut)}\n"
    )
    (tmp_path / "mine.py").write_text(source)
    method = {"model": "python", "function": "mine.py:fit", "inputs": ["X", "y"]}
    method |= {"statistics": ["power"], "grid": {"cut": [0]}}
    table = {"data": REGRESSION, "methods": {"ols": method}}

    def run():
        study = study_from_table("", table, tmp_path, allow_code=True)
        return jaxstats.run_study(study, replicates=5, out=tmp_path / "out")

    with pytest.raises(ValueError, match=r"methods\.ols\.function: .* --allow-code"):
        study_from_table("", table, tmp_path)
    assert not (tmp_path / "ran").exists()
    run()
    method["grid"] = {"cut": [0, 99]}
    assert run().statistics.estimate.tolist() == [1, 0]
    with pytest.raises(ValueError, match="--allow-code"):
        jaxstats.replay_study(tmp_path / "out", 0)
    assert (
        jaxstats.replay_study(tmp_path / "out", 0, allow_code=True).fits["ols(cut=0)"]["coef"].all()
    )
    (tmp_path / "mine.py").write_text(source.replace("> cut", "> 2 * cut"))
    with pytest.raises(ValueError, match=r"the method ols\(cut=0\)"):
        run()
