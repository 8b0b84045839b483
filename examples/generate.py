"""Write the simulated example files beside this script: python -m examples.generate"""

from pathlib import Path

import bed_reader
import numpy as np
import pandas as pd
from scipy import stats

import jaxstats
from jaxstats.plots.locus import locus_plot
from jaxstats.study.kinds.haplotypes import genotypes

SAMPLES, PER_CHROMOSOME = 600, 240
EFFECTS = {"rs40": 0.45, "rs150": -0.35, "rs330": 0.4}


def write_genetics(folder: Path, rng: np.random.Generator) -> None:
    """Write a panel, a trait of its samples, and their statistics with the alleles in any order."""
    count = 2 * PER_CHROMOSOME
    X, ids = genotypes(rng, SAMPLES, count), np.array([f"rs{j + 1}" for j in range(count)])
    samples = [f"S{i + 1}" for i in range(SAMPLES)]
    chrom = np.repeat([1, 2], PER_CHROMOSOME)
    position = 1_000_000 + rng.integers(200, 2000, (2, PER_CHROMOSOME)).cumsum(1).ravel()
    alt, ref = rng.permuted(np.tile(list("ACGT"), (count, 1)), axis=1).T[:2]
    described = {"sid": ids, "chromosome": chrom, "bp_position": position, "fid": samples}
    alleles = {"allele_1": alt, "allele_2": ref}
    bed_reader.to_bed(folder / "panel.bed", X, described | alleles | {"iid": samples})

    y = stats.zscore(X) @ [EFFECTS.get(name, 0) for name in ids] + rng.normal(size=SAMPLES)
    trait = pd.DataFrame({"FID": samples, "IID": samples, "height": y.round(3)})
    trait.to_csv(folder / "height.tsv", sep="\t", index=False)
    swapped = rng.random(count) < 0.5
    counts = np.where(swapped, 2 - X, X)
    fits = [stats.linregress(x, trait.height) for x in counts.T]
    columns = {
        "chromosome": chrom,
        "base_pair_location": position,
        "effect_allele": np.where(swapped, ref, alt),
        "other_allele": np.where(swapped, alt, ref),
        "beta": [fit.slope for fit in fits],
        "standard_error": [fit.stderr for fit in fits],
        "effect_allele_frequency": counts.mean(0) / 2,
        "p_value": [fit.pvalue for fit in fits],
        "rsid": ids,
        "n": SAMPLES,
    }
    pd.DataFrame(columns).to_csv(folder / "gwas.tsv", sep="\t", index=False, float_format="%.6g")


def write_weights(folder: Path, rng: np.random.Generator) -> None:
    """Write ten people's weights from one faulty scale."""
    weights = rng.normal(80, 10, 10) + rng.normal(0, 0.5, (40, 10)) + rng.normal(0, 3, (40, 1))
    table = pd.DataFrame(weights.round(1), pd.RangeIndex(1, 41, name="week"), list("ABCDEFGHIJ"))
    table.add_prefix("person_").to_csv(folder / "weights.csv")


def write_picture(folder: Path) -> None:
    """Draw the README's plot from the files above."""
    panel = jaxstats.read_genotypes(folder / "panel.bed", "1:1-2000000")
    locus = jaxstats.harmonise(jaxstats.read_sumstats(folder / "gwas.tsv"), panel)
    fit = jaxstats.susie_rss(locus.z, locus.R, locus.n)
    sets = {f"set {found.effect + 1}": found.variables for found in fit.sets}
    r2 = locus.R[np.abs(locus.z).argmax()] ** 2
    picture = locus_plot("1", locus.variants.position.to_numpy(), locus.z, fit.pip, r2, sets)
    (folder.parent / "docs/locus.svg").write_text(picture + "\n", encoding="utf-8")


if __name__ == "__main__":
    for write in (write_genetics, write_weights):
        write(Path(__file__).parent, np.random.default_rng(1))
    write_picture(Path(__file__).parent)
