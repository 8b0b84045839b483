"""Whole runs on generated files, against SuSiE on the arrays behind them."""

import shutil
from pathlib import Path

import bed_reader
import numpy as np
import pandas as pd
import pgenlib
import pytest
from scipy import stats

import jaxstats
from benchmarks import local_cluster, loci
from examples import generate
from tests import gwas_files, oracles
from tests.gwas_files import results, table

EXAMPLES = Path(__file__).parents[1] / "examples"
GWAS = {"sumstats": EXAMPLES / "gwas.tsv", "genotypes": EXAMPLES / "panel.bed"}
STATS = gwas_files.example(EXAMPLES)
with bed_reader.open_bed(EXAMPLES / "panel.bed") as bed:
    X = pd.DataFrame(bed.read(dtype="float64"), bed.iid, bed.sid)
    ALT, REF = bed.allele_1, bed.allele_2
FIRST = STATS.id[STATS.chrom == 1]
SIGN = pd.Series(np.where(STATS.ea == ALT, 1, -1), STATS.id)
Z = SIGN * (STATS.beta / STATS.se).to_numpy()
_ON_DASK = """
import sys, jaxstats
from benchmarks.local_cluster import ADDRESS, cluster
with cluster(2):
    jaxstats.finemap(**dict(zip(["sumstats", "genotypes", "out"], sys.argv[1:])), scheduler=ADDRESS)
"""


def outputs(folder):
    return {path.name: path.read_text() for path in folder.glob("*.tsv")}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    jaxstats.finemap(out=(out := tmp_path_factory.mktemp("plain")), **GWAS)
    return out


def test_hits_become_loci_with_the_true_variants_and_signed_effects(plain):
    assert table(plain, "loci").status.tolist() == ["ok", "ok"]
    sets = results(plain)[1]
    assert sorted(name for found in sets for name in found & {*generate.EFFECTS}) == sorted(
        generate.EFFECTS
    )
    fit = jaxstats.susie_rss(Z[FIRST], X[FIRST].corr(), 600)
    found = table(plain, "variants").set_index("variant_id").loc[FIRST]
    np.testing.assert_allclose(found.pip, fit.pip, atol=1e-4)
    np.testing.assert_allclose(found.posterior_mean, fit.coef * SIGN[FIRST], atol=1e-4)
    np.testing.assert_allclose(table(plain, "lbf").iloc[:240, 2:].T, fit.lbf_variable, atol=1e-2)
    assert (plain / "report.html").read_text().count("<img") == 2


@pytest.mark.parametrize("kind", ["pgen", "vcf"])
def test_other_genotype_formats_give_the_same(tmp_path, plain, kind):
    sites = pd.DataFrame(
        {"#CHROM": STATS.chrom, "POS": STATS.pos, "ID": STATS.id, "REF": REF, "ALT": ALT}
    )
    path = tmp_path / f"panel.{kind}"
    if kind == "pgen":
        with pgenlib.PgenWriter(bytes(path), len(X), X.shape[1]) as writer:
            writer.append_biallelic_batch(np.ascontiguousarray(X.T, np.int8))
        sites.to_csv(path.with_suffix(".pvar"), sep="\t", index=False)
        path.with_suffix(".psam").write_text("\n".join(["#IID", *X.index]))
    else:
        pytest.importorskip("cyvcf2")
        calls = pd.DataFrame(np.array(["0/0", "0|1", "1/1"])[X.T.astype(int)], columns=X.index)
        body = sites.assign(QUAL=".", FILTER=".", INFO=".", FORMAT="GT").join(calls)
        path.write_text("##fileformat=VCFv4.2\n" + body.to_csv(sep="\t", index=False))
    jaxstats.finemap(out=tmp_path / "out", **GWAS | {"genotypes": path})
    assert outputs(tmp_path / "out") == outputs(plain)


def test_statistics_without_positions_are_placed_by_their_ids(tmp_path, plain):
    path = gwas_files.write(STATS[::-1], "ldsc.sumstats.gz", tmp_path)
    jaxstats.finemap(out=tmp_path / "out", **GWAS | {"sumstats": path})
    assert outputs(tmp_path / "out") == outputs(plain)


def test_one_bad_locus_stops_no_other_and_shows_in_the_exit_status(cli, tmp_path):
    flipped = STATS.assign(beta=STATS.beta.mask(STATS.id == "rs40", -STATS.beta))
    (tmp_path / "loci.txt").write_text("1 1 9000000 =first\n2 1 9000000 <b>\n3 1 100 empty\n")
    given = (
        "--sumstats",
        gwas_files.write(flipped, "saige.txt", tmp_path),
        "--out",
        tmp_path / "out",
    )
    done = cli(
        "finemap", *given, "--genotypes", GWAS["genotypes"], "--regions", tmp_path / "loci.txt"
    )
    assert done.returncode == 3
    assert "rs40" in done.stderr
    found = table(tmp_path / "out", "loci").set_index("locus")
    assert found.status.to_dict() == {"'=first": "ld_mismatch", "<b>": "ok", "empty": "no_overlap"}
    assert "rs40" in found.suspects.iloc[0]
    assert set(table(tmp_path / "out", "credible_sets").locus) == {"<b>"}
    assert "<b>" not in (tmp_path / "out/report.html").read_text()


