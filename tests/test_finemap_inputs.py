"""Which loci a run has, and what it says of the rest of its input."""

import base64
import dataclasses
import inspect
import re
import shutil
from pathlib import Path

import bed_reader
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxstats
from jaxstats.cli import finemap as command
from jaxstats.io.matrices import read_matrix
from jaxstats.pipelines.finemapping.individuals import plan_individuals
from jaxstats.pipelines.finemapping.options import FinemapKeywords, FinemapOptions
from jaxstats.pipelines.finemapping.summaries import plan_summaries
from jaxstats.plots.locus import locus_plot
from tests import gwas_files
from tests.test_panels import write_bed

EXAMPLES = Path(__file__).parents[1] / "examples"
GWAS = {"sumstats": EXAMPLES / "gwas.tsv", "genotypes": EXAMPLES / "panel.bed"}
STATS = gwas_files.example(EXAMPLES)
PEOPLE = pd.read_csv(EXAMPLES / "height.tsv", sep="\t")
with bed_reader.open_bed(EXAMPLES / "panel.bed") as bed:
    X, ALT, REF = bed.read(dtype="float64"), bed.allele_1, bed.allele_2
Z = np.where(STATS.ea == ALT, 1, -1) * (STATS.beta / STATS.se).to_numpy()
PARTS = {chrom: np.flatnonzero(STATS.chrom == chrom) for chrom in (1, 2)}


def prepared(**keywords):
    """Return each locus by name, ready to fit, and all that was said."""
    options, said = FinemapOptions.of(keywords), []
    plan = (plan_summaries if options.sumstats else plan_individuals)(options, said.append)
    return {str(r): plan.task(i)() for i, r in enumerate(plan.regions)}, "\n".join(said)


def assert_holds(locus, rows, samples=slice(None)):
    assert locus.variants.variant_id.tolist() == STATS.id[rows].tolist()
    np.testing.assert_allclose(locus.variants.z * locus.variants.sign, Z[rows], atol=1e-3)
    lead = np.corrcoef(X[samples, rows].T)[abs(Z[rows]).argmax()]
    np.testing.assert_allclose(locus.variants.lead_r2, lead**2, atol=1e-4)


def write_panel(path, rows, chrom):
    alleles = {"sid": STATS.id[rows], "allele_1": ALT[rows], "allele_2": REF[rows]}
    return write_bed(path, X[:, rows], chrom, STATS.pos[rows], iid=PEOPLE.IID, **alleles)


def test_a_file_for_each_chromosome_and_one_population(tmp_path):
    files = [write_panel(tmp_path / f"p.chr{c}.bed", rows, c) for c, rows in PARTS.items()]
    PEOPLE[["FID", "IID"]][100:].to_csv(tmp_path / "keep.txt", sep=" ", index=False, header=False)
    for genotypes in (files, tmp_path / "p.chr{chrom}.bed"):
        loci, said = prepared(**GWAS | {"genotypes": genotypes}, keep=tmp_path / "keep.txt")
        for locus, rows in zip(loci.values(), PARTS.values(), strict=True):
            assert_holds(locus, rows, slice(100, None))
    assert "keeps 500 of 600 samples" in said
    assert locus.locus.R.panel_size == 500
    alt = X[100:, rows].mean(0) / 2
    expected = np.where(STATS.ea[rows] == ALT[rows], alt, 1 - alt)
    np.testing.assert_allclose(locus.variants.panel_frequency, expected, atol=1e-5)
    _, second = prepared(**GWAS | {"genotypes": files[0]})[0].values()
    assert "no chromosome 2" in str(second.locus)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("saige.txt", ["X", "Y"], [25, 24]),
        ("out.regenie", [23, 25], ["PAR1", "PAR1"]),
        ("out.regenie", [23, "X"], [23, "X"]),
        ("ssf.tsv.gz", [23, 25], [23, 25]),
    ],
)
def test_the_two_files_may_code_chromosomes_differently(tmp_path, name, ours, theirs):
    stats = STATS.assign(chrom=np.repeat(np.array(ours, object), 240))
    panel = write_panel(tmp_path / "panel.bed", np.arange(480), np.repeat(theirs, 240))
    loci, _ = prepared(sumstats=gwas_files.write(stats, name, tmp_path), genotypes=panel)
    for locus, rows in zip(loci.values(), PARTS.values(), strict=True):
        assert_holds(locus, rows)


