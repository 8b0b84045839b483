"""How often `susie_rss` refuses honest and faulty loci, on two kinds of LD."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy import stats

import jaxstats
from benchmarks import loci
from benchmarks.harness import Row, once
from tests import oracles

N, P, PANEL, TRAITS = 3000, 600, 500, 400


def _cases(rng: np.random.Generator, population: np.ndarray) -> dict[str, tuple]:
    X, panel = stats.zscore(population[:N]), np.corrcoef(population[N:].T)
    Z, R = loci.summaries(X, loci.outcomes(rng, X, TRAITS))
    strong, huge = (loci.summaries(X, loci.outcomes(rng, X, TRAITS, z=z))[0] for z in (15, 60))
    a, b = rng.choice(np.argwhere((np.abs(R) > 0.7) & (np.abs(R) < 0.97)), TRAITS).T
    signal = (X[:, a] - np.sign(R[a, b]) * X[:, b]) * rng.uniform(8, 25, TRAITS) / N**0.5
    opposing = loci.summaries(X, signal + rng.normal(size=signal.shape))[0]
    leads = np.abs(Z).argmax(0)
    flipped = np.where(np.arange(P)[:, None] == leads, -Z, Z)
    linked = np.sort(np.abs(R[leads]))[:, -2] > 0.8
    beside = np.abs(np.abs(R[np.abs(strong).argmax(0)]) - 0.8).argmin(1)
    is_proxy = np.arange(P)[:, None] == beside
    return {
        "honest, z near 7": (Z, R),
        "honest, z near 60": (huge, R),
        "opposing effects, r from 0.7 to 0.97": (opposing, R),
        "R rounded to two places": (Z, R.round(2)),
        "panel of 500, z near 7": (Z, panel),
        "panel of 500, z near 15": (strong, panel),
        "panel of 500, opposing effects": (opposing, panel),
        "lead flipped, with a neighbour at r > 0.8": (flipped[:, linked], R),
        "a weaker proxy of the lead flipped": (np.where(is_proxy, -strong, strong), R),
        "30% of alleles unaligned": (Z * rng.choice([-1, 1], (P, 1), p=[0.3, 0.7]), R),
        "the same, z near 15": (strong * rng.choice([-1, 1], (P, 1), p=[0.3, 0.7]), R),
        "z in another order": (rng.permuted(Z, axis=0), R),
        "r² for r": (Z, R**2),
    }


def run() -> Iterator[Row]:
    rng = np.random.default_rng(2030)
    for kind, simulate in (("mosaic", loci.genotypes), ("blocks", oracles.genotypes)):
        for name, (Z, R) in _cases(rng, simulate(rng, N + PANEL, P).astype(float)).items():
            fits = []
            with warnings.catch_warnings(action="ignore"):
                seconds = once(lambda Z=Z, R=R, fits=fits: fits.extend(jaxstats.susie_rss(Z, R, N)))
            refused = np.mean([fit.status > jaxstats.Status.NOT_CONVERGED for fit in fits])
            mended = np.mean([fit.converged and bool(fit.suspects) for fit in fits])
            note = f"{refused:.1%} refused, {mended:.1%} refitted without a variant"
            yield Row(f"{kind}: {name}", seconds / len(fits), note=note)