def test_another_build_publishes_nothing(tmp_path):
    path = gwas_files.write(STATS.assign(pos=STATS.pos + 1234), "saige.txt", tmp_path)
    found = jaxstats.finemap(out=tmp_path / "out", **GWAS | {"sumstats": path})
    assert set(found.status) == {"no_overlap"}
    assert "genome build" in found.message[0]


def test_a_lost_lead_is_pointed_out(tmp_path):
    path = gwas_files.write(
        STATS.assign(n=STATS.n.mask(STATS.id == "rs330", 2)), "saige.txt", tmp_path
    )
    found = jaxstats.finemap(out=tmp_path / "out", **GWAS | {"sumstats": path})
    assert "rs330, was dropped (sample size of 2 or less)" in found.message[1]


def test_a_run_resumes_and_keeps_other_runs_out(tmp_path, plain):
    out = shutil.copytree(plain, tmp_path / "out", ignore=shutil.ignore_patterns("*.tsv", "*.html"))
    kept, lost = sorted(out.glob("chunks/loci/*"))
    lost.unlink()
    written = kept.stat().st_mtime_ns
    jaxstats.finemap(out=out, **GWAS)
    assert kept.stat().st_mtime_ns == written
    with pytest.raises(ValueError, match="another --coverage"):
        jaxstats.finemap(out=out, coverage=0.9, **GWAS)
    assert outputs(out) == outputs(plain)


@pytest.mark.skipif(not local_cluster.can_isolate(), reason="needs a network namespace")
@pytest.mark.slow
def test_a_cluster_gives_the_same(tmp_path, plain):
    local_cluster.isolated(_ON_DASK, *GWAS.values(), tmp_path)
    pd.testing.assert_frame_equal(table(tmp_path, "variants"), table(plain, "variants"), atol=1e-4)


def test_prior_weights_are_matched_by_id(tmp_path, rng):
    weights = pd.Series(rng.exponential(size=len(Z)), Z.index, name="SNPVAR").rename_axis("SNP")
    weights[::-1].to_csv(tmp_path / "weights.csv")
    jaxstats.finemap(out=tmp_path / "out", prior_weights=tmp_path / "weights.csv", **GWAS)
    fit = jaxstats.susie_rss(Z[FIRST], X[FIRST].corr(), 600, prior_weights=weights[FIRST])
    np.testing.assert_allclose(results(tmp_path / "out")[0][FIRST], fit.pip, atol=1e-4)


def test_annotations_give_what_learn_prior_gives(tmp_path, rng):
    marks = pd.DataFrame({"coding": rng.random(len(Z)) < 0.2}, Z.index.rename("SNP")).astype(int)
    marks[marks.coding > 0].to_csv(tmp_path / "marks.tsv", sep="\t")
    options = GWAS | {"out": tmp_path / "out", "annotations": tmp_path / "marks.tsv"}
    jaxstats.finemap(**options)
    parts = [ids for _, ids in STATS.groupby("chrom").id]
    given = [(Z[ids], X[ids].corr(), 600) for ids in parts]
    prior = jaxstats.learn_prior(given, [marks.loc[ids] for ids in parts])
    learnt = table(tmp_path / "out", "enrichment")
    np.testing.assert_allclose(learnt.log_enrichment, prior.log_enrichment, atol=1e-2)
    fit = jaxstats.susie_rss(*given[0], prior_weights=prior.weights[0])
    np.testing.assert_allclose(results(tmp_path / "out")[0][FIRST], fit.pip, atol=2e-3)
    before = outputs(tmp_path / "out")
    jaxstats.finemap(**options)
    assert outputs(tmp_path / "out") == before


def test_a_small_panel_adds_no_false_sets_beside_strong_signals(tmp_path, rng):
    count, p = 8, 250
    population = oracles.genotypes(rng, 3500, count * p)
    parts = np.split(population[:3000], count, 1)
    z = np.concatenate([loci.marginal_z(x, loci.outcomes(rng, x, 1, 2, z=30))[:, 0] for x in parts])
    chrom, position = np.divmod(np.arange(count * p), p)
    listed = {"chromosome": chrom + 1, "bp_position": position + 1, "allele_1": ["A"] * len(z)}
    bed_reader.to_bed(
        tmp_path / "panel.bed", population[3000:].copy(), listed | {"allele_2": ["G"] * len(z)}
    )
    columns = {
        "CHR": chrom + 1,
        "BP": position + 1,
        "SNP": ".",
        "A1": "A",
        "A2": "G",
        "Z": z,
        "N": 3000,
    }
    pd.DataFrame(columns).to_csv(tmp_path / "gwas.csv", index=False)
    found = jaxstats.finemap(
        out=tmp_path / "out", sumstats=tmp_path / "gwas.csv", genotypes=tmp_path / "panel"
    )
    panels = np.split(population[3000:], count, 1)
    naive = [
        jaxstats.susie_rss(own, np.corrcoef(x.T), 3000, check_ld=False)
        for own, x in zip(np.split(z, count), panels, strict=True)
    ]
    assert sum(len(fit.sets) for fit in naive) > 3 * count
    assert 2 * count - 2 <= found.sets.sum() <= 2 * count + 2


