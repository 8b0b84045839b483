"""Where z comes from, and how headers are understood."""

import gzip
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies
from scipy import stats

import jaxstats
from jaxstats.io import streams
from tests import gwas_files

EXAMPLES = Path(__file__).parents[1] / "examples"
STATS = gwas_files.example(EXAMPLES).query("chrom == 1")
PANEL = jaxstats.read_genotypes(EXAMPLES / "panel.bed", "1")
Z = (STATS.beta / STATS.se).to_numpy()


def read(folder, mapped=None, **columns):
    """Read a table of the given statistics, with sites and alleles added."""
    table = pd.DataFrame(columns)
    table = table.assign(chr=1, bp=table.index + 1, ea="A", oa="G")
    table.to_csv(folder / "gwas.tsv", sep="\t", index=False, na_rep="NA")
    return jaxstats.read_sumstats(folder / "gwas.tsv", mapped)


def p_text(z):
    """Write p as programs do where it is too small for a float."""
    power, fraction = np.divmod((stats.norm.logsf(np.abs(z)) + np.log(2)) / np.log(10), 1)
    return [f"{10**rest:.5f}E{whole:.0f}" for whole, rest in zip(power, fraction, strict=True)]


@hypothesis.given(
    strategies.integers(0, 99),
    strategies.sampled_from(["beta", "OR"]),
    strategies.sampled_from([".3f", ".4f", ".2g", ".6g"]),
    strategies.sampled_from(["p", "log10p", "chisq"]),
    strategies.sampled_from([0.0004, 0.004, 0.03]),
)
def test_rounding_gives_way_to_the_finer_evidence(tmp_path_factory, seed, scale, style, fine, se):
    rng = np.random.default_rng(seed)
    z = rng.choice([-1, 1], 50) * rng.uniform(3, 45, 50)
    se = se * rng.uniform(1, 1.2, 50)
    effect = z * se if scale == "beta" else np.exp(z * se)
    style = ".4f" if (scale, style) == ("OR", ".2g") else style
    exact = {
        "p": p_text(z),
        "log10p": -stats.norm.logsf(abs(z)) / np.log(10) - np.log10(2),
        "chisq": z**2,
    }
    rounded = {k: [format(x, style) for x in v] for k, v in ((scale, effect), ("se", se))}
    found = read(tmp_path_factory.mktemp("z"), {"chisq": "chisq"} if fine == "chisq" else {},
                 **rounded, **{fine: exact[fine]})  # fmt: skip
    np.testing.assert_allclose(found.z, z, atol=0.005)
    assert (found.problem == "").all()


def test_a_coarse_p_leaves_exact_statistics_alone(tmp_path):
    p = [f"{p:.1g}" for p in 2 * stats.norm.sf(abs(Z))]
    np.testing.assert_allclose(read(tmp_path, beta=STATS.beta.values, se=STATS.se.values, p=p).z, Z)


def test_a_score_and_its_variance_are_enough(tmp_path):
    found = read(tmp_path, {"score": "U", "score_variance": "V"}, U=[-6, 1, np.nan], V=[4, 16, 1])
    np.testing.assert_allclose(found.z, [-3, 0.25, np.nan])


def test_a_rounded_z_gives_way_to_beta_and_se(tmp_path):
    found = read(tmp_path, z=Z.round(1), beta=STATS.beta.values, se=STATS.se.values)
    np.testing.assert_allclose(found.z, Z, atol=0.005)


def test_p_from_a_t_test_gives_t(tmp_path):
    t = np.linspace(4, 14, 60) * np.tile([-1, 1], 30)
    se = np.where(np.arange(60) == 59, np.nan, 0.0372)
    found = read(tmp_path, beta=(t * 0.0372).round(3), se=se, p=2 * stats.t.sf(abs(t), 298), n=300)
    np.testing.assert_allclose(found.z, t, atol=0.01)


