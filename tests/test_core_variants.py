"""The core with and without `jit`, on and off the device, and compiled only once."""

import chex
import jax
import numpy as np
import pytest
from absl.testing import parameterized

from jaxstats import core
from tests import oracles


def susie(X, y, number):
    return core.susie(X, y, L=2, tol=1e-4 * number, coverage=0.9 * number).pip


def susie_ss(X, y, number):
    return core.susie_ss(X.T @ X, X.T @ y, y @ y, 100 * number, L=2, null_weight=number / 2).pip


def susie_rss(X, y, number):
    R, z = X.T @ X / 100, X.T @ y / 10
    return core.susie_rss(z, R, 100 / number, L=2, max_iter=50 * number, check_ld=False).pip


def half_sibling(X, y, number):
    return core.half_sibling(y, siblings=X, method="ridge", penalty=number).signal


def nearest_pd(X, y, number):
    return core.nearest_pd(X[:6], corr=True, conv_tol=1e-5 * number).matrix


def cv_lasso(X, y, number):
    return core.cv_lasso(X, y, key=jax.random.key(0), lambda_min_ratio=0.01 * number).coef_min


def data(seed):
    X, y = oracles.locus(seed, 100, 6)
    return ((X - X.mean(0)) / X.std(0)).astype("float32"), (y - y.mean()).astype("float32")


def learn_prior(X, y, number):
    z, R = (X.T @ y / 10)[None] * np.float32([[1], [2]]), (X.T @ X / 100)[None].repeat(2, 0)
    return core.learn_prior(z, R, 100 / number, X[:2, :, None], L=2).weights


def diagnostics(X, y, number):
    R, z = X.T @ X / 100, X.T @ y / 10
    refused = core.susie_rss(z, R, 100, L=2).status
    return core.kriging_rss(z, R, 100).condmean + core.estimate_s_rss(z, R, 100) + refused


def gradients(X, y, number):
    models = susie_rss, half_sibling, nearest_pd
    return jax.grad(lambda X: sum((model(X, y, number) ** 2).sum() for model in models))(X)


def panel(X, y, number):
    R, z, n = X.T @ X / 100, X.T @ y / 10, 100 - 5 * np.arange(6, dtype=X.dtype)
    return jax.grad(lambda z: core.susie_rss(z, R, n, 50, L=2).pip.sum())(z)


def other_likelihoods(X, y, number):
    fits = core.susie(X, y > 0, L=2, family="binomial"), core.susie(X, jax.numpy.exp(y), L=2)
    return sum(fit.pip for fit in (*fits, core.susie(X, y, L=2, unmappable_effects="inf")))


def change_points(X, y, number):
    return core.susie_trendfilter(y + 4 * (np.arange(100) > 40), L=2).pip


def joint(X, y, number):
    R, z = X.T @ X / 100, (X.T @ y / 10)[:, None] * np.float32([1, 0.8])
    apart = core.susie_ancestries(z, jax.numpy.stack([R, R]), np.float32([100, 80]), L=2)
    shared = core.coloc(*(z.T**2 / 2)).probabilities[4]
    return apart.pip + core.susie_traits(z, R, 100, L=2).pip + shared


def counts(X, y, number):
    Y = jax.numpy.round(20 * jax.numpy.exp(X / 3))
    return core.half_sibling(Y, family="poisson", protect=y[:, None]).signal / 20


MODELS = susie, susie_ss, susie_rss, half_sibling, nearest_pd, cv_lasso
EVERYTHING = *MODELS, learn_prior, diagnostics, gradients
EVERYTHING += panel, other_likelihoods, change_points, joint, counts


@pytest.mark.parametrize("model", EVERYTHING)
def test_the_core_lowers_for_cuda_without_host_calls(model):
    program = jax.jit(model).trace(*data(1), 1.0).lower(lowering_platforms=("cuda",)).as_text()
    assert "lapack" not in program
    assert "callback" not in program


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-2), ("float64", 1e-6)])
@pytest.mark.parametrize("model", EVERYTHING)
def test_a_gpu_agrees_with_the_cpu(model, dtype, tolerance):
    with jax.enable_x64(dtype == "float64"):
        given = [values.astype(dtype) for values in data(1)]
        cpu, gpu = (
            jax.jit(model)(*jax.device_put(given, jax.devices(device)[0]), 1.0)
            for device in ("cpu", "gpu")
        )
    np.testing.assert_allclose(gpu, cpu, atol=tolerance, rtol=tolerance)


class CoreTest(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    @parameterized.named_parameters((model.__name__, model) for model in MODELS)
    def test_every_variant_agrees_and_new_numbers_trace_nothing(self, model):
        run, traces = self.variant(model), []

        def count(event, *_, **__):
            traces.extend([event] * ("jaxpr_trace" in event or "backend_compile" in event))

        first = run(*data(1), 1.0)
        jax.monitoring.register_event_duration_secs_listener(count)
        try:
            second = run(*data(2), 0.9)
        finally:
            jax.monitoring.unregister_event_duration_listener(count)
        assert traces == []
        assert not np.allclose(first, second)
        np.testing.assert_allclose(second, model(*data(2), 0.9), atol=1e-3)

    def test_a_gradient_is_traced_once(self):
        chex.clear_trace_counter()
        loss = chex.assert_max_traces(lambda *given: susie_rss(*given)[0], n=1)
        gradient = jax.jit(jax.grad(loss, (0, 1)))
        for seed, number in ((1, 1.0), (2, 0.9)):
            chex.assert_tree_all_finite(gradient(*data(seed), number))
