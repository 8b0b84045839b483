"""`finemap --joint`: pairing the files, aligning their alleles, and what a run writes."""

from pathlib import Path

import bed_reader
import numpy as np
import pandas as pd
import pytest

import jaxstats
from jaxstats.core.ibss.joint.patterns import trait_weights
from jaxstats.pipelines.finemapping import fitting
from jaxstats.pipelines.finemapping.joint import JointRun, learn_mixture
from jaxstats.pipelines.finemapping.joint_inputs import split_inputs
from jaxstats.pipelines.finemapping.loci import Refusal

pytestmark = pytest.mark.end_to_end

FOLDER = Path(__file__).parents[1] / "examples/joint"
NORTH, SOUTH, LDL, HDL = (FOLDER / f"{name}.tsv" for name in ("north", "south", "ldl", "hdl"))
PANELS = [FOLDER / "north.bed", FOLDER / "south.bed"]
ANCESTRIES = {"joint": "ancestries", "sumstats": [NORTH, SOUTH], "genotypes": PANELS}
TRAITS = {"joint": "traits", "sumstats": [LDL, HDL], "genotypes": PANELS[0]}
ALLELES = ["effect_allele", "other_allele"]


def read(path):
    return pd.read_csv(path, sep="\t")


def written(table, path):
    table.to_csv(path, sep="\t", index=False)
    return path


def planned(keywords):
    return JointRun.of(split_inputs(keywords), lambda _: None)


def z_of(path, alleles):
    """Return a file's z for these alleles, by ID."""
    table = read(path).set_index("rsid").reindex(alleles.index)
    return table.beta / table.standard_error * np.where(table.effect_allele == alleles, 1, -1)


@pytest.mark.parametrize("other_strand", [False, True])
def test_ancestries_count_one_allele_whatever_their_files_and_panels_do(tmp_path, other_strand):
    south = read(SOUTH)
    if other_strand:
        south[ALLELES] = south[ALLELES].map(dict(zip("ACGT", "TGCA", strict=True)).get)
    files = [NORTH, written(south[::-1], tmp_path / "south.tsv")]
    prepared = planned(ANCESTRIES | {"sumstats": files}).plan().task(0)()
    variants, locus = prepared.variants.set_index("variant_id"), prepared.locus
    counted = variants.effect_allele.where(variants.sign > 0, variants.other_allele)
    assert locus.z.notna().sum().tolist() == [200, 171]
    for k, (file, panel) in enumerate(zip([NORTH, SOUTH], PANELS, strict=True)):
        np.testing.assert_allclose(locus.z.iloc[:, k], z_of(file, counted), atol=1e-6)
        with bed_reader.open_bed(panel) as bed:
            X = bed.read(dtype="float64") * np.where(bed.allele_1 == counted[bed.sid], 1, -1)
            rows = variants.index.get_indexer(bed.sid)
        np.testing.assert_allclose(locus.R[k][np.ix_(rows, rows)], np.corrcoef(X.T), atol=1e-5)


def test_a_trait_that_lacks_variants_leaves_them_missing(tmp_path):
    short = written(read(LDL)[10:], tmp_path / "short.tsv")
    locus = planned(TRAITS | {"sumstats": [short, HDL]}).plan().task(0)().locus
    with bed_reader.open_bed(PANELS[0]) as bed:
        counted, X = pd.Series(bed.allele_1, bed.sid), bed.read(dtype="float64")
    np.testing.assert_allclose(locus.z, np.c_[z_of(short, counted), z_of(HDL, counted)], atol=1e-6)
    np.testing.assert_allclose(locus.R.to_numpy(), np.corrcoef(X.T), atol=1e-5)


def test_a_run_of_traits_finds_the_opposed_effect_and_resumes(tmp_path, monkeypatch):
    jaxstats.finemap(out=tmp_path, **TRAITS)
    sharing = read(tmp_path / "sharing.tsv")
    opposed = sharing[sharing.lead == "rs40"]
    sign = np.sign(z_of(LDL, opposed.set_index("lead").effect_allele).iloc[0])
    np.testing.assert_allclose(opposed["mean"] * sign, [0.27, -0.27], atol=0.08)
    assert sorted(sharing.groupby("cs").acts.agg(list)) == [[True, False], [True, True]]
    variants = read(tmp_path / "variants.tsv").set_index("variant_id")
    np.testing.assert_allclose(variants.z_hdl, z_of(HDL, variants.effect_allele), atol=1e-5)
    # The noise has the correlation 0.6, and the effects take it to about 0.47.
    assert read(tmp_path / "residual_correlation.tsv").hdl[0] == pytest.approx(0.47, abs=0.08)
    given = {"residual_correlation": tmp_path / "residual_correlation.tsv"}
    np.testing.assert_allclose(
        planned(TRAITS | given).correlation, planned(TRAITS).correlation, atol=1e-6
    )

    before = {path.name: path.read_bytes() for path in tmp_path.glob("*.tsv")}
    next(tmp_path.rglob("loci/*.parquet")).unlink()
    calls, fit_loci = [], fitting.fit_loci
    monkeypatch.setattr(fitting, "fit_loci", lambda loci: calls.append(1) or fit_loci(loci))
    jaxstats.finemap(out=tmp_path, **TRAITS)
    assert len(calls) == 1
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.tsv")} == before
    changed = written(read(HDL)[1:], tmp_path / "hdl.txt")
    with pytest.raises(ValueError, match="--sumstats of input 2"):
        jaxstats.finemap(out=tmp_path, **TRAITS | {"sumstats": [LDL, changed]})


def test_the_learnt_weights_approach_the_true_ones(rng):
    default, true = trait_weights(2), np.array([0.05, 0.05, 0.1, 0.1, 0.1, 0.5, 0.1])
    seen = 2 * rng.choice(7, 3000, p=true) + rng.normal(size=3000)
    posteriors = default * np.exp(-((seen[:, None] - 2 * np.arange(7)) ** 2) / 2)
    learnt = learn_mixture(posteriors / posteriors.sum(1, keepdims=True), 2)
    np.testing.assert_allclose(learnt, true, atol=0.03)
    np.testing.assert_allclose(learn_mixture([], 2), default)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (ANCESTRIES | {"genotypes": PANELS[0]}, "south.tsv has no --genotypes"),
        (ANCESTRIES | {"genotypes": [*PANELS, "third.bed"]}, "third.bed has no --sumstats"),
        (ANCESTRIES | {"sumstats": [NORTH, NORTH]}, "north.tsv is given twice"),
        (ANCESTRIES | {"joint": None}, "Add --joint"),
        (ANCESTRIES | {"residual_correlation": LDL}, "goes with --joint traits"),
        (TRAITS | {"sumstats": LDL}, "two or more"),
        (TRAITS | {"panel_size": [500, 600]}, "share one panel"),
    ],
)
def test_inputs_that_do_not_pair_up_are_named(tmp_path, keywords, message):
    with pytest.raises(ValueError, match=message):
        jaxstats.finemap(out=tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()


def test_another_genome_build_is_named(tmp_path):
    def moved(path):
        table = read(path).eval("base_pair_location = base_pair_location + 1")
        return written(table, tmp_path / "moved.tsv")

    with pytest.raises(Refusal, match=r"moved\.tsv: .* genome build"):
        planned(ANCESTRIES | {"sumstats": [NORTH, moved(SOUTH)]}).plan().task(0)()
    with pytest.raises(ValueError, match=r"moved\.tsv share 0 null variants"):
        planned(TRAITS | {"sumstats": [LDL, moved(HDL)]})
