"""Simulated loci with LD like that of real genotypes."""

import numpy as np

from jaxstats.api.arrays import cross_products
from jaxstats.study.kinds.haplotypes import genotypes as genotypes


def outcomes(
    rng: np.random.Generator, X: np.ndarray, count: int, effects: int = 3, z: float = 7
) -> np.ndarray:
    """Return shape (n, count). Each effect alone would have a z-score near `z`."""
    n, p = X.shape
    Y = rng.normal(size=(n, count))
    for y in Y.T:
        causal = _standard(X[:, rng.choice(p, effects, replace=False)])
        y += causal @ (rng.choice([-1, 1], effects) * rng.uniform(0.8, 1.2, effects)) * z / n**0.5
    return Y


def summaries(X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the z-scores, shape (p, traits), and the LD matrix."""
    n, X = len(X), _standard(X)
    r = X.T @ _standard(Y) / n
    return r * np.sqrt((n - 2) / (1 - r**2)), cross_products(X) / n


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / columns.std(0)
