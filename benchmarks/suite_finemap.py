"""The whole `finemap` command, beside a script that runs PLINK 1.9 and susieR for each locus."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import bed_reader
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from scipy.special import log_ndtr

from benchmarks import loci
from benchmarks.harness import Row, cold, in_r

N, LOCI, ROWS, SPACING = 2000, 200, 5_000_000, 150
GENES, DONORS = 1000, 500
PLINK = shutil.which("plink1.9") or shutil.which("plink")
_FINEMAP = sys.executable, "-m", "jaxstats", "finemap"
_SCRIPT = """
library(susieR); setwd("{folder}")
time <- seconds({{
  gwas <- data.table::fread(cmd = "gzip -dc gwas.regenie.gz")
  regions <- read.delim("regions.tsv")
  sets <- sapply(seq_len(nrow(regions)), function(i) {{
    at <- regions[i, ]
    system(paste("{plink} --silent --memory 1000 --bfile panel --keep-allele-order --chr", at$chrom,
                 "--from-bp", at$start, "--to-bp", at$end,
                 "--r square bin4 --make-just-bim --out ld"))
    bim <- data.table::fread("ld.bim"); p <- nrow(bim)
    R <- matrix(readBin("ld.ld.bin", "numeric", p * p, size = 4), p)
    rows <- gwas[CHROM == at$chrom][match(bim$V4, GENPOS)]
    z <- rows$BETA / rows$SE * ifelse(rows$ALLELE1 == bim$V5, 1, -1)
    length(susie_rss(z, R, n = rows$N[1])$sets$cs)
  }})
}})
answer(time, sum(sets))
"""


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_gwas(folder, np.random.default_rng(2032))
        peer, theirs = {}, ""
        if PLINK:
            peer["PLINK and susieR"], sets = in_r(_SCRIPT.format(folder=folder, plink=PLINK))
            theirs = f" (the script: {sets:.0f})"
        given = "--sumstats", folder / "gwas.regenie.gz", "--genotypes", folder / "panel"
        regions = "--regions", folder / "regions.tsv"
        for state, more in (("cold", regions), ("cached", regions), ("around hits, cached", ())):
            seconds, note = timed(folder, state, *given, *more)
            yield Row(f"{LOCI} loci from {ROWS:,} rows, {state}", seconds, peer, note + theirs)
        for flag, path in write_priors(folder, np.random.default_rng(2034)).items():
            seconds, note = timed(folder, path.stem, *given, *regions, flag, path)
            yield Row(f"{LOCI} loci with `{flag}`", seconds, note=note)
        write_expression(folder, np.random.default_rng(2033))
        given = "--genotypes", folder / "donors", "--phenotypes", folder / "genes.bed"
        for state, more in (("cold", ()), ("with `--denoise`", ["--denoise"])):
            seconds, note = timed(folder, f"genes {state}", *given, *more)
            yield Row(f"{GENES:,} genes × {DONORS} samples, {state}", seconds, note=note)


def timed(folder: Path, name: str, *arguments: object) -> tuple[float, str]:
    seconds, peak = cold(*_FINEMAP, *arguments, "--out", folder / name, cache=str(folder))
    table = pd.read_csv(folder / name / "loci.tsv", sep="\t")
    return seconds, f"{peak:,.0f} MB; {table.variants.sum():,} variants; {table.sets.sum()} sets"


def write_gwas(folder: Path, rng: np.random.Generator, count: int = ROWS) -> None:
    """Each locus is a stretch of one simulated region. The rows between loci are noise."""
    region, sizes = loci.genotypes(rng, N, 8000), rng.integers(500, 3001, LOCI)
    chrom, place = np.divmod(np.arange(count), count // 20)
    chrom, position = chrom + 1, SPACING * (place + 1)
    z, starts = rng.normal(size=count).clip(-5, 5), np.arange(LOCI) * (count // LOCI) + 1000
    parts = [region[:, first:][:, :p] for p in sizes for first in [rng.integers(8000 - p)]]
    for start, X in zip(starts, parts, strict=True):
        y = loci.outcomes(rng, X, 1)
        z[start : start + X.shape[1]] = loci.marginal_z(X, y)[:, 0]
    alt, ref = np.array([list("AC"), list("GA"), list("CT"), list("AT")])[
        rng.integers(4, size=count)
    ].T
    ids, swapped = np.char.add("rs", np.arange(count).astype(str)), rng.random(count) < 0.5
    columns = {
        "CHROM": chrom,
        "GENPOS": position,
        "ID": ids,
        "ALLELE0": np.where(swapped, alt, ref),
        "ALLELE1": np.where(swapped, ref, alt),
        "INFO": rng.uniform(0.8, 1, count).round(6),
        "N": np.full(count, N),
        "TEST": np.full(count, "ADD"),
        "BETA": (np.where(swapped, -z, z) * 0.031).round(7),
        "SE": np.full(count, 0.031),
        "CHISQ": (z**2).round(5),
        "LOG10P": (-(log_ndtr(-abs(z)) + np.log(2)) / np.log(10)).round(5),
    }
    with pa.output_stream(folder / "gwas.regenie.gz", "gzip") as file:
        file.write(f"{' '.join(columns)}\n".encode())
        style = pa.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
        pa.csv.write_csv(pa.table(columns), file, style)
    rows = np.concatenate([start + np.arange(p) for start, p in zip(starts, sizes, strict=True)])
    listed = {
        "sid": ids,
        "chromosome": chrom,
        "bp_position": position,
        "allele_1": alt,
        "allele_2": ref,
    }
    bed_reader.to_bed(
        folder / "panel.bed", np.hstack(parts), {k: v[rows] for k, v in listed.items()}
    )
    bounds = {
        "chrom": chrom[starts],
        "start": position[starts],
        "end": position[starts + sizes - 1],
    }
    pd.DataFrame(bounds).to_csv(folder / "regions.tsv", sep="\t", index=False)


def write_priors(folder: Path, rng: np.random.Generator) -> dict[str, Path]:
    """Give each of the panel's variants a weight, and ten annotations of no use."""
    ids = pd.read_csv(folder / "panel.bim", sep="\t", header=None)[1].rename("SNP")
    weights, marks = folder / "weights.csv", folder / "marks.csv"
    pd.Series(rng.exponential(size=len(ids)), ids, name="weight").to_csv(weights)
    pd.DataFrame(rng.binomial(1, 0.1, (len(ids), 10)), ids).add_prefix("mark").to_csv(marks)
    return {"--prior-weights": weights, "--annotations": marks}


