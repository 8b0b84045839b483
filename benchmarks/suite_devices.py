"""SuSiE studies and batches on the default device, beside this machine's CPU in float64."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import jaxstats
from benchmarks import loci
from benchmarks.harness import Row, warm

_REPLICATES = {"susie-five-variable": 10**6, "susie-two-variable": 10**5, "susie-calibration": 1000}


def run() -> Iterator[Row]:
    device = jax.devices()[0]
    for study, replicates in _REPLICATES.items():
        work = partial(jaxstats.run_study, study, replicates=replicates)
        cpu = {"CPU, float64": warm(partial(work, device="cpu"), 1)}
        for precision in ["float32"] + ["float64"] * (device.platform != "cpu"):
            seconds = warm(partial(work, precision=precision), 1)
            yield Row(f"{study}, {replicates:,}, {precision}", seconds, cpu, device.device_kind)
    rng = np.random.default_rng(2031)
    X = loci.genotypes(rng, 2000, 1000)
    Z, R = loci.summaries(X, loci.outcomes(rng, X, 2048))
    seconds = warm(partial(jaxstats.susie_rss, Z, jaxstats.LD(R), 2000), 1)
    yield Row("2,048 traits on one LD, p = 1,000", seconds, note=f"{2048 / seconds:,.0f} a second")
