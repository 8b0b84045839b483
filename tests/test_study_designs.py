"""Grids, correlation structures, designs from files, random effects and panels."""

import re
import tomllib
from pathlib import Path

import bed_reader
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import jaxstats
from jaxstats.io.matrices import read_matrix
from jaxstats.study.catalog import write_template
from jaxstats.study.declaration import load_study, study_from_table
from jaxstats.study.kinds.haplotypes import genotypes

GAUSSIAN = {"kind": "regression", "n": 50, "causal": 2, "variance_explained": 0.3}
AR1 = GAUSSIAN | {"structure": "ar1", "variables": 4, "rho": 0.5}


def declare(data, folder=Path(), method=None, **top):
    table = {"data": data, "methods": {"susie": method or {"model": "susie"}}, **top}
    return study_from_table("mine", table, folder)


def draws(study, count):
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), count)
        return jax.jit(jax.vmap(study.conditions[0].simulate))(keys)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, linalg.toeplitz(0.5 ** np.arange(4))),
        ({"structure": "equicorrelated"}, 0.5 + np.eye(4) / 2),
        ({"structure": "block", "block_size": 3}, linalg.block_diag(0.5 + np.eye(3) / 2, 1)),
    ],
)
def test_structures(keys, expected):
    np.testing.assert_allclose(declare(AR1 | keys).conditions[0].correlation, expected)


def test_random_effects_explain_their_share_and_the_panel_is_another_sample():
    study = declare(AR1 | {"panel": 20})
    sample, covariance = draws(study, 5000), study.conditions[0].correlation
    effects, root, panel = map(np.asarray, (sample.effects, sample.moments.root, sample.panel.root))
    assert ((effects != 0).sum(1) == 2).all()
    np.testing.assert_allclose((effects != 0).mean(0), 0.5, atol=0.03)
    np.testing.assert_allclose(np.einsum("ri,ij,rj->r", effects, covariance, effects), 0.3)
    assert (root[..., -1] ** 2).sum(1).mean() / 49 == pytest.approx(1, abs=0.015)
    np.testing.assert_allclose((panel.mT @ panel).mean(0) / 19, covariance, atol=0.02)
    assert abs(np.corrcoef(panel[:, 0, 0], root[:, 0, 0])[0, 1]) < 0.05


def test_a_grid_crosses_conditions_and_methods_and_streams_follow_content():
    method = {"model": "susie", "grid": {"L": [1, 2], "statistics": [["power"]]}}
    study = declare(AR1, method=method, grid={"n": [50, 90], "rho": [0.1, 0.5]})
    assert [tuple(c.label.values()) for c in study.conditions] == [
        (50, 0.1),
        (50, 0.5),
        (90, 0.1),
        (90, 0.5),
    ]
    assert list(study.conditions[0].methods) == [
        f'susie(L={L}, statistics=["power"])' for L in "12"
    ]
    assert study.conditions[1].identity == declare(AR1).conditions[0].identity
    assert len({condition.identity for condition in study.conditions}) == 4


@pytest.mark.parametrize(
    ("changes", "top", "message"),
    [
        ({"correlation": [[1]]}, {}, "data.correlation: declare exactly one"),
        ({"structure": "block"}, {}, "data.block_size: is required with block"),
        ({"structure": "equicorrelated", "rho": -0.9}, {}, "structure: the matrix is indefinite"),
        ({"noise_sd": 1}, {}, "either effects and noise_sd, or causal"),
        ({"causal": 5}, {}, "data.causal: must be at most 4"),
        ({"correlation_file": "none.csv"}, {}, "none.csv is not a file"),
        ({}, {"grid": {"rh": [1]}}, "rh = 1: data.rh: unknown key. Did you mean rho?"),
        ({}, {"grid": {"n": [9, 9]}}, "grid.n: a value is listed twice"),
        ({}, {"grid": {"n": 9}}, "grid.n: Input should be a valid list"),
        ({}, {"grid": dict.fromkeys("abc", list(range(99)))}, "970,299 combinations"),  # noqa: RUF024
        ({}, {"baseline": "susi"}, "Did you mean susie?"),
        ({}, {"method": {"model": "susie", "grid": {"l": [1]}}}, "l is not a SuSiE option"),
        ({}, {"method": {"model": "susie_rss", "ld": "panel"}}, "the data have no panel"),
    ],
)
def test_faults_are_named(changes, top, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        declare(AR1 | changes, **top)


def test_the_template_is_a_study_and_never_overwrites(tmp_path):
    path = write_template(tmp_path / "mine")
    assert len(load_study(path).conditions) == 4
    assert tomllib.loads(path.read_text())["baseline"] in load_study(path).conditions[0].methods
    with pytest.raises(ValueError, match="exists"):
        write_template(path)


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: np.savetxt(path, frame),
        lambda frame, path: np.savetxt(path, frame, delimiter=","),
        lambda frame, path: frame.to_csv(path),
        lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
        lambda frame, path: frame.to_csv(path, header=False),
        lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False, header=False),
        lambda frame, path: pd.DataFrame(frame.to_numpy()).to_csv(path),
        lambda frame, path: pd.DataFrame(frame.to_numpy()).to_csv(path, index=False),
        lambda frame, path: path.write_text("LD\n\n" + frame.to_csv(sep=" ", index_label=False)),
    ],
)
@pytest.mark.parametrize("size", [2, 5])
def test_a_matrix_reads_alike_however_it_was_saved(tmp_path, save, size):
    matrix, names = linalg.toeplitz(0.5 ** np.arange(size)), [f"rs{i}" for i in range(size)]
    save(pd.DataFrame(matrix, names, names), tmp_path / "ld.txt")
    np.testing.assert_array_equal(read_matrix(tmp_path / "ld.txt"), matrix)


