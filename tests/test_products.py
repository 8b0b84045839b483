"""Products with bytes equal those with the floats that they stand for."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxstats.core.products import combine_rows, dot_rows
from jaxstats.runner.programs import _options

pytestmark = pytest.mark.usefixtures("x64")
_MANY_LONG_FITS = """
import resource, warnings, numpy as np, jaxstats
warnings.simplefilter("ignore")
y = np.repeat([0, 1, 0.3, 1.5], 10_000)[:, None] + np.random.default_rng(0).normal(size=(40_000, 4))
peaks = []
for given in y[:, 0], y:
    jaxstats.susie_trendfilter(given, max_iter=3)
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[1] / peaks[0])
"""


@pytest.mark.parametrize("shape", [(40, 30), (3, 5), (33, 64), (17, 300_000), (300_000, 17)])
def test_products_with_any_bytes_of_any_length(rng, shape):
    matrix = rng.integers(-128, 128, shape).astype(np.int8)
    matrix[0], matrix[:, 0] = -128, -128  # whose sums are the first to overflow
    right, left = (1 - rng.uniform(0, 1e-3, size) for size in shape[::-1])
    exact, both = matrix.astype(float), np.stack([right, 1e-200 * right**2])
    for found, expected in (
        (jax.jit(dot_rows)(matrix, right), exact @ right),
        (jax.jit(dot_rows)(matrix, both) * np.array([1, 1e200]), exact @ both.T * [1, 1e200]),
        (jax.jit(combine_rows)(left, matrix), left @ exact),
        (jax.jit(dot_rows, static_argnums=2)(matrix, right, 2), exact**2 @ right),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-12 * np.abs(expected).max(), rtol=0)


def test_products_with_bytes_have_their_derivatives(rng):
    matrix, vector = rng.integers(3, size=(30, 20)).astype(np.int8), rng.normal(size=20)
    gradient = jax.grad(lambda v: combine_rows(dot_rows(matrix, v), matrix) @ v)(vector)
    np.testing.assert_allclose(gradient, 2 * matrix.T.astype(float) @ matrix @ vector)


@pytest.mark.parametrize("power", [1, 2, 3])
def test_no_product_widens_the_whole_matrix(power):
    matrix, vector = jax.ShapeDtypeStruct((8192, 2048), np.int8), np.ones(2048)
    compiled = jax.jit(dot_rows, static_argnums=2).lower(matrix, vector, power)
    compiled = compiled.compile(_options([matrix]))
    assert compiled.memory_analysis().temp_size_in_bytes < matrix.size


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool, np.float32])
def test_narrow_rows_combine_without_a_wide_copy(rng, dtype, sparse):
    matrix, weights = rng.integers(2, size=(4096, 1024)).astype(dtype), rng.normal(size=4096)
    product = jax.jit(lambda weights, matrix: combine_rows(weights, matrix, sparse))
    compiled = product.lower(weights, matrix).compile(_options([matrix]))
    np.testing.assert_allclose(compiled(weights, matrix), weights @ matrix, atol=1e-10)
    assert compiled.memory_analysis().temp_size_in_bytes < matrix.size


@pytest.mark.end_to_end
def test_long_fits_on_all_threads_take_little_more_memory_than_one():
    assert float(subprocess.check_output([sys.executable, "-c", _MANY_LONG_FITS])) < 1.8