@pytest.mark.parametrize("p", [p_text([-41.5])[0], "0", "4.9e-324", "<1e-300"])
def test_an_error_inflated_by_underflow_gives_way_to_p_or_the_score(tmp_path, p):
    z = np.array([-41.5, 20, 3])
    columns = {"beta": z / 400, "se": np.array([2**0.5, 1, 1]) / 400, "U": z * 400, "V": 400.0**2}
    mapped = {"score": "U", "score_variance": "V"}
    found = read(tmp_path, mapped, **columns, p=[p, *p_text(z[1:])])
    np.testing.assert_allclose(found.z, z, atol=0.002)
    assert (found.problem == "").all()


@pytest.mark.parametrize("floor", ["0", "2.2e-16", "1e-200", "2.225e-308", "<1e-50"])
def test_a_floor_on_p_is_no_evidence_against_z(tmp_path, floor):
    found = read(tmp_path, beta=[0.61234, 0.02], se=[0.01001, 0.01], p=[floor, 0.0455003])
    np.testing.assert_allclose(found.z, [0.61234 / 0.01001, 2], atol=1e-4)
    assert (found.problem == "").all()


def test_a_p_of_zero_exposes_an_error_that_nothing_can_replace(tmp_path):
    found = read(tmp_path, beta=[0.41, 0.35], se=[0.01414, 0.01], p=["0", *p_text([35])])
    assert found.problem.tolist() == ["z and p disagree", ""]
    assert found.strength[0] > 35


def test_each_row_uses_what_it_has(tmp_path):
    p, na, ratio = 2 * stats.norm.sf(5), np.nan, np.exp(-0.5)
    bounds = np.exp(-0.5 + np.array([-1, 1]) * stats.norm.ppf(0.975) / 10)
    found = read(
        tmp_path,
        beta=[-0.5, na, -0.5, -0.5, na, -999, na, 0.0],
        OR=[na, ratio, na, na, ratio, ratio, na, na],
        se=[0.1, 0.1, 0, na, na, 0.1, na, 0],
        L95=[na] * 4 + [bounds[0]] + [na] * 3,
        U95=[na] * 4 + [bounds[1]] + [na] * 3,
        p=[p, p, p, p, na, p, p, p],
    )
    np.testing.assert_allclose(found.z[:6], -5, rtol=1e-6)
    assert found.problem.tolist() == [""] * 6 + ["no statistic", "no sign"]
    np.testing.assert_allclose(found.strength, 5, rtol=1e-6)


def test_z_and_beta_of_opposite_signs_are_refused(tmp_path):
    with pytest.raises(ValueError, match="differ in sign"):
        read(tmp_path, z=abs(Z), beta=STATS.beta.values, se=STATS.se.values)


@pytest.mark.parametrize("on_alt", [True, False])
def test_effects_that_lost_their_signs_are_refused(tmp_path, on_alt):
    alleles = {"ea": PANEL.variants.allele, "oa": PANEL.variants.other_allele} if on_alt else {}
    path = gwas_files.write(STATS.assign(beta=STATS.beta.abs(), **alleles), "ssf.tsv.gz", tmp_path)
    with pytest.raises(ValueError, match="None of the 240 effects is negative"):
        jaxstats.harmonise(jaxstats.read_sumstats(path), PANEL)


def test_effects_on_each_raising_allele_are_signed(tmp_path):
    other = STATS.assign(ea=STATS.oa, oa=STATS.ea, eaf=1 - STATS.eaf, beta=-STATS.beta)
    path = gwas_files.write(STATS.mask(STATS.beta < 0, other, axis=0), "ssf.tsv.gz", tmp_path)
    found = jaxstats.harmonise(jaxstats.read_sumstats(path), PANEL)
    np.testing.assert_allclose(found.z, Z * np.where(STATS.ea == PANEL.variants.allele, 1, -1))


@pytest.mark.parametrize(
    "header",
    [
        "chr snp bp A1 A2 beta se p",
        "CHR SNP BP A1 A2 Z N P",
        "CHROM ID POS ALT REF BETA SE PVAL",
        "chr rsid pos allele0 allele1 b se p_value",
    ],
)
def test_plain_names_need_only_the_effect_allele(tmp_path, header):
    names, last = header.split(), ["z", "n"] if " Z " in header else ["beta", "se"]
    table = STATS.assign(z=Z)[["chrom", "id", "pos", "oa", "ea", *last, "p"]]
    table.to_csv(tmp_path / "gwas.txt", sep=" ", index=False, header=names)
    with pytest.raises(ValueError, match=f"effect_allele={names[4]}"):
        jaxstats.read_sumstats(tmp_path / "gwas.txt")
    found = jaxstats.read_sumstats(tmp_path / "gwas.txt", {"effect_allele": names[4]})
    assert found.effect_allele.tolist() == STATS.ea.tolist()
    assert found.other_allele.tolist() == STATS.oa.tolist()
    np.testing.assert_allclose(found.z, Z, atol=1e-3)