def test_25_is_the_mitochondrion_in_gwas_ssf(tmp_path):
    stats = STATS[:240].assign(chrom=25, pos=np.arange(240) + 1)
    alleles = {"sid": stats.id, "allele_1": ALT[:240], "allele_2": REF[:240]}
    panel = write_bed(tmp_path / "panel.bed", X[:, :240], 26, stats.pos, **alleles)
    loci, _ = prepared(sumstats=gwas_files.write(stats, "ssf.tsv.gz", tmp_path), genotypes=panel)
    assert_holds(loci["MT:1-240"], PARTS[1])


def test_a_whole_chromosome_limits_the_search(tmp_path):
    loci, said = prepared(**GWAS, regions="chr2")
    (locus,) = loci.values()
    assert_holds(locus, PARTS[2])
    assert "480 rows: 240 in the loci, 240 elsewhere" in said
    (narrow,) = prepared(**GWAS, regions="2", window=0, p_threshold=STATS.p[240:].min() * 1.01)[0]
    assert narrow == "2:{0}-{0}".format(STATS.pos[STATS.p[240:].idxmin()])


@pytest.mark.parametrize("positions", [True, False])
def test_a_folder_has_a_matrix_for_each_region(tmp_path, positions):
    (folder := tmp_path / "ld").mkdir()
    for chrom, rows in PARTS.items():
        ids = STATS.id[rows] if not positions else None
        if positions:
            write_panel(folder / f"locus{chrom}.bed", rows, chrom)
        frame = pd.DataFrame(np.corrcoef(X[:, rows].T), ids, ids)
        frame.to_csv(folder / f"locus{chrom}.csv", header=not positions, index=False)
    (folder / "notes.txt").write_text("Made in March\n")
    stats = STATS.assign(ea=ALT, oa=REF, beta=Z * STATS.se)
    given = {"sumstats": gwas_files.write(stats, "finngen.gz", tmp_path), "n": 600, "ld": folder}
    if not positions:
        given["sumstats"] = gwas_files.write(stats, "catalogue.tsv", tmp_path)
    loci, _ = prepared(**given, ld_allele="alt")
    assert [name.removeprefix("GENE:") for name in loci] == ["locus1", "locus2"]
    for locus, rows in zip(loci.values(), PARTS.values(), strict=True):
        assert_holds(locus, rows)
    (locus,) = prepared(**given, ld_allele="alt", regions=f"2:1-{STATS.pos[300]}")[0].values()
    assert_holds(locus, np.arange(240, 301))


def test_a_region_takes_the_polyfun_window_that_holds_it(tmp_path):
    listed = pd.DataFrame({"rsid": STATS.id, "chromosome": STATS.chrom, "position": STATS.pos})
    for rows in (np.arange(150), np.arange(100, 240)):
        stem = tmp_path / f"chr1_{STATS.pos[rows[0]]}_{STATS.pos[rows[-1]]}"
        listed.assign(allele1=ALT, allele2=REF).take(rows).to_csv(f"{stem}.gz", index=False)
        half = np.tril(np.corrcoef(X[:, rows].T)) - np.eye(len(rows)) / 2
        scipy.sparse.save_npz(f"{stem}.npz", scipy.sparse.coo_matrix(half))
    (tmp_path / "chr9_1_3000001.npz").write_text("never opened")
    region = f"1:{STATS.pos[120]}-{STATS.pos[200]}"
    loci, _ = prepared(sumstats=GWAS["sumstats"], ld=tmp_path, regions=region)
    assert_holds(loci[region], np.arange(120, 201))


