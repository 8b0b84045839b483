"""What each variant shows by itself, for the tables and plots of individual data."""

import numpy as np

from jaxstats.api.staging import each_stripe


def marginals(X: np.ndarray, y: np.ndarray, C: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's t statistic, given the covariates, and its r² with the strongest row."""
    centred = C - C.mean(0)
    scaled = centred / np.maximum(centred.std(0), 1e-300)
    left, values, _ = np.linalg.svd(scaled, full_matrices=False)
    basis = np.c_[np.full(len(y), len(y) ** -0.5), left[:, values > 1e-8 * len(y) ** 0.5]]
    rest = y - basis @ (y @ basis)
    products, raw = _products(X, np.c_[rest / np.linalg.norm(rest), basis])
    with np.errstate(all="ignore"):
        r = products[:, 0] / np.sqrt(raw - (products[:, 1:] ** 2).sum(1))
        z = r * np.sqrt((len(y) - basis.shape[1] - 1) / (1 - r**2))
    row = int(np.nan_to_num(np.abs(z)).argmax())
    with_lead = X[row] - X[row].mean()
    squares = raw - products[:, 1] ** 2
    shared = _products(X, with_lead[:, None])[0][:, 0]
    return z, shared**2 / np.maximum(squares * squares[row], 1e-12)


def _products(X: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return X times the columns, and its rows' squares, for X less its first sample.

    That keeps a nearly fixed allele from costing single precision too many digits.
    """
    columns = columns.astype(np.float32)

    def multiply(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        stripe = (X[rows] - X[rows, :1]).astype(np.float32, copy=False)
        return stripe @ columns, np.vecdot(stripe, stripe)

    products, squares = zip(*each_stripe(multiply, *X.shape), strict=True)
    return np.concatenate(products, dtype=float), np.concatenate(squares, dtype=float)
