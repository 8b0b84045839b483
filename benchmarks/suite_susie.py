"""The everyday SuSiE functions, checks and sets included, beside susieR and pysusie."""

import collections
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pysusie

import jaxstats
from benchmarks import loci
from benchmarks.harness import RSCRIPT, Row, cold, in_r, once, warm

N = 2000
_TURNS = 3  # of a slow peer, with all our work after each, as a machine's speed drifts
_EACH_TRAIT = "library(susieR); answer(seconds(for (i in 1:ncol(Z)) susie_rss(Z[, i], R, n = n)))"
_EACH_LOCUS = """
library(susieR)
answer(sum(sapply(seq_along(first), function(i) {
  kept <- first[i] + seq_len(size[i])
  z <- Z[kept, i]; LD <- R[kept, kept]
  seconds(susie_rss(z, LD, n = n))
})))
"""
_FRESH_LOCI = """
import sys, numpy as np, jaxstats
Z, R, first, size = np.load(sys.argv[1]).values()
for z, start, p in zip(Z.T, first, size):
    kept = slice(start, start + p)
    jaxstats.susie_rss(z[kept], R[kept, kept], 2000)
"""
_SCRIPT = """
import sys, numpy as np, jaxstats
z, R = (np.fromfile(f"{sys.argv[1]}/{name}") for name in "zR")
print(jaxstats.susie_rss(z, R.reshape(1000, 1000), 2000))
"""
_SCRIPT_IN_R = """
read <- function(name, count) readBin(file.path(commandArgs(TRUE), name), "double", count)
print(susieR::susie_rss(read("z", 1000), matrix(read("R", 1e6), 1000), n = 2000)$sets)
"""
_LARGE = """
import resource, sys, time, numpy as np, jaxstats
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
jaxstats.susie_rss([5.0, 0], np.eye(2), 100)
interpreter = peak()
first, second = (np.load(f"{sys.argv[2]}/{name}.npy") for name in "ab")
for _ in range(2):
    start = time.perf_counter()
    getattr(jaxstats, sys.argv[1])(first, second, *[2000] * (second.ndim == 2))
used = (peak() - interpreter) / (8 * max(first.size, second.size))
np.save(f"{sys.argv[2]}/answer.npy", [time.perf_counter() - start, used])
"""


def run() -> Iterator[Row]:
    rng = np.random.default_rng(2027)
    for p, traits in ((1000, 20), (1200, 20), (5000, 5)):
        yield from _one_trait_at_a_time(rng, p, traits)
    yield _script(rng)
    yield _many_traits(rng)
    yield _individual_data(rng)
    yield _many_loci(rng)
    yield from _large(rng)


def _summaries(rng: np.random.Generator, p: int, traits: int) -> tuple[np.ndarray, np.ndarray]:
    X = loci.genotypes(rng, N, p)
    return loci.summaries(X, loci.outcomes(rng, X, traits))


def _peers(Z: np.ndarray, R: np.ndarray) -> dict[str, float]:
    def python() -> None:
        for z in Z.T:
            pysusie.susie_rss(z, R, N)

    return {"susieR": in_r(_EACH_TRAIT, Z=Z, R=R, n=N)[0], "pysusie": once(python)}


def _one_trait_at_a_time(rng: np.random.Generator, p: int, traits: int) -> Iterator[Row]:
    Z, R = _summaries(rng, p, traits)
    peers = {name: seconds / traits for name, seconds in _peers(Z, R).items()}
    for source, matrix in (("NumPy", R), ("`LD`", jaxstats.LD(R))):
        seconds = warm(lambda matrix=matrix: [jaxstats.susie_rss(z, matrix, N) for z in Z.T])
        work = f"`susie_rss`, p = {p:,}, from {source}"
        yield Row(work, seconds / traits, peers, f"mean of {traits} traits")


def _script(rng: np.random.Generator) -> Row:
    Z, R = _summaries(rng, 1000, 1)
    with tempfile.TemporaryDirectory() as folder:
        Z.tofile(Path(folder, "z")), R.tofile(Path(folder, "R"))
        (script := Path(folder, "fit.R")).write_text(_SCRIPT_IN_R)
        commands = (sys.executable, "-c", _SCRIPT, folder), (RSCRIPT, script, folder)
        times = [[cold(*each, cache=folder)[0] for each in commands] for _ in range(6)]
    ours, susier = np.median(times[1:], 0)
    work = "a script that fits one locus, p = 1,000, cached"
    return Row(work, ours, {"susieR": susier}, f"cold {times[0][0]:.1f} s")


def _many_traits(rng: np.random.Generator) -> Row:
    Z, R = _summaries(rng, 1000, 200)
    ours, theirs = [], collections.Counter[str]()
    for part in np.array_split(Z, _TURNS, axis=1):
        theirs.update(_peers(part, R))
        ours.append(warm(lambda: jaxstats.susie_rss(Z, R, N)))
    return Row("200 traits, p = 1,000", statistics.mean(ours), theirs)


def _individual_data(rng: np.random.Generator) -> Row:
    n3 = Path(os.environ.get("JAXSTATS_REFERENCE_DATA", ""), "susie/data/n3.npz")
    if n3.exists():
        name, X, y = "N3", np.load(n3)["X"].astype(float), np.load(n3)["y"]
    else:
        name, X = "simulated data", loci.genotypes(rng, 574, 1001).astype(float)
        y = loci.outcomes(rng, X, 1)[:, 0]
    peers = {
        "susieR": in_r("answer(median(replicate(5, seconds(susieR::susie(X, y)))))", X=X, y=y)[0],
        "pysusie": warm(lambda: pysusie.susie(X, y), 3),
    }
    return Row(f"`susie` on {name}, 574 × 1,001", warm(lambda: jaxstats.susie(X, y), 21), peers)


def _many_loci(rng: np.random.Generator) -> Row:
    """Each locus is a stretch of one long region, with effects of its own."""
    X, size = loci.genotypes(rng, N, 4000), rng.integers(500, 3001, 200)
    first = rng.integers(4000 - size)
    Y = np.hstack(
        [loci.outcomes(rng, X[:, a : a + p], 1) for a, p in zip(first, size, strict=True)]
    )
    Z, R = loci.summaries(X, Y)
    ours, susier = [], 0.0
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "loci.npz"), Z, R, first, size)
        for part in np.array_split(np.arange(len(size)), _TURNS):
            chosen = {"Z": Z[:, part], "first": first[part], "size": size[part]}
            susier += in_r(_EACH_LOCUS, R=R, n=N, **chosen)[0]
            ours.append(cold(sys.executable, "-c", _FRESH_LOCI, path)[0])
    work = "200 loci, p from 500 to 3,000"
    return Row(work, statistics.mean(ours), {"susieR": susier}, "in a fresh process")


def _large(rng: np.random.Generator) -> Iterator[Row]:
    Z, R = _summaries(rng, 20_000, 1)
    X = np.ascontiguousarray(loci.genotypes(rng, 5000, 50_000))
    for work, function, arguments in (
        ("`susie_rss`, p = 20,000, from NumPy", "susie_rss", (Z[:, 0], R)),
        ("`susie`, 5,000 × 50,000 in int8", "susie", (X, loci.outcomes(rng, X, 1)[:, 0])),
    ):
        with tempfile.TemporaryDirectory() as folder:
            for name, array in zip("ab", arguments, strict=True):
                np.save(Path(folder, name), array)
            cold(sys.executable, "-c", _LARGE, function, folder)
            seconds, used = np.load(Path(folder, "answer.npy"))
        yield Row(work, seconds, note=f"peak memory {used:.2f}× the input in float64")
