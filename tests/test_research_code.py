"""Every core function under shard_map, debug_nans, strict promotion and export."""

import functools
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxstats
from jaxstats import core
from jaxstats.core import compiling
from tests import oracles, transformations


def dot(first, second):
    return jax.numpy.matmul(first, second, precision="highest")


def data(p):
    rng = np.random.default_rng(3)
    X = oracles.genotypes(rng, 100, p)
    pair = [oracles.trait(rng, X, 2, 0.5)[0] for _ in range(2)]
    return np.float32((X - X.mean(0)) / X.std(0)), [np.float32(y - y.mean()) for y in pair]


def summaries(X, y):
    return dot(X.T, y) / 10, dot(X.T, X) / 100, 100


def learn_prior(X, y):
    z, R, n = summaries(X, y)
    stacked = jax.numpy.stack([z, -z]), jax.numpy.stack([R, R])
    return core.learn_prior(*stacked, n, X[:2, :, None], L=2, check_ld=False)


FREQUENCIES = np.float32([0.2] * 8), np.linspace(0.15, 0.25, 8, dtype="float32")
FITS = {
    "susie": lambda X, y: core.susie(X[:, 1:], y, covariates=X[:, 0], L=2, refine=True),
    "susie_ss": lambda X, y: core.susie_ss(
        dot(X.T, X), dot(X.T, y), dot(y, y), 100, L=2, estimate_residual_method="NIG", tol=1e-4
    ),
    "susie_rss": lambda X, y: core.susie_rss(*summaries(X, y), L=3),
    "panel": lambda X, y: core.susie_rss(
        *summaries(X, y)[:2], np.float32(100 - 5 * np.arange(8)), 50, L=2, frequencies=FREQUENCIES
    ),
    "binomial": lambda X, y: core.susie(X, jax.numpy.sign(y), L=2, family="binomial"),
    "infinitesimal": lambda X, y: core.susie(X, y, L=2, unmappable_effects="inf"),
    "susie_trendfilter": lambda X, y: core.susie_trendfilter(
        y + X[:, 0] + np.float32(np.arange(100) > 40) * 4,
        L=2,
        prior_variance_grid=np.float32([1, 9]),
    ),
}
OTHERS = {
    "diagnostics": lambda X, y: (
        core.kriging_rss(*summaries(X, y)).condvar,
        core.estimate_s_rss(*summaries(X, y), method="null-partialmle"),
    ),
    "learn_prior": learn_prior,
    "cv_lasso": core.cv_lasso,
    "nearest_pd": lambda X, y: core.nearest_pd(X[:8] + y[:8, None], corr=True),
}


def loss_of(name, X, y):
    fit = (FITS | OTHERS)[name](X, y)
    return (fit.matrix**2).sum() if name == "nearest_pd" else fit.elbo + fit.coef.sum()


@pytest.mark.parametrize("name", FITS | OTHERS)
@pytest.mark.slow("panel", "binomial", "infinitesimal")
def test_every_function_survives(name):
    transformations.check_all((FITS | OTHERS)[name], *data(8))


@pytest.mark.parametrize("name", [*FITS, "nearest_pd"])
@pytest.mark.slow("susie", "susie_ss", "panel", "binomial", "infinitesimal", "susie_trendfilter")
def test_every_gradient_survives(name):
    transformations.check_gradient(functools.partial(loss_of, name), *data(8))


@pytest.mark.parametrize("name", ["susie", "susie_ss", "susie_trendfilter"])
def test_gradients_ask_for_full_precision(name):
    X, (y, _) = data(8)
    gradient = jax.grad(functools.partial(loss_of, name), (0, 1))
    assert transformations.imprecise_products(gradient, X, y) == []


@pytest.mark.slow
def test_a_wide_gradient_on_two_devices():
    code = (
        "import jax; jax.config.update('jax_num_cpu_devices', 2)\n"
        "from tests.test_research_code import *\n"
        "X, pair = data(300)\n"
        "loss = lambda R, z: core.susie_rss(z, R, 100, L=3, check_ld=False).coef.sum()\n"
        "transformations.check_gradient(loss, X.T @ X / 100, [X.T @ y / 10 for y in pair])\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[1])


def test_many_numbers_of_samples_share_a_program(rng):
    X, y = oracles.locus(0, 256, 12)
    before = compiling._program.cache_info().misses
    for n in range(193, 257, 7):
        jaxstats.susie(X[:n], y[:n], L=2)
    assert compiling._program.cache_info().misses - before <= 2


def test_diagnostics_of_many_sizes_share_a_program_that_padding_does_not_change(x64):
    X, y = oracles.locus(0, 256, 60)
    z, R = oracles.z_scores(X, y), np.corrcoef(X[:100].T)
    before = compiling._program.cache_info().misses
    for p in range(35, 61, 5):
        found = jaxstats.kriging_rss(z[:p], R[:p, :p], 256)
    assert compiling._program.cache_info().misses - before <= 1
    for name, unpadded in vars(core.kriging_rss(z, R, 256)).items():
        np.testing.assert_allclose(getattr(found, name), unpadded, rtol=1e-4, atol=1e-5)


def test_old_programs_are_let_go():
    double = compiling.kernel()(lambda x: 2 * x)
    backend = jax.devices()[0].client
    counts = []
    for size in range(3 * compiling.KEPT_PROGRAMS):
        assert (np.asarray(double(np.ones(size))) == 2).all()
        counts.append(len(backend.live_executables()))
    assert counts[-1] <= counts[compiling.KEPT_PROGRAMS] + 2