def test_plinks_sample_columns_are_no_variables(tmp_path):
    (tmp_path / "a.raw").write_text(
        "FID IID PAT MAT SEX PHENOTYPE a b\n1 1 0 0 2 -9 0 NA\n2 2 0 0 1 -9 2 1\n"
    )
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.raw"), [[0, np.nan], [2, 1]])


def test_a_file_counts_by_its_content(tmp_path):
    matrix = linalg.toeplitz([1, 0.5, 0.2])
    identities = []
    for name, values in (("a.npy", matrix), ("b.npy", matrix), ("a.npy", matrix**2)):
        np.save(tmp_path / name, values)
        (condition,) = declare(GAUSSIAN | {"correlation_file": name}, tmp_path).conditions
        np.testing.assert_array_equal(condition.correlation, values)
        identities.append(condition.identity)
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.slow
def test_a_fixed_design_fits_and_scores_as_the_everyday_functions_do(tmp_path, rng):
    X = genotypes(rng, 300, 40).astype(float)
    X[:, 3], X[0, 0] = 1, np.nan
    bed_reader.to_bed(tmp_path / "X.bed", X)
    X[0, 0] = np.nanmean(X[:, 0])
    wanted = ["coverage", "power", "bias", "squared_error", "calibration", "power_fdr"]
    wanted += ["mean_correlation"]
    data = {"kind": "fixed_design", "design_file": "X.bed", "causal": 2, "variance_explained": 0.3}
    methods = {model: {"model": model, "statistics": wanted} for model in ("susie", "susie_rss")}
    study = study_from_table("mine", {"data": data, "methods": methods}, tmp_path)
    result = jaxstats.run_study(study, replicates=12, out=tmp_path / "out")

    replays = [jaxstats.replay_study(tmp_path / "out", index) for index in range(12)]
    effects = np.array([replay.data.effects for replay in replays])
    fits, truth = [jaxstats.susie(X, replay.data.y) for replay in replays], effects != 0
    assert not truth[:, 3].any()
    pip, coef = (np.array([getattr(fit, name) for fit in fits]) for name in ("pip", "coef"))
    hits = [t[found.variables].any() for t, f in zip(truth, fits, strict=True) for found in f.sets]
    within = [np.abs(np.corrcoef(X[:, s.variables].T)) for fit in fits for s in fit.sets]
    expected = {
        "coverage": np.mean(hits),
        "mean correlation": np.mean(
            [r[np.triu_indices(len(r), 1)].mean() if r.ndim else 1 for r in within]
        ),
        "bias": ((coef - effects) * np.sign(effects))[truth].mean(),
        "squared error": ((coef - effects) ** 2).sum(1).mean(),
        "mean PIP at PIP 0–0.1": pip[pip < 0.1].mean(),
        "share causal at PIP 0.9–1": truth[pip >= 0.9].mean(),
        "power at PIP ≥ 0.5": (pip >= 0.5)[truth].mean(),
        "FDR at PIP ≥ 0.1": 1 - truth[pip >= 0.1].mean(),
    }
    ours = result.statistics.set_index(["method", "statistic"]).estimate["susie"]
    np.testing.assert_allclose(ours[list(expected)], list(expected.values()), rtol=1e-6)

    varying, y = np.delete(X, 3, 1), replays[0].data.y
    alone = [stats.linregress(x, y) for x in varying.T]
    fit = jaxstats.susie_rss([f.slope / f.stderr for f in alone], np.corrcoef(varying.T), 300)
    np.testing.assert_allclose(np.delete(replays[0].fits["susie_rss"].pip, 3), fit.pip, atol=1e-6)
    assert (tmp_path / "out/report.html").read_text().count("<img") == 4


def test_a_panel_is_held_out_of_a_design(tmp_path, rng):
    np.save(tmp_path / "X.npy", rng.normal(size=(30, 3)))
    data = {"kind": "fixed_design", "design_file": "X.npy", "effects": [1, 0, 0], "noise_sd": 1}
    assert draws(declare(data | {"panel": 10}, tmp_path), 1).y.shape == (1, 20)
    with pytest.raises(ValueError, match="3 must be left"):
        declare(data | {"panel": 29}, tmp_path)
