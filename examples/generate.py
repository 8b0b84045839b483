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
JOINT_VARIANTS, NULL_VARIANTS = 200, 1600
JOINT_EFFECTS = {
    "north": {"rs40": 0.3, "rs150": 0.35},
    "south": {"rs40": 0.3},
    "ldl": {"rs40": 0.3, "rs150": 0.3},
    "hdl": {"rs40": -0.3},
}


def write_genetics(folder: Path, rng: np.random.Generator) -> None:
    """Write a panel, a trait of its samples, and their statistics with the alleles in any order."""
    X, variants = genotypes(rng, SAMPLES, 2 * PER_CHROMOSOME), _variants(rng, 2 * [PER_CHROMOSOME])
    samples = _write_panel(folder / "panel.bed", X, variants)
    y = stats.zscore(X) @ _sizes(variants, EFFECTS) + rng.normal(size=SAMPLES)
    trait = pd.DataFrame({"FID": samples, "IID": samples, "height": y.round(3)})
    trait.to_csv(folder / "height.tsv", sep="\t", index=False)
    table = _statistics(rng, X, trait.height, variants)
    table.to_csv(folder / "gwas.tsv", sep="\t", index=False, float_format="%.6g")


def write_joint(folder: Path, rng: np.random.Generator) -> None:
    """Write one trait in two ancestries, and two correlated traits in the first one's people.

    The traits' files also have unlinked null variants, which show their correlation.
    """
    (folder := folder / "joint").mkdir(exist_ok=True)
    variants = _variants(rng, [JOINT_VARIANTS, NULL_VARIANTS])
    locus = variants[:JOINT_VARIANTS]

    def write(name: str, X: np.ndarray, noise: np.ndarray, listed: pd.DataFrame) -> None:
        y = stats.zscore(X) @ _sizes(listed, JOINT_EFFECTS[name]) + noise
        table = _statistics(rng, X, y, listed).drop(columns="p_value")
        table.to_csv(folder / f"{name}.tsv", sep="\t", index=False, float_format="%.4g")

    north, south = (genotypes(rng, SAMPLES, JOINT_VARIANTS) for _ in range(2))
    _write_panel(folder / "north.bed", north, locus)
    write("north", north, rng.normal(size=SAMPLES), locus)
    # The second ancestry lacks every seventh variant, and its panel counts the other allele.
    kept = np.arange(JOINT_VARIANTS) % 7 > 0
    swapped = locus.rename(columns={"allele_1": "allele_2", "allele_2": "allele_1"})
    _write_panel(folder / "south.bed", 2 - south[:, kept], swapped[kept])
    write("south", south[:, kept], rng.normal(size=SAMPLES), locus[kept])
    X = np.c_[north, rng.binomial(2, 0.3, (SAMPLES, NULL_VARIANTS))]
    noise = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], SAMPLES)
    write("ldl", X, noise[:, 0], variants)
    write("hdl", X, noise[:, 1], variants)


def _variants(rng: np.random.Generator, counts: list[int]) -> pd.DataFrame:
    """Describe so many variants on each chromosome, in the words of `bed_reader`."""
    gaps = np.split(rng.integers(200, 2000, sum(counts)), np.cumsum(counts)[:-1])
    alt, ref = rng.permuted(np.tile(list("ACGT"), (sum(counts), 1)), axis=1).T[:2]
    columns = {
        "sid": [f"rs{j + 1}" for j in range(sum(counts))],
        "chromosome": np.repeat(np.arange(len(counts)) + 1, counts),
        "bp_position": 1_000_000 + np.concatenate([each.cumsum() for each in gaps]),
    }
    return pd.DataFrame(columns | {"allele_1": alt, "allele_2": ref})


def _sizes(variants: pd.DataFrame, effects: dict[str, float]) -> list[float]:
    return [effects.get(name, 0) for name in variants.sid]


def _write_panel(path: Path, X: np.ndarray, variants: pd.DataFrame) -> list[str]:
    samples = [f"S{i + 1}" for i in range(len(X))]
    bed_reader.to_bed(path, X, variants.to_dict("list") | {"fid": samples, "iid": samples})
    return samples


def _statistics(
    rng: np.random.Generator, X: np.ndarray, y: np.ndarray, variants: pd.DataFrame
) -> pd.DataFrame:
    swapped, alt, ref = rng.random(len(variants)) < 0.5, variants.allele_1, variants.allele_2
    counts = np.where(swapped, 2 - X, X)
    fits = [stats.linregress(x, y) for x in counts.T]
    columns = {
        "chromosome": variants.chromosome,
        "base_pair_location": variants.bp_position,
        "effect_allele": np.where(swapped, ref, alt),
        "other_allele": np.where(swapped, alt, ref),
        "beta": [fit.slope for fit in fits],
        "standard_error": [fit.stderr for fit in fits],
        "effect_allele_frequency": counts.mean(0) / 2,
        "p_value": [fit.pvalue for fit in fits],
        "rsid": variants.sid,
        "n": len(X),
    }
    return pd.DataFrame(columns)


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
    for write in (write_genetics, write_joint, write_weights):
        write(Path(__file__).parent, np.random.default_rng(1))
    write_picture(Path(__file__).parent)
