"""Files as PLINK writes them, against susieR's answers on correctly aligned input."""

import numpy as np
import pandas as pd
import pytest

import jaxstats
from tests import gwas_files

pytestmark = pytest.mark.end_to_end

TRAIT1, ALT = "gwas.trait1.glm.linear", {"ld": "p1_alt.ld"}
VARS = "p2_ref.unphased.vcor1.vars"
REFERENCES = [
    ALT,
    {"ld": "p1_alt.ld", "ld_variants": "locus.bim", "ld_allele": "alt"},
    {"ld": "p1_alt_bin8.ld.bin"},
    {"ld": "p1_alt_bin4.ld.bin", "ld_variants": "p1_alt_bin4.bim"},
    {"ld": "p1_alt_triangle.ld"},
    {"ld": "p1_minor.ld", "ld_variants": "p1_minor.bim"},
    {"ld": "p1_minor.ld", "ld_variants": "p1_minor.bim", "ld_allele": "minor"},
    {"ld": "p1_minor.ld", "ld_variants": "locus.bim", "ld_allele": "minor"},
    {"ld": "p2_ref.unphased.vcor1", "ld_variants": "locus.pvar", "ld_allele": "ref"},
    {"ld": "p2_ref.unphased.vcor1", "ld_variants": VARS, "ld_allele": "ref"},
    {"ld": "p2_ref_bin4.unphased.vcor1.bin", "ld_allele": "ref"},
    {"ld": "p2_major.unphased.vcor1", "ld_variants": "locus.afreq", "ld_allele": "major"},
    {"ld": "p2_major.unphased.vcor1", "ld_variants": "locus.pvar", "ld_allele": "major"},
    {"genotypes": "locus.bed"},
    {"genotypes": "locus"},
    {"genotypes": "locus.pgen"},
    {"genotypes": "locus.vcf.gz"},
]


@pytest.fixture
def plink(reference, monkeypatch):
    monkeypatch.chdir(reference / "plink")


def skip_vcf_without_its_reader(options):
    if "vcf" in options.get("genotypes", ""):
        pytest.importorskip("cyvcf2")


def assert_expected(out, name="expected.tsv", **options):
    skip_vcf_without_its_reader(options)
    assert list(jaxstats.finemap(out=out, **options).status) == ["ok"]
    expected = pd.read_csv(name, sep="\t", index_col="variant_id")
    pip, sets = gwas_files.results(out)
    np.testing.assert_allclose(pip[expected.index], expected.pip, atol=2e-3)
    assert sets == {frozenset(part.index) for _, part in expected[expected.cs > 0].groupby("cs")}


