"""The same counts on any number of devices or workers, and programs that a GPU can take."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxstats
from benchmarks import local_cluster
from jaxstats.study.declaration import load_study

pytestmark = pytest.mark.end_to_end

FIVE, REPLICATES = "susie-five-variable", 40_000
HAS_GPU = jax.default_backend() == "gpu"
_ON_DEVICES = f"""
import json, jax, jaxstats
from jaxstats.runner.hardware import find_hardware
from jaxstats.study import replicates
result = jaxstats.run_study("{FIVE}", replicates={REPLICATES}, device="cpu", chunk_size=999)
(condition,) = jaxstats.load_study("{FIVE}").conditions
with jax.enable_x64(True):
    used = replicates.Replicates(condition, 1, find_hardware("cpu"))._program(["susie"])._compiled
print(json.dumps([len(used), result.summary]))
"""
_ON_DASK = f"""
import json, pathlib, sys, threading, time, jax, jaxstats
from benchmarks.local_cluster import ADDRESS, cluster
out = pathlib.Path(sys.argv[1])
def kill(worker):
    while len(list(out.glob("chunks/*/*"))) < 20:
        time.sleep(0.01)
    worker.kill()
    print(len(list(out.glob("chunks/*/*"))))
with cluster(2) as workers:
    threading.Thread(target=kill, args=workers[:1], daemon=True).start()
    jaxstats.run_study(
        "{FIVE}", replicates={REPLICATES}, out=out, scheduler=ADDRESS, chunk_size=200, device="cpu"
    )
    fit = lambda x: float(x) if x > 0 and x.dtype == "float64" else 1 / 0
    method = jaxstats.Method(fit, lambda _, x: dict(x=x), host=True)
    study = jaxstats.Study("", [jaxstats.Condition(jax.random.normal, dict(m=method))], "", 50)
    there = jaxstats.run_study(study, scheduler=ADDRESS, device="cpu").summary
    assert there == jaxstats.run_study(study, device="cpu").summary
    assert 0 < there["conditions"][0]["methods"][0]["failed"] < 50
"""


@pytest.fixture(scope="module")
def plain():
    return jaxstats.run_study(FIVE, replicates=REPLICATES, device="cpu")


def test_every_device_is_used_and_changes_nothing(plain):
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "3"}
    printed = subprocess.check_output([sys.executable, "-c", _ON_DEVICES], env=environment)
    assert json.loads(printed) == [3, plain.summary]


@pytest.mark.skipif(not local_cluster.can_isolate(), reason="needs a network namespace")
def test_a_cluster_gives_the_same_results_though_a_worker_dies(plain, tmp_path):
    assert int(local_cluster.isolated(_ON_DASK, tmp_path)) < REPLICATES / 200
    assert jaxstats.report_study(tmp_path).summary == plain.summary


def test_single_precision_gives_the_same_rates(plain):
    single = jaxstats.run_study(FIVE, replicates=REPLICATES, precision="float32").statistics
    double = plain.statistics
    assert (abs(single.estimate - double.estimate) < 4 * np.hypot(single.se, double.se)).all()


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_a_missing_gpu_is_an_error(cli):
    done = cli("study", "run", FIVE, "--device", "gpu")
    assert done.returncode == 1
    assert "No GPU was found" in done.stderr


@pytest.mark.parametrize("study", ["susie-two-variable", "halfsib-weights"])
def test_studies_lower_for_cuda_without_host_calls(x64, study):
    (condition,) = load_study(study).conditions

    def replicate(key):
        data = condition.simulate(key)
        return [method.score(data, method.fit(data)) for method in condition.methods.values()]

    traced = jax.jit(jax.vmap(replicate)).trace(jax.random.split(jax.random.key(0), 8))
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "lapack" not in program
    assert "callback" not in program


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("study", [FIVE, "susie-two-variable"])
def test_a_gpu_differs_from_the_cpu_in_at_most_one_replicate_in_10_000(study, tmp_path):
    cpu, gpu = (
        jaxstats.run_study(study, replicates=100_000, device=device, out=tmp_path / device)
        for device in ("cpu", "gpu")
    )
    sets = [np.stack(run.replicates()["susie/credible sets/members"]) for run in (cpu, gpu)]
    assert (sets[0] != sets[1]).any(1).sum() <= 10
