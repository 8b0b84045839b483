"""Reading statistics and LD, and matching the two."""

import gzip
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import strategies
from scipy import stats

import jaxstats
from jaxstats.io import streams
from jaxstats.io.regions import Region, read_regions
from tests import gwas_files

EXAMPLES = Path(__file__).parents[1] / "examples"
OTHER_STRAND = str.maketrans("ACGT", "TGCA")
PANEL = jaxstats.read_genotypes(EXAMPLES / "panel.bed", "chr1:1-2,000,000")
R = np.corrcoef(PANEL.counts)
STATS = gwas_files.example(EXAMPLES).query("chrom == 1")
ALIGNED = (STATS.beta / STATS.se * np.where(STATS.ea == PANEL.variants.allele, 1, -1)).to_numpy()
PALINDROME = STATS.ea.str.translate(OTHER_STRAND) == STATS.oa


def read(table, folder, name="ssf.tsv.gz"):
    return jaxstats.read_sumstats(gwas_files.write(table, name, folder))


def matrix(folder, variants=PANEL.variants, values=R):
    listed = variants[["chrom", "variant_id", "row", "position", "allele", "other_allele"]]
    listed.to_csv(folder / "locus.bim", sep="\t", header=False, index=False)
    np.save(folder / "locus.npy", values)
    return jaxstats.read_ld(folder / "locus.npy")


def on_other_strand(table, which):
    flipped = table.assign(
        ea=table.ea.str.translate(OTHER_STRAND), oa=table.oa.str.translate(OTHER_STRAND)
    )
    return table.mask(pd.Series(which, table.index), flipped, axis=0)


@hypothesis.given(
    strategies.sampled_from(list(gwas_files.FORMATS)),
    strategies.integers(0, 99),
    strategies.booleans(),
)
@hypothesis.settings(max_examples=70)
def test_format_order_alleles_and_strand_do_not_matter(tmp_path_factory, name, seed, opposite):
    table = gwas_files.swapped(STATS, np.random.default_rng(seed)).sample(frac=1, random_state=seed)
    found = read(on_other_strand(table, opposite), tmp_path_factory.mktemp("stats"), name)
    locus = jaxstats.harmonise(found, PANEL)
    sign = -1 if name == "finemap.z" else 1  # written on allele 2, and the same for all
    np.testing.assert_allclose(locus.z, sign * ALIGNED, atol=1e-3)
    np.testing.assert_allclose(locus.R, R, atol=1e-5)
    assert locus.variants.variant_id.tolist() == STATS.id.tolist()


@pytest.mark.parametrize("with_frequencies", [True, False])
def test_palindromes_on_mixed_strands_are_kept_and_settled(tmp_path, rng, with_frequencies):
    mixed = read(on_other_strand(STATS, rng.random(len(STATS)) < 0.4), tmp_path)
    locus = jaxstats.harmonise(mixed, PANEL if with_frequencies else matrix(tmp_path))
    assert locus.dropped.empty
    assert (PALINDROME & (abs(ALIGNED) > 2)).sum() > 10
    np.testing.assert_allclose(locus.z[abs(ALIGNED) > 2], ALIGNED[abs(ALIGNED) > 2], atol=1e-3)


def test_a_minor_allele_frequency_flips_no_palindrome(tmp_path):
    found = read(STATS.assign(eaf=np.minimum(STATS.eaf, 1 - STATS.eaf)), tmp_path)
    np.testing.assert_allclose(jaxstats.harmonise(found, PANEL).z, ALIGNED)


def test_a_strong_locus_written_on_the_raising_alleles_is_no_odds_ratio(tmp_path):
    strong = STATS[abs(ALIGNED) > 3]
    assert len(read(strong.assign(beta=strong.beta.abs()), tmp_path)) == len(strong) >= 20


def test_each_faulty_row_is_dropped_with_its_reason(tmp_path):
    table, variants = STATS.head(40).copy(), PANEL.variants.head(40).copy()
    table.loc[0, "beta"] = np.nan
    table.loc[1, "p"] = 1e-30
    table.loc[2, "n"] = 2
    table.loc[3, "pos"] += 1
    table.loc[4, "ea"] = "ACG"
    table.loc[5, "oa"] = "C,T"
    # One site with an insertion and a deletion, and one with two other alleles.
    variants.loc[[6, 7], "position"], table.loc[[6, 7], "pos"] = 5, 5
    variants.loc[[8, 9], "position"], table.loc[[8, 9], "pos"] = 7, 7
    alleles = [["AT", "A"], ["A", "AT"], ["C", "A"], ["G", "A"]]
    variants.loc[6:9, ["allele", "other_allele"]] = table.loc[6:9, ["ea", "oa"]] = alleles
    again = table.loc[[10, 11]].assign(beta=table.beta[[10, 11]] * [1, -1])
    locus = jaxstats.harmonise(
        read(pd.concat([table, again]), tmp_path, "saige.txt"),
        matrix(tmp_path, variants, R[:40, :40]),
    )
    assert dict(zip(locus.dropped.variant_id, locus.dropped.reason, strict=True)) == {
        "rs1": "no statistic",
        "rs2": "z and p disagree",
        "rs3": "sample size of 2 or less",
        "rs4": "not in the LD reference",
        "rs5": "other alleles in the LD reference",
        "rs6": "multi-allelic",
        "rs7": "could be the insertion or the deletion",
        "rs8": "could be the insertion or the deletion",
        "rs11": "repeats another row",
        "rs12": "rows with different statistics",
    }
    assert locus.variants.variant_id[:4].tolist() == ["rs9", "rs10", "rs11", "rs13"]
    assert locus.n == 600


