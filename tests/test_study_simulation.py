"""Exact draws of sufficient statistics against statistics of raw rows."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxstats.study.kinds.gaussian import draw_moments, split_into_folds

pytestmark = pytest.mark.usefixtures("x64")
FACTOR = np.array([[1, 0.9, 1], [0, 0.4, 0], [0, 0, 3]])
DRAWS = 20_000


def features(products):
    """Of the cross-products of [1, x, y] in each fold: entries, and what ties them together."""
    total = products.sum(1)
    centered = total[:, 1:, 1:] - total[:, 1:, :1] * total[:, :1, 1:] / total[:, :1, :1]
    rows, columns = np.triu_indices(4)
    entries = [part[:, rows[1:], columns[1:]] for part in (total, products[:, 0], products[:, -1])]
    share = products[:, 0, 3, 3] / total[:, 3, 3]
    return np.column_stack([*entries, share, np.linalg.eigvalsh(centered)[:, 1:]])


@pytest.mark.parametrize(("n", "folds"), [(3, 2), (7, 3), (61, 4)])
def test_draws_have_the_distribution_of_raw_rows(rng, n, folds):
    def draw(key):
        first, second = jax.random.split(key)
        moments = draw_moments(first, n, FACTOR)
        rows = split_into_folds(second, moments, n, folds).rows
        return rows.at[..., 1:].add(rows[..., :1] * moments.mean), moments.root

    rows, root = map(
        np.asarray, jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(n), DRAWS))
    )
    exact = rows.mT @ rows
    raw = np.dstack([np.ones((DRAWS, n)), rng.normal(size=(DRAWS, n, 3)) @ FACTOR])
    raw = np.stack([raw[:, k::folds].mT @ raw[:, k::folds] for k in range(folds)], 1)
    assert stats.ks_2samp(features(exact), features(raw)).pvalue.min() > 1e-4

    # The folds hold the very data that the moments describe.
    total = exact.sum(1)
    centered = total[:, 1:, 1:] - total[:, 1:, :1] * total[:, :1, 1:] / n
    np.testing.assert_allclose(centered, root.mT @ root, atol=1e-8)