def test_two_columns_for_one_role_are_asked_about(tmp_path):
    with pytest.raises(ValueError, match="both pos and bp could be position"):
        read(tmp_path, z=[1, -1], pos=[7, 8])
    assert read(tmp_path, {"position": "pos"}, z=[1, -1], pos=[7, 8]).position.tolist() == [7, 8]


@pytest.mark.parametrize("effect", ["id:alt", "A1"])
def test_places_and_alleles_come_from_ids(tmp_path, effect):
    ids = "chr1_" + STATS.pos.astype(str) + "_" + STATS.oa + "_" + STATS.ea
    table = pd.DataFrame({"SNP": ids, "Z": Z, **({"A1": STATS.ea} if effect == "A1" else {})})
    table.to_csv(tmp_path / "gwas.csv", index=False)
    with pytest.raises(ValueError, match="which allele"):
        jaxstats.read_sumstats(tmp_path / "gwas.csv")
    found = jaxstats.read_sumstats(tmp_path / "gwas.csv", {"effect_allele": effect})
    locus = jaxstats.harmonise(found, PANEL)
    np.testing.assert_allclose(locus.z, Z * np.where(STATS.ea == PANEL.variants.allele, 1, -1))


def test_pan_ukb_asks_for_an_analysis_and_keeps_its_columns_together(tmp_path):
    (tmp_path / "gwas.tsv").write_text(
        "chr pos ref alt beta_meta se_meta af_EUR beta_EUR se_EUR low_confidence_EUR\n"
        "1 5 A G 0.1 0.1 0.2 -0.4 0.2 false\n1 6 A G 0.3 0.1 0.3 0.2 0.2 true\n"
    )
    with pytest.raises(ValueError, match="several analyses: beta_meta, beta_EUR"):
        jaxstats.read_sumstats(tmp_path / "gwas.tsv")
    found = jaxstats.read_sumstats(tmp_path / "gwas.tsv", {"beta": "beta_EUR"})
    assert found[["z", "frequency", "problem"]].to_numpy().tolist() == [
        [-2, 0.2, ""],
        [1, 0.3, "flagged in the file"],
    ]


def test_gwas_vcf_with_two_traits_varying_fields_and_several_alleles(tmp_path):
    lines = [
        "##fileformat=VCFv4.2",
        '##SAMPLE=<ID=bmi,Note="a, b",TotalControls=900,TotalCases=100>',
        "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT other bmi",
        "1 5 rs1 A G . PASS . ES:SE:AF 9:1:0.5 0.2:0.1:0.3",
        "1 6 . A C,T . . RSID=rs2 SE:ES:AF 1,1:9,9 0.1,0.2:-0.3,0.8",
        "1 7 rs3 A G . low . ES:SE 9:1 0.1:0.1",
    ]
    text = "\n".join([*lines[:2], *(line.replace(" ", "\t") for line in lines[2:])])
    (path := tmp_path / "gwas.vcf.gz").write_bytes(gzip.compress(text.encode()))
    with pytest.raises(ValueError, match="traits other, bmi"):
        jaxstats.read_sumstats(path)
    found = jaxstats.read_sumstats(path, trait="bmi")
    np.testing.assert_allclose(found[["z", "n"]], np.c_[[2, -3, 4, 1], [1000] * 4])
    assert (found.variant_id + found.effect_allele).tolist() == ["rs1G", "rs2C", "rs2T", "rs3G"]
    assert found.problem.tolist() == ["", "", "", "flagged in the file"]


