"""What SuSiE's other models cost, beside the plain fit of the same locus."""

import math
from collections.abc import Iterator

import numpy as np

import jaxstats
from benchmarks import loci
from benchmarks.harness import Row, in_r, warm

N, PANEL, TRAITS = 2000, 500, 5
_COHORTS = np.array([0.4, 0.2, 0.15, 0.15, 0.1])[:, None, None]


def run() -> Iterator[Row]:
    rng = np.random.default_rng(2031)
    for p in (1000, 10_000):
        yield from _summaries(rng, p)
    yield from _outcomes(rng)
    for n in (1000, 10_000, 100_000, 1_000_000):
        y = np.repeat([0, 1, 0.3, 1.5], n // 4) + rng.normal(size=n)
        peers = {}
        if n < 10**5:
            peers["susieR"] = in_r("answer(seconds(susieR::susie_trendfilter(y)))", y=y)[0]
        seconds = warm(lambda y=y: jaxstats.susie_trendfilter(y), 1)
        yield Row(f"`susie_trendfilter`, {n:,} points", seconds, peers)


def _summaries(rng: np.random.Generator, p: int) -> Iterator[Row]:
    X = loci.genotypes(rng, N + PANEL, p)
    Y = loci.outcomes(rng, X[:N], TRAITS)
    Z, own = loci.summaries(X[:N], Y)
    own, panel = jaxstats.LD(own), jaxstats.LD(loci.summaries(X[N:], Y[:PANEL])[1])
    cohorts = np.split(np.arange(N), (N * _COHORTS.cumsum()[:-1]).round().astype(int))
    each = np.stack([loci.marginal_z(X[rows], Y[rows]) for rows in cohorts]) * _COHORTS**0.5
    seen = (rng.random((len(cohorts), p, 1)) > 0.15) | (_COHORTS.max() == _COHORTS)
    share = (_COHORTS * seen).sum(0)
    for name, scores, ld, n, size in (
        ("exact LD", Z, own, N, math.inf),
        ("the study's own LD, found to be so", Z, own, N, None),
        ("a panel of 500", Z, panel, N, PANEL),
        ("uneven n", (each * seen).sum(0) / share**0.5, own, N * share[:, 0], None),
    ):
        given = ld, n, size
        seconds = warm(lambda s=scores, g=given: [jaxstats.susie_rss(z, *g) for z in s.T])
        yield Row(f"`susie_rss`, p = {p:,}, {name}", seconds / TRAITS)


def _outcomes(rng: np.random.Generator) -> Iterator[Row]:
    for n in (2000, 20_000):
        X = loci.genotypes(rng, n, 1000)
        y = loci.outcomes(rng, X, 1, z=10)[:, 0]
        for name, outcome, family in (
            ("normal", y, "gaussian"),
            ("log-normal", np.exp(y), "gaussian"),
            ("20% cases, binomial", y > np.quantile(y, 0.8), "binomial"),
        ):
            seconds = warm(lambda X=X, o=outcome, f=family: jaxstats.susie(X, o, family=f), 3)
            yield Row(f"`susie`, {n:,} × 1,000, {name}", seconds)
