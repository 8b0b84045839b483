"""`finemap` on loci and panels so large that their LD must never be formed."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import bed_reader
import numpy as np
import pandas as pd

from benchmarks import loci
from benchmarks.harness import Row
from benchmarks.suite_finemap import timed

_STRETCH, _STUDY = 3000, 50_000


def run() -> Iterator[Row]:
    rng = np.random.default_rng(2035)
    for count, p, samples in (
        (8, 3000, 500),
        (8, 24_000, 500),
        (1, 100_000, 500),
        (1, 3000, 50_000),
    ):
        with tempfile.TemporaryDirectory() as name:
            given = _write(folder := Path(name), rng, count, p, samples)
            first, _ = timed(folder, "cold", *given)
            seconds, note = timed(folder, "cached", *given)
        work = f"{count} × {p:,} variants, a panel of {samples:,}, cached"
        yield Row(work, seconds, note=f"{note}; cold {first:.1f} s")


def _write(folder: Path, rng: np.random.Generator, count: int, p: int, samples: int) -> list:
    """A locus is unlinked stretches with three effects in all, and z follows the panel's LD."""
    stretch, parts, z = loci.genotypes(rng, samples, _STRETCH), [], []
    for _ in range(count):
        X = np.hstack([rng.permutation(stretch) for _ in range(-(-p // _STRETCH))])[:, :p]
        unit = X - X.mean(0, dtype=np.float32)
        unit /= np.maximum(np.linalg.norm(unit, axis=0), 1e-9)
        signal = unit[:, rng.choice(p, 3, replace=False)] @ [8, -8, 8]
        z.append(np.float32(signal + rng.normal(size=samples)) @ unit)
        parts.append(X)
    chrom, position = np.repeat(np.arange(count) + 1, p), np.tile(10 * np.arange(p) + 1, count)
    alleles = {"allele_1": ["A"] * len(chrom), "allele_2": ["G"] * len(chrom)}
    listed = {"chromosome": chrom, "bp_position": position} | alleles
    bed_reader.to_bed(folder / "panel.bed", np.hstack(parts), listed)
    stats = {"chr": chrom, "bp": position, "effect_allele": "A", "other_allele": "G"}
    pd.DataFrame(stats | {"z": np.hstack(z), "n": _STUDY}).to_csv(folder / "z.csv", index=False)
    regions = pd.DataFrame({"chrom": np.arange(count) + 1, "start": 1, "end": 10 * p})
    regions.to_csv(folder / "regions.csv", index=False)
    files = {"--sumstats": "z.csv", "--genotypes": "panel.bed", "--regions": "regions.csv"}
    return [word for flag, name in files.items() for word in (flag, folder / name)]