def test_x_is_23_and_blocks_join_up(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK", 1000)
    ld = matrix(tmp_path, PANEL.variants.assign(chrom="chrX"))
    locus = jaxstats.harmonise(read(STATS.assign(chrom=23), tmp_path, "out.regenie"), ld)
    np.testing.assert_allclose(locus.z, ALIGNED)


def lines(rows, separator="\t"):
    return "".join(separator.join(f"{r:.6g}" for r in row) + "\n" for row in rows).encode()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("locus.ld", lambda path: path.write_bytes(lines(R, " "))),
        ("locus.ld", lambda path: path.write_bytes(lines(np.tril(R)))),
        (
            "locus.ld.gz",
            lambda path: path.write_bytes(
                gzip.compress(lines(r[: i + 1] for i, r in enumerate(R)))
            ),
        ),
        ("locus.ld.bin", lambda path: R[np.tril_indices(len(R))].astype("f4").tofile(path)),
        ("locus.ld.bin", R.tofile),
        (
            "locus.npz",
            lambda path: scipy.sparse.save_npz(
                path, scipy.sparse.coo_matrix(np.tril(R) - np.eye(len(R)) / 2)
            ),
        ),
    ],
)
def test_every_layout_of_a_matrix(tmp_path, name, save):
    listed = PANEL.variants[["variant_id", "chrom", "position", "allele", "other_allele"]]
    listed = listed.set_axis(["rsid", "chromosome", "position", "allele1", "allele2"], axis=1)
    listed.to_csv(tmp_path / "locus.gz", sep="\t", index=False)
    save(tmp_path / name)
    locus = jaxstats.harmonise(read(STATS[::2], tmp_path), jaxstats.read_ld(tmp_path / name))
    np.testing.assert_allclose(locus.R, R[::2, ::2], atol=1e-6)
    np.testing.assert_allclose(locus.z, ALIGNED[::2])
    listed[1:].to_csv(tmp_path / "short.tsv", sep="\t", index=False)
    with pytest.raises(ValueError, match="does not fit the 239 variants"):
        jaxstats.read_ld(tmp_path / name, tmp_path / "short.tsv")


def test_an_unknown_header_needs_a_mapping_that_names_the_scale(tmp_path):
    path = tmp_path / "mine.csv"
    STATS.assign(ES=np.exp(STATS.beta)).drop(columns="beta").to_csv(
        path, index=False, sep=";", decimal=","
    )
    mapped = {"id": "ID", "effect_allele": "ea", "other_allele": "oa", "se": "se", "p": "p"}
    for more, message in (
        ({}, "Say which columns hold z"),
        ({"effect": "ES"}, "a beta .* or a ratio"),
        ({"beta": "ES"}, "odds ratios"),
        ({"z": "ES"}, "z contradicts p"),
    ):
        with pytest.raises(ValueError, match=message):
            jaxstats.read_sumstats(path, mapped | more)
    found = jaxstats.read_sumstats(path, mapped | {"odds_ratio": "ES"})
    np.testing.assert_allclose(found.z, STATS.beta / STATS.se)


def test_metals_rounded_errors_give_way_to_p(tmp_path):
    z = STATS.beta / STATS.se
    coarse = STATS.assign(beta=(z * 0.00134).round(4), se=0.0013, p=2 * stats.norm.sf(abs(z)))
    np.testing.assert_allclose(read(coarse, tmp_path, "metal.tbl").z, z, atol=0.04)


def test_a_cut_off_file_is_refused(tmp_path):
    path = gwas_files.write(STATS, "finngen.gz", tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        jaxstats.read_sumstats(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.bed", "track name=x\nchr1\t99\t2000\n"),
        ("a.txt", "chr1:100-2,000 .\n"),
        ("a.csv", "My loci\n\nEnd;CHR;Start\n2000;chr1;100\n;;\n"),
        ("a.txt", "chr1  100 2e3\r\nchr1 100 2000"),
    ],
)
def test_regions_as_people_write_them(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_regions(tmp_path / name) == [Region("chr1", 100, 2000)]
