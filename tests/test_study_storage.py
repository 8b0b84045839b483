"""Studies of one's own functions: their statistics, and keeping, resuming and replaying them."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxstats
from jaxstats import Condition, Method, Study
from jaxstats.runner.store import DamagedChunkWarning


def location(shrinkage=0.5, name="shrunk", **keywords):
    """Estimate a mean of 1 from n standard normal values."""

    def score(_, estimate):
        return {"bias": estimate - 1, "squared error": (estimate - 1) ** 2}

    def condition(n):
        methods = {
            "mean": Method(jnp.mean, score),
            name: Method(lambda x: shrinkage * x.mean(), score),
        }
        return Condition(lambda key: 1 + jax.random.normal(key, (n,)), methods, {"n": n})

    return Study("location", [condition(4), condition(16)], baseline="mean", **keywords)


STUDY = location()


def run(out, replicates=1000, study=STUDY, **keywords):
    return jaxstats.run_study(study, replicates=replicates, out=out, chunk_size=100, **keywords)


def chunks(folder):
    return sorted(folder.glob("chunks/*/[!.]*.parquet"))


@pytest.fixture(scope="module")
def unbroken():
    return jaxstats.run_study(STUDY, replicates=1000).summary


def test_statistics_and_paired_differences_match_theory_and_the_stored_rows(tmp_path):
    result = jaxstats.run_study(STUDY, replicates=20_000, out=tmp_path)
    table = result.statistics.set_index(["n", "method", "statistic"])
    for n in (4, 16):
        estimate, se = table.loc[(n, "shrunk", "squared error"), ["estimate", "se"]]
        assert abs(estimate - (0.25 + 0.25 / n)) < 4 * se
    rows = pd.read_parquet(tmp_path / "chunks/condition-2").set_index("replicate")
    pd.testing.assert_frame_equal(rows, result.replicates(2))
    paired = rows["shrunk/bias"] - rows["mean/bias"]
    difference = result.differences.set_index(["n", "statistic"]).loc[16, "bias"]
    assert [difference.estimate, difference.se] == pytest.approx([paired.mean(), paired.sem()])
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["format"], manifest["versions"]["jax"]) == (2, jax.__version__)


def test_failures_of_ones_own_method_are_counted():
    class Fit(NamedTuple):
        status: Any

    method = Method(
        lambda x: Fit(2 * (x > 0)), lambda x, _: {"positive": x > 0}, status=lambda fit: fit.status
    )
    result = jaxstats.run_study(Study("", [Condition(jax.random.normal, {"m": method})]))
    assert result.summary["conditions"][0]["methods"][0]["failed"] == round(
        10_000 * result.statistics.estimate[0]
    )


def test_more_replicates_extend_a_run_and_fewer_are_refused(tmp_path, unbroken):
    run(tmp_path, 250)
    first = {path: path.stat().st_mtime_ns for path in chunks(tmp_path)}
    assert run(tmp_path).summary == unbroken
    assert first.items() < {path: path.stat().st_mtime_ns for path in chunks(tmp_path)}.items()
    with pytest.raises(ValueError, match="already holds more"):
        run(tmp_path, 999)


def test_a_full_disk_loses_nothing(tmp_path, unbroken, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, payload):
        write(path, payload[: None if len(chunks(tmp_path)) < 13 else 50])
        if len(chunks(tmp_path)) >= 13:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(OSError, match="No space"):
            run(tmp_path)
    assert len(list(tmp_path.glob("chunks/*/*"))) == 13
    assert run(tmp_path).summary == unbroken


@pytest.mark.parametrize(
    ("changes", "what"),
    [
        ({"study": location(0.6)}, "declaration of the method shrunk"),
        ({"seed": 2}, "seed"),
        ({"precision": "float32"}, "precision"),
    ],
)
def test_another_run_is_kept_out_of_the_folder(tmp_path, changes, what):
    run(tmp_path, 100)
    before = {path: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}
    with pytest.raises(ValueError, match=f"another.*{what}"):
        run(tmp_path, **changes)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}


def test_a_second_run_at_once_and_a_foreign_folder_are_refused(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="Another run"):
        run(tmp_path)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(ValueError, match=r"already holds report\.html"):
        run(tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_damaged_or_lost_chunk_is_noticed_and_computed_again(tmp_path, unbroken):
    run(tmp_path)
    damaged, lost = chunks(tmp_path)[3], chunks(tmp_path)[14]
    payload = bytearray(damaged.read_bytes())
    payload[500] ^= 1
    damaged.write_bytes(payload)
    with pytest.raises(ValueError, match="damaged"):
        jaxstats.report_study(tmp_path)
    lost.unlink()
    with pytest.raises(ValueError, match="lacks replicates"):
        jaxstats.report_study(tmp_path)
    with pytest.warns(DamagedChunkWarning):
        assert run(tmp_path).summary == unbroken


def test_report_and_replay_give_back_what_was_run(tmp_path, unbroken):
    rows = run(tmp_path).replicates(2)
    assert jaxstats.report_study(tmp_path).summary == unbroken
    assert set(jaxstats.report_study(tmp_path, baseline="shrunk").differences.method) == {"mean"}
    replicate = jaxstats.replay_study(tmp_path, 777, condition=2, study=STUDY)
    assert replicate.data.mean() - 1 == pytest.approx(rows.loc[777, "mean/bias"])
    with pytest.raises(ValueError, match="has changed"):
        jaxstats.replay_study(tmp_path, 777, study=location(0.6))


def test_names_stay_text_in_the_report(tmp_path):
    run(tmp_path, 10, location(name="<b>$\\x$</b>", title="<script>"))
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "<b>" not in page
    assert "&lt;b&gt;$\\x$" in page


@pytest.mark.optimised
@pytest.mark.end_to_end
def test_the_command_resumes_after_a_kill_and_after_ctrl_c(cli, tmp_path):
    out, study = tmp_path / "out", "susie-five-variable"
    arguments = "study", "run", study, "--replicates", 20_000, "--chunk-size", 64, "--out", out
    # A shell's background jobs ignore Ctrl-C, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for stop in (signal.SIGKILL, signal.SIGINT):
        wanted = len(chunks(out)) + 5
        command = [sys.executable, "-m", "jaxstats", *map(str, arguments)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, env=cli.environment) as process:
            while process.poll() is None and len(chunks(out)) < wanted:
                time.sleep(0.01)
            process.send_signal(stop)
            assert b"Traceback" not in process.communicate()[1]
        assert not (out / "summary.json").exists()
    done = cli(*arguments)
    whole = jaxstats.run_study(study, replicates=20_000)
    assert json.loads((out / "summary.json").read_text()) == {"format": 1, **whole.summary}
    assert cli("study", "report", out).stdout == done.stdout
    assert "fits/susie/pip" in cli("study", "replay", out, 7, "--out", tmp_path / "7.npz").stdout
    assert np.load(tmp_path / "7.npz")["data/effects"].tolist() == [0, 1, 1, 0, 0]


def test_what_the_first_release_stored_opens_whole(reference, tmp_path):
    if not (old := reference.parent / "released/d944b51").is_dir():
        pytest.skip("the released folders do not lie beside the reference data")
    for name in ("series", "study"):
        folder = shutil.copytree(old / name, tmp_path / name, copy_function=shutil.copyfile)
        folder.chmod(0o700)
        (folder / "statistics.csv").write_text("mine")
        with pytest.warns(UserWarning, match="left as it is"):
            summary = jaxstats.report_study(folder).summary
        assert {"format": 1, **summary} == json.loads((old / name / "summary.json").read_text())
        assert (folder / "statistics.csv").read_text() == "mine"
    replayed, saved = jaxstats.replay_study(folder, 17).arrays(), np.load(old / "replicate.npz")
    for name in ("data/moments/mean", "data/moments/root", "data/fold_key", "fits/susie/pip"):
        np.testing.assert_allclose(replayed[name], saved[name], atol=1e-10)
    with pytest.raises(ValueError, match="another jaxstats version"):
        jaxstats.run_study(old / "mine.toml", out=folder)
