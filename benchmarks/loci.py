"""Simulated loci with LD like that of real genotypes."""

import numpy as np


def genotypes(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Return int8 allele counts. Each haplotype is a mosaic of a few dozen founders."""
    founders, block = 40, 60
    X = np.zeros((p, n), np.int8)
    ancestry = rng.integers(founders, size=(2, n))
    for j in range(p):
        if j % block == 0:
            order = rng.permutation(founders)
            clades = [
                order[start : start + size]
                for size in rng.integers(2, founders // 2, 12)
                for start in [rng.integers(founders - size)]
            ]
        switching = rng.random((2, n)) < 0.004
        ancestry[switching] = rng.integers(founders, size=switching.sum())
        carries = np.zeros(founders, bool)
        carries[clades[rng.integers(len(clades))]] = True
        X[j] = (carries[ancestry] ^ (rng.random((2, n)) < 0.003) ^ (rng.random() < 0.3)).sum(0)
    return X.T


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
    return r * np.sqrt((n - 2) / (1 - r**2)), X.T @ X / n


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / columns.std(0)
