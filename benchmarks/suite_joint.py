"""Several ancestries beside SuShiE, and several traits beside one fit by susieR."""

import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import jaxstats
from benchmarks.harness import Row, in_r, warm
from benchmarks.loci import genotypes, summaries

_SUSHIE = Path(__file__).parents[1] / ".peers/sushie/bin/python"
_IN_SUSHIE = """
import sys, time, jax, numpy as np
jax.config.update("jax_enable_x64", True)
from sushie.infer_ss import infer_sushie_ss
given = dict(np.load(sys.argv[1]))
for limit in ({"max_iter": 2}, {}):  # the first call compiles
    start = time.perf_counter()
    fit = infer_sushie_ss(
        lds=list(given["R"]), ns=given["n"][:, None], zs=list(given["z"].T), **limit
    )
print(time.perf_counter() - start, len(fit.elbo) - 1)
"""
_IN_R = """
suppressMessages(library(susieR))
fit <- function() suppressMessages(susie_rss(z, R, n = n))
invisible(fit())
answer(median(replicate(3, seconds(fit()))))
"""
_SIZES, _SAMPLES, _CORRELATION = (4000, 2000, 1000), 3000, 0.4


def ancestries(K: int, p: int) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Return z, R and n, with three shared effects whose combined z is about 8."""
    rng, n = np.random.default_rng(1), np.resize(_SIZES, K)
    causal, found = rng.choice(p, 3, replace=False), []
    for size in n:
        X = genotypes(rng, size, p)
        sizes = rng.normal(1, 0.3, 3) * 8 / n.sum() ** 0.5 / X[:, causal].std(0)
        found.append(summaries(X, (X[:, causal] @ sizes + rng.normal(size=size))[:, None]))
    return np.column_stack([z for z, _ in found]), [R for _, R in found], n


def traits(T: int, p: int) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
    """Return z, R, n and the residual correlation. The effects act on all, one and two traits."""
    rng, residual = np.random.default_rng(1), _CORRELATION + (1 - _CORRELATION) * np.eye(T)
    X, z = genotypes(rng, _SAMPLES, p), np.zeros((3, T))
    z[0], z[1, 0], z[2, :2] = rng.normal(6, 1, T), 7, (6, -6)
    causal = X[:, rng.choice(p, 3, replace=False)]
    noise = rng.multivariate_normal(np.zeros(T), residual, _SAMPLES)
    return *summaries(X, causal / causal.std(0) @ z / _SAMPLES**0.5 + noise), _SAMPLES, residual


def _row(work: str, call: partial, peers: dict[str, float], note: str = "") -> Row:
    fit = call()
    seconds = warm(call, 9 if len(fit.pip) <= 1000 else 1)
    return Row(work, seconds, peers, f"{len(fit.sets)} sets, {fit.niter} sweeps{note}")


def beside_peers() -> Iterator[Row]:
    z, R, n = ancestries(3, 1000)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "locus.npz"), z=z, R=R, n=n)
        printed = subprocess.check_output([_SUSHIE, "-c", _IN_SUSHIE, path], text=True)
    seconds, sweeps = printed.split()[-2:]
    call, note = partial(jaxstats.susie_ancestries, z, R, n), f"; SuShiE {sweeps}"
    yield _row("3 ancestries, p = 1,000", call, {"SuShiE": float(seconds)}, note)
    call = partial(call, refine=False)
    yield _row("the same with `refine=False`", call, {"SuShiE": float(seconds)})
    for T in (5, 20, 50):
        z, R, n, residual = traits(T, 1000)
        peers = {"susieR, one trait": in_r(_IN_R, z=z[:, 0], R=R, n=n)[0]}
        call = partial(jaxstats.susie_traits, z, R, n, residual)
        yield _row(f"{T} traits, p = 1,000", call, peers)


def scaling() -> Iterator[Row]:
    for K, p in ((6, 1000), (3, 10_000)):
        call = partial(jaxstats.susie_ancestries, *ancestries(K, p))
        yield _row(f"{K} ancestries, p = {p:,}", call, {})
    del call
    for T in (5, 20):
        z, *others = traits(T, 1000)
        z[np.random.default_rng(2).random(z.shape) < 0.05] = np.nan
        call = partial(jaxstats.susie_traits, z, *others)
        yield _row(f"{T} traits, p = 1,000, 5% of z missing", call, {})
    yield _row("5 traits, p = 10,000", partial(jaxstats.susie_traits, *traits(5, 10_000)), {})


def run() -> Iterator[Row]:
    yield from beside_peers()
    yield from scaling()