def write_expression(folder: Path, rng: np.random.Generator) -> None:
    """A variant every 500 bases gives a gene 4,000. Half of the genes have an effect."""
    X, per_chromosome = np.tile(loci.genotypes(rng, DONORS, 20_000), 10), 20_000
    chrom, place = np.divmod(np.arange(X.shape[1]), per_chromosome)
    samples = [f"S{i}" for i in range(DONORS)]
    listed = {"chromosome": chrom + 1, "bp_position": 500 * (place + 1), "iid": samples}
    alleles = {"allele_1": ["A"] * len(chrom), "allele_2": ["G"] * len(chrom)}
    bed_reader.to_bed(folder / "donors.bed", X, listed | alleles)
    at = np.sort(rng.choice(X.shape[1], GENES, replace=False))
    Y = X[:, at] * (rng.random(GENES) < 0.5) * 0.8 + rng.normal(size=(DONORS, GENES))
    Y += rng.normal(size=(DONORS, 5)) @ rng.normal(0, 0.5, (5, GENES))
    start = 500 * place[at]
    genes = pd.DataFrame({"#chr": chrom[at] + 1, "start": start, "end": start + 1, "id": at})
    table = genes.join(pd.DataFrame(Y.T.round(4), columns=samples))
    table.to_csv(folder / "genes.bed", sep="\t", index=False)
