"""Large matrix products on the host."""

from typing import Any

import numpy as np

_STRIPE = 4096


def cross_products(X: np.ndarray) -> np.ndarray:
    """Return X'X, a stripe of its lower triangle at a time.

    All at once, it crashes in OpenBLAS when X is very wide.
    """
    p = X.shape[1]
    products = np.empty((p, p), X.dtype)
    for top in range(0, p, _STRIPE):
        end = top + _STRIPE
        stripe = X[:, top:end]
        np.matmul(stripe.T, X[:, :top], out=products[top:end, :top])
        products[top:end, top:end] = stripe.T @ stripe
        products[:top, top:end] = products[top:end, :top].T
    return products


def correlations(products: Any) -> Any:
    """Scale cross-products to a unit diagonal. NumPy stays NumPy, so a trace holds it as is."""
    squares = products.diagonal()
    norm = (squares + (squares == 0)) ** 0.5
    return products / norm / norm[:, None]
