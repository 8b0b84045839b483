"""What research code does to the core, and what padding does to the everyday function."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxstats import HalfSiblingFit, core, half_sibling
from jaxstats.api.siblings.padding import padded_length
from jaxstats.core.siblings.inputs import EXTRAS
from tests import transformations


def series(rng, points, count):
    shared = rng.normal(size=(points, 2)).cumsum(0) @ rng.normal(size=(2, count))
    return shared + rng.normal(size=(points, count))


def pair(rng):
    return [series(rng, 12, 4).astype(np.float32) for _ in range(2)]


def test_the_default_survives_every_transformation(rng):
    def fit(covariates, Y):
        known = {"protect": covariates[:, 0], "shared": covariates[:, 1]}
        return core.half_sibling(Y, family="poisson", extras=EXTRAS, **known)

    counts = [rng.poisson(30 * np.exp(Y / 5)).astype(np.float32) for Y in pair(rng)]
    transformations.check_all(fit, rng.normal(size=(12, 2)).astype(np.float32), counts)


@pytest.mark.slow
def test_a_gradient_survives_them_in_full_precision(rng):
    def loss(weights, Y):
        return (core.half_sibling(Y, method="ridge", weights=weights).signal ** 2).mean()

    transformations.check_gradient(loss, np.ones(12, np.float32), pair(rng))


@pytest.mark.parametrize("method", ["mean", "pca"])
def test_a_method_without_a_penalty_returns_no_nan(rng, method):
    def fit(_, Y):
        return core.half_sibling(Y, method=method)

    assert transformations.check_strict_settings(fit, None, pair(rng)[0]).penalty is None


def test_a_failed_fit_has_a_zero_gradient_behind_a_mask_and_nan_without(rng):
    batch = np.stack(pair(rng))
    batch[1, 0, 0] = np.inf

    def loss(batch, masked):
        fits = jax.vmap(lambda Y: core.half_sibling(Y, method="mean"))(batch)
        return jnp.where(masked & (fits.status != 0), 0, fits.signal[:, 0, 1]).sum()

    gradient = jax.jit(jax.grad(loss))
    hidden, shown = gradient(batch, True), gradient(batch, False)
    assert (hidden[1] == 0).all()
    assert np.isnan(shown[1]).all()
    np.testing.assert_array_equal(hidden[0], shown[0])
    assert hidden[0, 0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("points", "count", "options"),
    [
        (203, 6, {}),
        (21, 23, {"method": "pca", "groups": np.arange(23) // 8}),
    ],
)
@pytest.mark.slow("203-6-options0")
def test_padding_changes_no_answer(rng, x64, points, count, options):
    Y = series(rng, points, count)
    if not options:
        Y[-1, 0], Y[5, 1] = np.nan, 500
    assert padded_length(points, count) > points
    unpadded = core.half_sibling(Y, **options).signal
    np.testing.assert_allclose(half_sibling(Y, **options).signal, unpadded, atol=1e-6)


def test_lengths_share_their_programs(rng, caplog):
    half_sibling(series(rng, 60, 10), method="mean")
    with jax.log_compiles():
        for points in range(33, 65):
            half_sibling(series(rng, points, 10), method="mean")
    assert "Compiling" not in caplog.text
    assert len({padded_length(rows, 10) for rows in range(4, 20_000)}) < 35


@pytest.mark.parametrize(
    "function",
    [half_sibling, core.half_sibling]
    + [getattr(HalfSiblingFit, name) for name in ("survival", "correct", "plot")],
)
def test_help_explains_every_argument(function):
    explained = re.findall(r"^    (\w+): ", inspect.getdoc(function), re.M)
    assert explained == [name for name in inspect.signature(function).parameters if name != "self"]