@pytest.mark.parametrize("name", ["daner_study.gz", "catalogue.tsv", "neale.tsv.gz"])
def test_sample_sizes_and_frequencies_where_they_are_implied(tmp_path, name):
    found = jaxstats.read_sumstats(gwas_files.write(STATS, name, tmp_path))
    np.testing.assert_allclose(found[["n", "frequency"]], STATS[["n", "eaf"]])


def test_metadata_give_the_origin_and_the_sample_size(tmp_path):
    path = gwas_files.write(STATS.assign(pos=STATS.pos - 1), "ssf-ratio.tsv", tmp_path)
    metadata = "coordinate_system: '0-based'\nsamples:\n- {sample_size: 400}\n- sample_size: 200\n"
    Path(f"{path}.gz-meta.yaml").write_text(metadata)
    found = jaxstats.read_sumstats(path, regions=f"1:{STATS.pos[1]}-{STATS.pos[3]}")
    assert found[["position", "n"]].to_numpy().tolist() == [[at, 600] for at in STATS.pos[1:4]]


@pytest.mark.parametrize("tests", [["ADD-CONDTL", "ADD-INT_SNP"], ["ADD", "ADD-CONDTL", "DOM"]])
def test_only_the_marginal_test_of_regenie_is_read(tmp_path, tests):
    table = pd.read_csv(path := gwas_files.write(STATS, "out.regenie", tmp_path), sep=" ")
    rows = [table.assign(TEST=t, BETA=table.BETA * (1 if t == tests[0] else -1)) for t in tests]
    pd.concat(rows).sort_index().to_csv(path, sep=" ", index=False, na_rep="NA")
    np.testing.assert_allclose(jaxstats.read_sumstats(path).z, Z, atol=1e-3)


@hypothesis.given(
    strategies.dictionaries(
        strategies.integers(0, 39),
        strategies.sampled_from(['"open', 'close"', '"both"', "5' \"", '"', '""']),
        min_size=1,
        max_size=3,
    ),
    strategies.sampled_from([0, 5, 10]),
    strategies.sampled_from([1000, 2**22]),
)
@hypothesis.settings(max_examples=60)
def test_quotes_never_hide_a_row(tmp_path_factory, notes, place, block):
    rows = [[*map(str, row)] for row in [STATS.columns, *STATS.head(40).itertuples(False)]]
    for i, row in enumerate(rows):
        row.insert(place, notes.get(i - 1, "note"))
    path = tmp_path_factory.mktemp("quotes") / "gwas.tsv"
    path.write_text("\n".join(map("\t".join, rows)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "_BLOCK", block)
        try:
            outcome = jaxstats.read_sumstats(path).variant_id.tolist() == STATS.id[:40].tolist()
        except ValueError as error:
            outcome = "the line" in str(error)
    assert outcome


@hypothesis.given(
    strategies.sets(strategies.sampled_from("z beta OR se p log10p chisq U".split()), min_size=1),
    strategies.integers(0, 99),
)
@hypothesis.settings(max_examples=100)
def test_any_columns_with_gaps_give_the_true_z_or_a_problem(tmp_path_factory, names, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 15, rng.integers(2, 9))
    every = {"z": z, "beta": z / 70, "OR": np.exp(z / 70), "se": np.full(len(z), 1 / 70)}
    every |= {"p": p_text(z), "chisq": z**2, "U": z * 70}
    every["log10p"] = stats.norm.logsf(abs(z)) / np.log(10) + np.log10(2)
    given = {name: pd.Series(every[name]).mask(rng.random(len(z)) < 0.3) for name in sorted(names)}
    mapped = {"chisq": "chisq"} if "chisq" in names else {}
    mapped |= {"score": "U", "score_variance": "V"} if "U" in names else {}
    hypothesis.assume(names & {"z", "U"} or (names & {"beta", "OR"} and names - {"beta", "OR"}))
    found = read(tmp_path_factory.mktemp("gaps"), mapped, **given, V=4900)
    has = pd.DataFrame(given).reindex(columns=list(every)).notna()
    enough = has.z | has.U | (has.beta | has.OR) & (has.se | has.p | has.log10p | has.chisq)
    assert (found.problem == "").tolist() == enough.tolist()
    np.testing.assert_allclose(found.z[enough], z[enough], atol=0.005)
