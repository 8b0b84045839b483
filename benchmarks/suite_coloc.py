"""Colocalisation beside R's `coloc.bf_bf`, and the command on a GWAS and an eQTL study."""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxstats
from benchmarks.harness import Row, cold, in_r, warm

_VARIANTS, _BATCH, _IN_R = 1000, 100, 300
_PEER = """
suppressMessages(library(coloc))
colnames(A) <- colnames(B) <- paste0("v", seq_len(ncol(A)))
one <- function(i) coloc.bf_bf(A[i, , drop = FALSE], B[i, , drop = FALSE])$summary$PP.H4.abf
invisible(one(1))
apart <- seconds(h4 <- sapply(seq_len(nrow(A)), one)) / nrow(A)
answer(apart, seconds(coloc.bf_bf(A[1:40, ], B[1:25, ])) / 1000, h4)
"""


def signals(rng: np.random.Generator, count: int, p: int = _VARIANTS) -> np.ndarray:
    """Return a row of log Bayes factors for each signal, with a peak near the middle."""
    distance = np.abs(np.arange(p) - p // 2 - rng.integers(0, 10, (count, 1)))
    z = rng.uniform(5, 10, (count, 1)) * 0.95**distance + 0.3 * rng.normal(size=(count, p))
    return z**2 / 2 - 2


def write_run(folder: Path, rng: np.random.Generator, regions: int, loci: int) -> Path:
    """Write finemap's tables for so many loci in each region, with two signals in each."""
    folder.mkdir()
    for region, number in itertools.product(range(regions), range(loci)):
        position = region * 1_000_000 + 1 + 100 * np.arange(_VARIANTS)
        lbf = np.r_[signals(rng, 2).round(6), np.zeros((8, _VARIANTS), int)]
        ids, name = np.char.add("rs", position.astype(str)), f"locus{region}_{number}"
        z, span = np.sqrt(2 * lbf[0] + 4.1).round(4), {"start": position[0], "end": position[-1]}
        site = {"chrom": 1, "position": position, "effect_allele": "A", "other_allele": "G"}
        tables = {
            "loci": {"chrom": [1], **span, "status": "ok", "variants": _VARIANTS, "sets": 2},
            "credible_sets": {"cs": [1, 2], "variant_id": ids[lbf[:2].argmax(1)]},
            "variants": {"variant_id": ids, **site, "z": z, "posterior_mean": 0.1},
            "lbf": {"variant_id": ids} | {f"lbf_variable{k + 1}": lbf[k] for k in range(10)},
        }
        for file, columns in tables.items():
            path, frame = folder / f"{file}.tsv", pd.DataFrame({"locus": name} | columns)
            frame.to_csv(path, sep="\t", index=False, mode="a", header=not path.exists())
    return folder


def run() -> Iterator[Row]:
    rng = np.random.default_rng(1)
    first, second = signals(rng, 10_000), signals(rng, 1000)
    apart, together, *h4 = in_r(_PEER, A=first[:_IN_R], B=second[:_IN_R])
    batched = jax.jit(jax.vmap(jaxstats.core.coloc))

    def separately() -> np.ndarray:
        """No pair comes twice, and no signal twice in a call. Every result is computed."""
        batches = (signals.reshape(-1, _BATCH, _VARIANTS) for signals in (first, second))
        with jax.enable_x64(True):
            found = [np.array(batched(a, b).probabilities) for a, b in itertools.product(*batches)]
        return np.array(found)

    gap = np.abs(separately()[[0, 11, 22], :, 4].ravel() - h4).max()
    note = f"R's time is that of {_IN_R} calls, scaled. H4 differs by {gap:.0e}"
    work = "100,000 separate pairs of 1,000 variants, `vmap` of `core.coloc`"
    yield Row(work, warm(separately, 3), {"R": apart * 100_000}, note)

    def everyday(one: np.ndarray, other: np.ndarray, repeats: int) -> float:
        names = pd.Index([f"v{j}" for j in range(one.shape[1])])
        frames = pd.DataFrame(one.T, names), pd.DataFrame(other.T, names)[::-1]
        return warm(partial(jaxstats.coloc, *frames), repeats)

    peers = {"R, a call a pair": apart * 100_000, "R, 40 × 25 a call": together * 100_000}
    seconds = everyday(first[:400], second[:250], 3)
    yield Row(
        "`coloc`, 400 × 250 signals of 1,000 variants", seconds, peers, "R's times are scaled"
    )
    yield Row("`coloc`, one pair", everyday(first[:1], second[:1], 99), {"R": apart})
    yield Row("`coloc`, 1,000 × 1,000 signals", everyday(first[:1000], second, 1))
    wide = signals(rng, 200, 10_000)
    yield Row("`coloc`, 100 × 100 signals of 10,000 variants", everyday(wide[:100], wide[100:], 1))

    for regions in (20, 200):
        with tempfile.TemporaryDirectory() as name:
            runs = [write_run(Path(name, str(loci)), rng, regions, loci) for loci in (1, 10)]
            seconds, peak = cold(
                sys.executable, "-m", "jaxstats", "coloc", *runs, "--out", f"{name}/out"
            )
        work = f"`jaxstats coloc`, {regions} loci against {10 * regions:,} genes, cold"
        yield Row(work, seconds, note=f"{40 * regions:,} pairs, {peak:,.0f} MB")
