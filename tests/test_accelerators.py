"""What a GPU would do, shown by the CUDA lowering and by CPU devices that stand in for it."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxstats
from jaxstats.api.susie import batches
from jaxstats.core import control
from jaxstats.core.ibss.operators import Design
from jaxstats.runner import hardware
from tests import oracles
from tests.gwas_files import table

EXAMPLES = Path(__file__).parents[1] / "examples"
GWAS = {"sumstats": EXAMPLES / "gwas.tsv", "genotypes": EXAMPLES / "panel.bed"}
_ON_TWO_DEVICES = """
import sys, jaxstats
from jaxstats.api.susie import batches
from jaxstats.runner import hardware
hardware.wants_batches, run, used = lambda _: True, batches._run, set()
batches._run = lambda *given: used.add(hardware.current_device().id) or run(*given)
jaxstats.finemap(**dict(zip(["sumstats", "genotypes", "out"], sys.argv[1:])), device="cpu", say=str)
print(sorted(used))
"""


@pytest.fixture
def calls(monkeypatch):
    """Batch on this CPU, and list each call's number of fits and limit of sweeps."""
    seen, run = [], batches._run

    def noted(fit, jobs, *rest):
        seen.append((len(jobs), int(jobs[0].options.max_iter)))
        return run(fit, jobs, *rest)

    monkeypatch.setattr(hardware, "wants_batches", lambda _: True)
    monkeypatch.setattr(batches, "_run", noted)
    return seen


def with_room_for(monkeypatch, most):
    run = batches._run

    def limited(fit, jobs, width, one_locus):
        if width > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run(fit, jobs, width, one_locus)

    monkeypatch.setattr(batches, "_run", limited)


@pytest.fixture(scope="module")
def traits():
    rng, (X, _) = np.random.default_rng(4), oracles.locus(7)
    Z = np.stack([oracles.z_scores(X, oracles.trait(rng, X)[0]) for _ in range(4)], 1)
    given = Z, np.corrcoef(X.T), 200
    return given, jaxstats.susie_rss(*given)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    jaxstats.finemap(out=(out := tmp_path_factory.mktemp("plain")), device="cpu", **GWAS)
    return table(out, "variants")


def test_a_product_with_int8_genotypes_is_a_few_large_steps(x64):
    p, n = 49_152, 5000
    shapes = ((p, n), "int8"), ((1, n), float), ((p,), float), ((n,), float)
    design = Design(*(jax.ShapeDtypeStruct(*each) for each in shapes))
    traced = jax.jit(lambda design, b: design.times(b, True)).trace(design, design.scale)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" not in program
    assert f"{p}x{n}xf64" not in program
    assert 2 <= program.count("stablehlo.dot_general") <= 20


def test_a_batch_takes_a_costly_branch_only_if_a_member_needs_it():
    taken = []

    def one(x):
        def costly():
            jax.debug.callback(lambda: taken.append(1))
            return -x

        return control.shortcut(x > 0, lambda: 2 * x, costly)

    many = jax.jit(jax.vmap(one))
    assert (many(np.array([1, 2])).tolist(), taken) == ([2, 4], [])
    assert (many(np.array([1, -2])).tolist(), taken) == ([2, 2], [1])


def test_slow_fits_go_on_in_a_narrower_batch(traits, calls, monkeypatch):
    given, alone = traits
    sweeps = np.array([fit.niter for fit in alone])
    monkeypatch.setattr(batches, "_SWEEPS", (limit := int(sweeps.max()),))
    np.testing.assert_allclose(jaxstats.susie_rss(*given).pip, alone.pip, atol=1e-8)
    assert calls == [(4, limit), ((sweeps == limit).sum(), 1000)]
    assert calls[1][0] < 4


def test_a_batch_shrinks_when_memory_runs_out(traits, calls, monkeypatch):
    with_room_for(monkeypatch, 1)
    np.testing.assert_allclose(jaxstats.susie_rss(*traits[0]).pip, traits[1].pip, atol=1e-8)
    assert {count for count, _ in calls} == {1}


def test_finemap_fits_like_loci_together(plain, calls, tmp_path):
    jaxstats.finemap(out=tmp_path, device="cpu", **GWAS)
    assert calls[0][0] == 2
    np.testing.assert_allclose(table(tmp_path, "variants").pip, plain.pip, atol=1e-6)


def test_a_locus_that_a_device_cannot_hold_fails_alone(calls, monkeypatch, tmp_path):
    with_room_for(monkeypatch, 0)
    loci = jaxstats.finemap(out=tmp_path, device="cpu", **GWAS)
    assert loci.status.tolist() == ["failed"] * 2
    assert loci.message.str.contains("ran out of memory").all()


@pytest.mark.slow
def test_finemap_uses_every_local_device(plain, tmp_path):
    command = [sys.executable, "-c", _ON_TWO_DEVICES, *GWAS.values(), tmp_path]
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2"}
    assert subprocess.check_output(command, env=environment, text=True) == "[0, 1]\n"
    np.testing.assert_allclose(table(tmp_path, "variants").pip, plain.pip, atol=1e-6)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="this machine has a GPU")
def test_finemap_without_the_gpu_that_was_asked_for_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match="No GPU was found"):
        jaxstats.finemap(out=tmp_path / "out", device="gpu", **GWAS)
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
def test_the_command_on_a_gpu_agrees_with_the_cpu_also_from_its_cache(plain, cli, tmp_path):
    given = "--sumstats", GWAS["sumstats"], "--genotypes", GWAS["genotypes"], "--device", "gpu"
    for out in (tmp_path / "first", tmp_path / "second"):
        assert cli("finemap", *given, "--out", out).returncode == 0
        np.testing.assert_allclose(table(out, "variants").pip, plain.pip, atol=1e-6)