@pytest.mark.parametrize("name", ["catalogue.tsv", "gtex.allpairs.txt.gz", "tensorqtl"])
def test_each_gene_is_a_locus(tmp_path, name):
    genes = {"A": np.arange(150), "B": np.arange(100, 240), "C": np.arange(240, 260)}
    stats = STATS.assign(ea=ALT, oa=REF, beta=Z * STATS.se)
    stats = pd.concat(stats.take(rows).assign(gene=gene) for gene, rows in genes.items())
    if name == "tensorqtl":
        names = ["phenotype_id", "variant_id", "pval_nominal", "slope", "slope_se"]
        table = stats[["gene", "id", "p", "beta", "se"]].set_axis(names, axis=1)
        table.to_parquet(path := tmp_path / "pairs.parquet", index=False)
    else:
        path = gwas_files.write(stats.reset_index(drop=True), name, tmp_path)
    given = GWAS | {"sumstats": path, "n": 600 if "gtex" in name else None}
    loci, _ = prepared(**given)
    assert list(loci) == list(genes)
    for gene, rows in genes.items():
        assert_holds(loci[gene], rows)
        assert loci[gene].n == 600
    assert list(prepared(**given, trait="b")[0]) == ["B"]
    loci, said = prepared(**given, p_threshold=STATS.p[240:260].min() / 10)
    assert list(loci) == ["A", "B"]
    assert "Not fitted, for lack of a hit or of LD: C" in said


def test_genes_in_an_unmapped_column_are_not_mixed(tmp_path):
    stats = pd.concat([STATS.assign(gene="A"), STATS.assign(gene="B", beta=-STATS.beta)])
    stats.to_csv(path := tmp_path / "pairs.csv", index=False)
    loci, _ = prepared(**GWAS | {"sumstats": path}, regions="1")
    assert "--column trait=NAME" in str(next(iter(loci.values())).locus)
    loci, _ = prepared(**GWAS | {"sumstats": path}, regions="1", column={"trait": "gene"})
    np.testing.assert_allclose(loci["A"].variants.z, -loci["B"].variants.z)


@pytest.mark.parametrize("p", [1e-60, 0])
def test_a_lead_without_an_effect_makes_a_locus_and_is_reported(tmp_path, p):
    stats = STATS.copy()
    stats.loc[329, ["beta", "se", "p"]] = np.nan, np.nan, p
    stats.loc[5, ["pos", "beta", "p"]] = np.nan, 12 * stats.se[5], 3.6e-33
    stats.to_csv(path := tmp_path / "gwas.csv", index=False)
    said = []
    given = GWAS | {"sumstats": path, "p_threshold": 1e-30}
    (message,) = jaxstats.finemap(out=tmp_path / "out", **given, say=said.append).message
    assert "rs330, was dropped (no statistic)" in message
    assert any("no position; the strongest is rs6" in line for line in said)


def test_traits_that_are_not_fitted_are_named(tmp_path):
    tall = PEOPLE.height > 0
    people = PEOPLE.assign(
        tall=tall.map({True: "TRUE", False: "false"}).mask(PEOPLE.index == 3, "NA"),
        crp=PEOPLE.height.astype(str).mask(PEOPLE.index == 8, "<0.3"),
        coded=PEOPLE.height.mask(PEOPLE.index.isin([4, 6]), -999),
        town="Oslo",
    )
    people.loc[0, ["height", "tall"]] = np.nan
    people.to_csv(path := tmp_path / "y.csv", index=False)
    given = {"genotypes": GWAS["genotypes"], "phenotypes": path, "regions": "1"}
    loci, said = prepared(**given)
    assert {name: locus.n for name, locus in loci.items()} == {"height": 599, "tall": 598}
    r = np.corrcoef(X[:, 39][~PEOPLE.index.isin([0, 3])], tall.drop([0, 3]))[0, 1]
    assert loci["tall"].variants.z[39] == pytest.approx(r * np.sqrt(596 / (1 - r**2)), rel=1e-4)
    for part in ("crp is not fitted: '<0.3'", "row(s) 5, 7 below", "town is not", "599 of them"):
        assert part in said
    with pytest.raises(ValueError, match="code for a missing value"):
        prepared(**given, trait="coded")
    people[["IID", "coded"]].to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(ValueError, match="-999 in column 'coded'"):
        prepared(**given, covariates=tmp_path / "c.csv")