@pytest.mark.parametrize("missing", [0, 5, 40])
def test_individual_data_are_matched_by_id_with_gaps_and_categories(tmp_path, rng, missing):
    people = pd.read_csv(EXAMPLES / "height.tsv", sep="\t").assign(
        age=rng.normal(50, 9, 600), centre=rng.choice(["north", "south", "west"], 600)
    )
    people["height"] += 0.05 * people.age + (people.centre == "west")
    people.loc[: missing - 1, "height"] = -9
    people[["FID", "IID", "height"]].sample(frac=1, random_state=0).to_csv(
        tmp_path / "y.txt", sep=" ", index=False
    )
    people[["IID", "age", "centre"]][-2::-1].to_csv(tmp_path / "c.csv", index=False)
    given = {
        "phenotypes": tmp_path / "y.txt",
        "covariates": tmp_path / "c.csv",
        "regions": "1:1-9000000",
    }
    found = jaxstats.finemap(out=tmp_path / "out", genotypes=GWAS["genotypes"], **given)

    used = people[missing:-1].set_index("IID")
    C = pd.get_dummies(used[["age", "centre"]], drop_first=True, dtype=float)
    fit = jaxstats.susie(X.loc[used.index, FIRST], used.height, covariates=C, tol=1e-6)
    variants = table(tmp_path / "out", "variants")
    assert found.n.tolist() == [len(used)]
    np.testing.assert_allclose(variants.pip, fit.pip, atol=1e-4)
    design = np.c_[X.rs40[used.index], C, np.ones(len(used))]
    slopes, squares = np.linalg.lstsq(design, used.height)[:2]
    t = slopes[0] / np.sqrt(squares[0] / (len(used) - 5) * np.linalg.inv(design.T @ design)[0, 0])
    assert variants.z[39] == pytest.approx(t, rel=1e-4)


def test_denoising_reveals_cis_effects_under_hidden_factors(tmp_path, rng):
    causal = rng.choice(X.shape[1], 60, replace=False)
    Y = 0.3 * stats.zscore(X.to_numpy()[:, causal]) + rng.normal(size=(600, 60))
    Y += rng.normal(size=(600, 2)) @ rng.normal(0, 4, (2, 60))
    at, names = STATS.iloc[causal].reset_index(), [f"gene{i}" for i in range(60)]
    places = pd.DataFrame({"#chr": at.chrom, "start": at.pos - 1, "end": at.pos, "id": names})
    places.join(pd.DataFrame(Y.T, columns=X.index)).to_csv(
        tmp_path / "y.bed.gz", sep="\t", index=False
    )
    pd.DataFrame(rng.normal(size=(2, 600)), ["PC1", "PC2"], X.index).to_csv(
        tmp_path / "c.txt", sep="\t"
    )
    given = {
        "phenotypes": tmp_path / "y.bed.gz",
        "covariates": tmp_path / "c.txt",
        "window": 20_000,
    }
    hits = []
    for denoise in (False, True):
        out = tmp_path / str(denoise)
        found = jaxstats.finemap(out=out, genotypes=GWAS["genotypes"], denoise=denoise, **given)
        sets = table(out, "credible_sets")
        hits.append(
            len(
                {*zip(sets.locus, sets.variant_id, strict=True)} & {*zip(names, at.id, strict=True)}
            )
        )
    assert (found.start == at.pos - 20_000).all()
    assert hits[0] < 20
    assert hits[1] > 50


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"genotypes": None}, "either --ld or --genotypes"),
        ({"denoise": True}, "--denoise goes with --phenotypes"),
        ({"coverage": 95}, "--coverage must be between 0 and 1"),
        ({"p_threshold": 1e-99}, "No variant reaches"),
        ({"sumstats": EXAMPLES / "none.tsv"}, "not a file"),
        ({"sumstats": EXAMPLES / "height.tsv"}, "unknown header"),
        ({"regions": "1:9-1"}, "not a region"),
    ],
)
def test_faulty_requests_write_nothing(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.finemap(out=tmp_path / "out", **GWAS | changes)
    assert not (tmp_path / "out").exists()


@pytest.mark.optimised
@pytest.mark.slow
def test_the_bundled_study_finds_denoising_as_good_as_the_best_pca():
    found = jaxstats.run_study("eqtl-denoising", replicates=1).statistics
    rates = found.pivot(index="statistic", columns="method", values="estimate")
    assert rates.half_sibling["power"] > max(0.94 * rates.pca["power"], 3 * rates.raw["power"])
    assert rates.half_sibling["effect kept"] == pytest.approx(1, abs=0.02)
    assert rates.half_sibling["null tests with |t| > 1.96"] == pytest.approx(0.05, abs=0.006)
