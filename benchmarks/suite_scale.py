"""Studies on real genotypes beside susieR, and on one and two Dask workers."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxstats
from benchmarks import local_cluster, loci
from benchmarks.harness import Row, in_r, once, warm
from jaxstats.study.catalog import bundled

PAIRED = 60  # replicates of each condition that susieR fits too
_SUSIER = """
library(susieR)
time <- seconds(scores <- sapply(seq_len(ncol(Y)), function(i) {
  sets <- susie(X, Y[, i])$sets$cs
  truth <- which(B[, i] != 0)
  c(sum(vapply(sets, function(s) any(s %in% truth), TRUE)), length(sets),
    sum(truth %in% unlist(sets)), length(truth))
}))
answer(time, scores)
"""
_ON_WORKERS = """
import sys, jaxstats
from benchmarks import harness, local_cluster
with local_cluster.cluster(int(sys.argv[1])):
    run = lambda: jaxstats.run_study(
        "susie-five-variable", replicates=10_000_000, scheduler=local_cluster.ADDRESS
    )
    print(harness.once(run))
"""


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield _calibration(Path(folder))
    if local_cluster.can_isolate():
        one, two = (float(local_cluster.isolated(_ON_WORKERS, count)) for count in (1, 2))
        yield Row("10⁷ five-variable replicates, two workers", two, {"one": one}, "compiling too")


def _calibration(folder: Path) -> Row:
    n3 = Path(os.environ.get("JAXSTATS_REFERENCE_DATA", ""), "susie/data/n3.npz")
    X = np.load(n3)["X"] if n3.exists() else loci.genotypes(np.random.default_rng(1), 574, 1001)
    np.save(folder / "X.npy", X)
    declared = bundled()["susie-calibration"].read_text()
    study = folder / "study.toml"
    study.write_text(declared.replace("n = 574\nvariables = 1000", 'design_file = "X.npy"'))

    first = once(lambda: jaxstats.run_study(study, replicates=PAIRED, out=folder / "paired"))
    stored = jaxstats.report_study(folder / "paired")
    parts = [f"susie/{s}/{p}" for s in ("coverage", "power") for p in ("numerator", "denominator")]
    ours = np.vstack([stored.replicates(condition)[parts] for condition in range(1, 6)])
    samples = [
        jaxstats.replay_study(folder / "paired", index, condition=condition).data
        for condition in range(1, 6)
        for index in range(PAIRED)
    ]
    Y, B = (np.column_stack([getattr(s, name) for s in samples]) for name in ("y", "effects"))
    answer = in_r(_SUSIER, X=X, Y=Y, B=B)
    theirs = answer[1:].reshape(-1, 4)
    rates = [scores.sum(0)[::2] / scores.sum(0)[1::2] for scores in (ours, theirs)]
    note = "coverage {:.3f} and power {:.3f}, susieR {:.3f} and {:.3f}; ".format(*np.ravel(rates))
    note += f"the same counts in {(ours == theirs).all(1).sum()} of {len(ours)} replicates; "
    note += f"the first call takes {first:.0f} s"

    def timed() -> None:
        with tempfile.TemporaryDirectory() as out:
            jaxstats.run_study(study, out=out)

    work = f"calibration study on {'N3' if n3.exists() else 'simulated data'}, a replicate"
    return Row(work, warm(timed, 1) / 10_000, {"susieR": answer[0] / len(ours)}, note)
