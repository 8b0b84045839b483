"""Simulated loci with LD like that of real genotypes."""

import numpy as np

from jaxstats.runner.products import cross_products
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
    return marginal_z(X, Y), cross_products(_standard(X)) / len(X)


def marginal_z(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return each variable's t statistic, shape (p, traits)."""
    r = _standard(X).T @ _standard(Y) / len(X)
    return r * np.sqrt((len(X) - 2) / (1 - r**2))


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / columns.std(0)
