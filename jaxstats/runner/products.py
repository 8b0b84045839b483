"""Large matrix products on the host."""

import numpy as np

_WIDEST_SYMMETRIC = 8192


def cross_products(X: np.ndarray) -> np.ndarray:
    """Return X'X. For a very wide X, a copy avoids a routine of OpenBLAS that crashes on it."""
    return np.asarray((X.T.copy() if X.shape[1] > _WIDEST_SYMMETRIC else X.T) @ X)