@pytest.mark.usefixtures("plink")
class TestPlink:
    @pytest.mark.parametrize("source", REFERENCES, ids=lambda s: "+".join(s.values()))
    @pytest.mark.parametrize("stats", ["gwas", "gwas_omitref", "gwas_alpha3"])
    def test_every_pairing(self, tmp_path, stats, source):
        assert_expected(tmp_path, sumstats=f"{stats}.trait1.glm.linear", **source)

    @pytest.mark.parametrize(
        ("expected", "options"),
        [
            ("expected.tsv", {"sumstats": "gwas_covrows.trait1.glm.linear", **ALT}),
            (
                "expected.tsv",
                {"sumstats": TRAIT1, "ld": "p2_major.unphased.vcor1", "ld_allele": "major"},
            ),
            ("expected_trait2.tsv", {"sumstats": "gwas.trait2.glm.linear", **ALT}),
            ("expected_status.tsv", {"sumstats": "gwas.status.glm.logistic.hybrid", **ALT}),
            (
                "expected_individual.tsv",
                {
                    "genotypes": "locus.bed",
                    "phenotypes": "pheno.tsv",
                    "covariates": "covar.tsv",
                    "trait": "trait1",
                },
            ),
        ],
    )
    def test_other_traits_and_inputs(self, tmp_path, expected, options):
        assert_expected(tmp_path, expected, **options)

    @pytest.mark.parametrize("name", gwas_files.FORMATS)
    def test_other_formats_shuffled_and_swapped(self, tmp_path, name, rng):
        glm = pd.read_csv(TRAIT1, sep="\t").rename(columns={"#CHROM": "CHROM"})
        roles = ["CHROM", "POS", "ID", "A1", "OMITTED", "A1_FREQ", "OBS_CT", "BETA", "SE", "P"]
        stats = gwas_files.swapped(glm[roles].set_axis(gwas_files.COLUMNS, axis=1), rng)
        path = gwas_files.write(stats.sample(frac=1, random_state=1), name, tmp_path)
        assert_expected(tmp_path / "out", sumstats=path, n=500, **ALT)

    @pytest.mark.parametrize(
        "source",
        [
            {"ld": "dirty.ld", "ld_allele": "alt"},
            {"genotypes": "dirty.bed"},
            {"genotypes": "dirty.vcf.gz"},
        ],
    )
    def test_dirty_files_run_and_list_what_they_drop(self, tmp_path, source):
        skip_vcf_without_its_reader(source)
        loci = jaxstats.finemap(out=tmp_path, sumstats="dirty.trait1.glm.linear", **source)
        assert list(loci.status) == ["ok"]
        assert set(gwas_files.table(tmp_path, "dropped").variant_id) == {"snp005", "snp010"}
        assert any("snp054" in found for found in gwas_files.results(tmp_path)[1])

    @pytest.mark.parametrize(
        "source",
        [
            {"ld": "p1_r2.ld"},
            {"ld": "p1_minor.ld", "ld_variants": "locus.bim", "ld_allele": "alt"},
            {"ld": "p2_major.unphased.vcor1", "ld_variants": "locus.pvar", "ld_allele": "ref"},
        ],
    )
    def test_wrong_ld_publishes_nothing(self, tmp_path, source):
        loci = jaxstats.finemap(out=tmp_path, sumstats=TRAIT1, **source)
        assert list(loci.status) == ["ld_mismatch"]
        assert all(
            gwas_files.table(tmp_path, n).empty for n in ("variants", "credible_sets", "lbf")
        )

    def test_one_flipped_sign_is_named(self, tmp_path):
        glm = pd.read_csv(TRAIT1, sep="\t")
        glm.loc[glm.ID == "snp054", ["BETA", "T_STAT"]] *= -1
        glm.to_csv(tmp_path / "flipped.tsv", sep="\t", index=False)
        loci = jaxstats.finemap(out=tmp_path / "out", sumstats=tmp_path / "flipped.tsv", **ALT)
        assert loci.status[0] == "ld_mismatch"
        assert "snp054" in loci.suspects[0]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"ld": "p1_table.ld", "ld_variants": "locus.bim"}, "list of pairs"),
            ({"ld": "p1_minor.ld", "ld_variants": "locus.bim"}, "--ld-allele"),
            ({"ld": "p2_major.unphased.vcor1"}, "--ld-allele"),
            ({"ld": "dirty.ld"}, "--ld-allele"),
            (
                {"sumstats": "gwas.status.glm.logistic.hybrid", "column": {"beta": "OR"}, **ALT},
                "odds ratios",
            ),
        ],
    )
    def test_what_cannot_be_right_is_refused(self, tmp_path, options, message):
        with pytest.raises(ValueError, match=message):
            jaxstats.finemap(out=tmp_path / "out", **{"sumstats": TRAIT1} | options)
        assert not (tmp_path / "out").exists()

    def test_bayes_factors_colocalise_as_in_coloc(self, tmp_path):
        from scipy.special import logsumexp

        factors = []
        for trait in ("trait1", "trait2"):
            jaxstats.finemap(out=tmp_path / trait, sumstats=f"gwas.{trait}.glm.linear", **ALT)
            sets = gwas_files.table(tmp_path / trait, "credible_sets").set_index("variant_id")
            factors.append(
                gwas_files.table(tmp_path / trait, "lbf")[f"lbf_variable{sets.cs['snp054']}"]
            )
        # Giambartolomei et al.'s five hypotheses, with coloc's default priors.
        one, two, both = (np.exp(logsumexp(x)) for x in (*factors, sum(factors)))
        weights = [1, 1e-4 * one, 1e-4 * two, 1e-8 * (one * two - both), 5e-6 * both]
        assert weights[4] / sum(weights) == pytest.approx(0.996, abs=5e-4)