def test_a_code_is_data_where_it_lies_among_the_data(tmp_path):
    np.savetxt(tmp_path / "a.csv", values := [[-999, 999], [-1500, 800], [20, 3]], delimiter=",")
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.csv"), values)
    np.save(tmp_path / "b.npy", np.array([[0, -127], [2, 1]], np.int8))
    np.testing.assert_array_equal(read_matrix(tmp_path / "b.npy"), [[0, np.nan], [2, 1]])


def test_a_missing_first_number_makes_no_header(tmp_path):
    (tmp_path / "a.csv").write_text(",0.5,0.1\n0.25,1.5,4\n2,3,5\n")
    expected = [[np.nan, 0.5, 0.1], [0.25, 1.5, 4], [2, 3, 5]]
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.csv"), expected)


@pytest.mark.parametrize("ids", [[0.5, -1.25], ["gene", ""]])
def test_genes_without_ids_are_refused(tmp_path, rng, ids):
    places = pd.DataFrame({"#chr": 1, "start": [10, 20], "end": [11, 21], "S1": ids})
    values = pd.DataFrame(rng.normal(size=(2, 30)), columns=[f"S{i + 2}" for i in range(30)])
    places.join(values).to_csv(path := tmp_path / "genes.bed", sep="\t", index=False)
    with pytest.raises(ValueError, match=r"\bID\b"):
        jaxstats.finemap(genotypes=EXAMPLES / "panel.bed", phenotypes=path, out=tmp_path / "out")


def test_resuming_checks_side_files_and_the_report_names_the_input(tmp_path):
    path = shutil.copy(GWAS["sumstats"], tmp_path / "my <gwas>.tsv")
    (metadata := Path(f"{path}-meta.yaml")).write_text("coordinate_system: 1-based\n")
    (regions := tmp_path / "loci.txt").write_text("1 1 9000000\n7 1 100\n")
    given = GWAS | {"sumstats": path, "out": tmp_path / "out", "regions": regions, "coverage": 0.9}
    jaxstats.finemap(**given)
    page = (tmp_path / "out/report.html").read_text()
    assert re.search(r"Made by jaxstats \d", page)
    assert "my &lt;gwas&gt;.tsv</td>" in page
    assert "<td>--coverage</td><td>0.9</td>" in page
    assert "<td>no_overlap</td><td>Of 0 variants" in page
    assert b"chromosome 1 (Mb)" in base64.b64decode(re.search(r'base64,([^"]+)', page)[1])
    metadata.write_text("coordinate_system: 0-based\n")
    with pytest.raises(ValueError, match="another metadata file"):
        jaxstats.finemap(**given)


def test_a_plot_colours_by_ld_and_counts_megabases():
    position, z = np.array([1_000_000, 1_100_000, 1_250_000]), np.array([9.0, 5, 1])
    svg = locus_plot("chr7", position, z, z / 9, np.array([1, 0.5, np.nan]), {})
    dots = {
        c: d.count("M") for d, c in re.findall(r'd="([^"]*)" stroke="(#\w+)" stroke-width="5', svg)
    }
    legend = {label: dots[c] for c, label in re.findall(r'fill="(#\w+)">● r² ([^<]+)', svg)}
    assert legend == {"0–0.2": 0, "0.2–0.4": 0, "0.4–0.6": 1, "0.6–0.8": 0, "0.8–1": 1}
    assert all(f">{text}<" in svg for text in ("1.00", "1.05", "1.25", "chromosome 7 (Mb)"))


def test_every_option_is_typed_on_the_command_and_explained():
    names = {field.name for field in dataclasses.fields(FinemapOptions)}
    assert names == set(FinemapKeywords.__annotations__)
    assert names | {"out", "device", "scheduler"} == set(
        inspect.signature(command.finemap).parameters
    )
    for name in ("finemap", "read_sumstats", "read_ld", "read_genotypes", "harmonise"):
        function = getattr(jaxstats, name)
        arguments = {*inspect.signature(function).parameters} - {"keywords"}
        explained = set(re.findall(r"(?m)^    (\w+): ", inspect.getdoc(function)))
        assert explained == arguments | (names if name == "finemap" else set())
