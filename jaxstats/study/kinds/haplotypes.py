"""Genotypes with LD like that of real ones."""

import numpy as np

_FOUNDERS, _BLOCK, _CLADES = 40, 60, 12
_RECOMBINATION, _MUTATION, _RECODED = 0.004, 0.003, 0.3


def genotypes(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Return int8 allele counts, shape (n, p). Each haplotype is a mosaic of founders."""
    X = np.zeros((p, n), np.int8)
    ancestry = rng.integers(_FOUNDERS, size=(2, n))
    for j in range(p):
        if j % _BLOCK == 0:
            order = rng.permutation(_FOUNDERS)
            clades = [
                order[start : start + size]
                for size in rng.integers(2, _FOUNDERS // 2, _CLADES)
                for start in [rng.integers(_FOUNDERS - size)]
            ]
        switching = rng.random((2, n)) < _RECOMBINATION
        ancestry[switching] = rng.integers(_FOUNDERS, size=switching.sum())
        carries = np.zeros(_FOUNDERS, bool)
        carries[clades[rng.integers(_CLADES)]] = True
        mutated = rng.random((2, n)) < _MUTATION
        X[j] = (carries[ancestry] ^ mutated ^ (rng.random() < _RECODED)).sum(0)
    return X.T
