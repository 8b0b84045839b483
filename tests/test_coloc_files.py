"""`jaxstats coloc`, on folders that finemap wrote and on tables that are written here."""

import base64
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxstats
from jaxstats.api.colocalisation.pairs import Settings
from jaxstats.pipelines.colocalising.matching import overlapping
from jaxstats.pipelines.colocalising.run import colocalise
from tests.gwas_files import table
from tests.test_coloc import H, enumerated

pytestmark = pytest.mark.end_to_end

EXAMPLES = Path(__file__).parents[1] / "examples"
DEFAULTS = Settings(1e-4, 1e-4, 5e-6, 0.5)
ALLELES = ["effect_allele", "other_allele"]
OTHER_STRAND = dict(zip("ACGT", "TGCA", strict=True))


def locus(name="a", causal=(2,), chrom="1", sign=1, **columns):
    """Return 8 variants, with a signal at each of `causal`. The fourth is A/T."""
    rows = np.arange(8)
    lbf = {f"lbf_variable{k + 1}": 0.0 * rows for k in range(3)}
    lbf |= {f"lbf_variable{k + 1}": 18.0 - 6 * abs(rows - j) for k, j in enumerate(causal)}
    return pd.DataFrame(
        {
            "locus": name,
            "variant_id": [f"rs{j}" for j in rows],
            "chrom": chrom,
            "position": 1000 + 10 * rows,
            "effect_allele": list("ACGAACGT"),
            "other_allele": list("GTATCATC"),
            "z": sign * (1.0 + rows),
            "posterior_mean": sign * 0.1,
        }
        | lbf
        | columns
    )


def write_run(folder, *loci, status="ok"):
    """The columns come in another order than finemap's, and with one more."""
    variants, sets, rows = pd.concat(loci), [], []
    for each in loci:
        name, lbf = each.locus.iloc[0], each.filter(like="lbf_")
        own = [(name, int(k[-1]), each.variant_id[lbf[k].idxmax()]) for k in lbf if lbf[k].any()]
        place = each.chrom.iloc[0], each.position.min(), each.position.max()
        rows.append((name, *place, status, len(each), len(own)))
        sets += own
    tables = {
        "loci": pd.DataFrame(rows, columns="locus chrom start end status variants sets".split()),
        "credible_sets": pd.DataFrame(sets, columns=["locus", "cs", "variant_id"]),
        "variants": variants.drop(columns=list(lbf)),
        "lbf": variants[["locus", "variant_id", *lbf]],
    }
    folder.mkdir(exist_ok=True)
    for name, frame in tables.items():
        frame = frame.assign(later=1).iloc[:, ::-1]
        frame.to_csv(folder / f"{name}.tsv", sep="\t", index=False, na_rep="NA")
    return folder


def compared(folder, first, second):
    runs = write_run(folder / "one", *first), write_run(folder / "two", *second)
    colocalise(*runs, folder / "out", DEFAULTS)
    return table(folder / "out", "signal_pairs")


def swapped(frame, rows):
    frame = frame.copy()
    frame.loc[rows, ALLELES] = frame.loc[rows, ALLELES[::-1]].to_numpy()
    frame.loc[rows, ["z", "posterior_mean"]] *= -1
    return frame


def on_other_strand(frame, rows):
    frame = frame.copy()
    frame.loc[rows, ALLELES] = frame.loc[rows, ALLELES].replace(OTHER_STRAND)
    return frame


def test_the_command_compares_what_finemap_wrote(cli, tmp_path):
    stats = pd.read_csv(EXAMPLES / "gwas.tsv", sep="\t")
    stats.assign(beta=stats.beta.where(stats.chromosome == 1, -stats.beta)).to_csv(
        tmp_path / "other.tsv", sep="\t", index=False
    )
    for name, file in (("one", EXAMPLES / "gwas.tsv"), ("two", tmp_path / "other.tsv")):
        jaxstats.finemap(sumstats=file, genotypes=EXAMPLES / "panel.bed", out=tmp_path / name)
    done = cli(
        "coloc", tmp_path / "one", tmp_path / "two", "--out", tmp_path / "out", "--p12", 1e-5
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "5 pair(s) of signals in 2 pair(s) of loci: 3 with H4" in done.stdout
    found = table(tmp_path / "out", "signal_pairs")
    lbf = [table(tmp_path / name, "lbf").set_index("locus") for name in ("one", "two")]
    for _, row in found.iterrows():
        a, b = (
            lbf[k].loc[row[f"locus{k + 1}"], f"lbf_variable{row[f'cs{k + 1}']}"] for k in (0, 1)
        )
        np.testing.assert_allclose(
            row[H].tolist(), enumerated(a.values, b.values, p12=1e-5), 1e-6, 1e-37
        )
    assert found[found.H4 > 0.9].same_direction.tolist() == [True, True, False]
    assert found[found.H3 > 0.9].same_direction.isna().all()


def test_folders_of_the_first_release_work(reference, tmp_path):
    if not (old := reference.parent / "released/d944b51/finemap").is_dir():
        pytest.skip("the released folders do not lie beside the reference data")
    found, _ = colocalise(old, old, tmp_path, DEFAULTS)
    assert found[found.H4 > 0.9].shared.tolist() == ["rs40", "rs140", "rs330"]
    assert (found.H3 > 0.9).sum() == 2


@given(st.integers(0, 999), st.booleans(), st.sampled_from([1, -1]))
def test_names_order_alleles_and_strand_change_nothing(tmp_path_factory, seed, turned, sign):
    rng, first = np.random.default_rng(seed), locus(causal=(3, 6))
    second = locus("b", (0, 3), "chr1", sign, variant_id=list("stuvwxyz"))
    changed = swapped(second, rng.random(8) < 0.5)
    changed = on_other_strand(changed, np.full(8, turned)).sample(frac=1, random_state=seed)
    found = compared(tmp_path_factory.mktemp("runs"), [first], [changed])
    lbf = [frame.filter(like="lbf_").to_numpy().T[:2] for frame in (first, second)]
    expected = [enumerated(a, b) for b in lbf[1] for a in lbf[0]]
    np.testing.assert_allclose(found[H], expected, 1e-6)
    wanted = {"cs1": 1, "cs2": 2, "lead1": "rs3", "lead2": "v", "shared": "rs3", "position": 1030}
    assert found.loc[2, [*wanted, "same_direction"]].tolist() == [*wanted.values(), sign == 1]


@pytest.mark.parametrize(
    ("second", "direction"),
    [
        (on_other_strand(locus(causal=(2,)), [0, 2]), True),
        (on_other_strand(locus(causal=(3,)), [0, 2]), None),
        (locus(z=np.nan, posterior_mean=np.nan), None),
    ],
    ids=["mixed strands", "A/T among mixed strands", "no effect allele"],
)
def test_a_direction_that_cannot_be_known_is_missing(tmp_path, second, direction):
    (row,) = compared(
        tmp_path, [locus(causal=[second.lbf_variable1.idxmax()])], [second]
    ).itertuples()
    assert (row.H4 > 0.99, row.variants) == (True, 8)
    assert (None if pd.isna(row.same_direction) else row.same_direction) == direction


def test_variants_at_one_site_are_told_apart_by_their_alleles(tmp_path):
    position = [1000, 1000, 1020, 1020, 1040, 1040, 1060, 1070]
    alleles = {
        "effect_allele": "A A A AT A A C G".split(),
        "other_allele": "G C AT A G C T T".split(),
    }
    first = locus(causal=(0,), position=position, **alleles)
    second = first.drop([3, 5]).assign(variant_id=list("abcdef"))
    second.loc[[0, 1, 4, 7], ALLELES] = [["A", "C"], ["A", "G"], ["T", "C"], ["G", "A"]]
    second["lbf_variable1"] = [0, 18, 0, 0, 0, 0]
    (row,) = compared(tmp_path, [first], [second]).itertuples()
    assert (row.variants, row.lead1, row.lead2, row.shared) == (3, "rs0", "b", "rs0")


def test_all_that_is_not_compared_is_listed_with_its_reason(tmp_path):
    first = [locus("a", (2, 6)), locus("none", ()), locus("alone", chrom="2")]
    shifted = locus("other build", position=1001 + 10 * np.arange(8))
    found = compared(tmp_path, first, [locus("b")[:5], shifted, locus("far", chrom="3")])
    little, none = "too little overlap", "too little overlap: no variant in common"
    assert found.reason.fillna("").tolist() == ["", little, none, none]
    assert found.loc[1:, [*H, "shared", "position"]].isna().all(axis=None)
    assert table(tmp_path / "out", "locus_pairs").reason.fillna("").tolist() == [
        *["", "", "locus1 has no set", "locus1 has no set"],
        *["overlaps no locus of RUN2", "overlaps no locus of RUN1"],
    ]
    assert "Not compared, for too little overlap." in (tmp_path / "out/report.html").read_text()
    failed = write_run(tmp_path / "failed", locus(causal=()), status="ld_mismatch")
    pairs, loci = colocalise(tmp_path / "one", failed, tmp_path / "empty", DEFAULTS)
    assert (len(pairs), loci.reason[0]) == (0, "locus2 has the status ld_mismatch")
    assert list(table(tmp_path / "empty", "signal_pairs")) == list(found)


def test_a_chromosome_may_go_by_its_number_or_its_letter(tmp_path):
    found = compared(tmp_path, [locus(chrom="23")], [locus(chrom="chrX")])
    assert found.shared.tolist() == ["rs2"]
    cattle = pd.DataFrame({"chrom": ["23", "X"], "start": 1, "end": 9})
    assert overlapping(cattle[1:], cattle) == [(0, 1)]


def test_a_locus_may_span_the_blocks_in_which_a_file_is_read(tmp_path):
    loci = [locus(f"gene{j}", (j,), note="x" * 90_000) for j in range(7)]
    found = compared(tmp_path, loci, [locus()])
    assert (tmp_path / "one/variants.tsv").stat().st_size > 2**22
    assert found.lead1.tolist() == [f"rs{j}" for j in range(7)]
    assert (found.variants == 8).all()


def test_either_run_may_be_the_larger(tmp_path):
    few, many = [locus("x", (2, 6))], [locus("a", (6,)), locus("b", (2,))]
    (tmp_path / "back").mkdir()
    forth, back = compared(tmp_path, few, many), compared(tmp_path / "back", many, few)
    assert forth.locus2.tolist() == back.locus1.tolist() == ["a", "a", "b", "b"]
    np.testing.assert_allclose(forth[H], back[["H0", "H2", "H1", "H3", "H4"]], 1e-6)


@given(*[st.lists(st.tuples(st.integers(0, 9), st.integers(1, 4)), min_size=1, max_size=5)] * 2)
def test_loci_overlap_when_they_share_a_site(first, second):
    bounds = [np.cumsum(loci, 1) for loci in (first, second)]
    one, other = ([set(range(*row)) for row in rows] for rows in bounds)
    expected = [(i, j) for i, a in enumerate(one) for j, b in enumerate(other) if a & b]
    frames = (pd.DataFrame({"chrom": "1", "start": b[:, 0], "end": b[:, 1] - 1}) for b in bounds)
    assert overlapping(*frames) == expected


def test_names_stay_text_in_the_table_the_page_and_its_plots(tmp_path):
    name = "=<b>&x"
    found = compared(tmp_path, [locus(name)], [locus()])
    page = (tmp_path / "out/report.html").read_text()
    assert found.locus1[0] == f"'{name}"
    assert "<b>" not in page
    (image,) = re.findall(r'base64,([^"]+)', page)
    plot = ElementTree.fromstring(base64.b64decode(image))
    assert f"● {name}, set 1" in list(plot.itertext())
    assert len(plot.findall("{*}circle")) == 3


@pytest.mark.parametrize("name", ["signal_pairs.tsv", "report.html", "manifest.json"])
def test_it_overwrites_nothing_of_the_users(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(ValueError, match="another folder"):
        compared(tmp_path, [locus()], [locus()])
    assert [path.read_text() for path in (tmp_path / "out").glob("[!.]*")] == ["mine"]


def test_a_folder_takes_the_same_comparison_again_and_no_other(tmp_path):
    before = compared(tmp_path, [locus()], [locus()])
    pd.testing.assert_frame_equal(compared(tmp_path, [locus()], [locus()]), before)
    with pytest.raises(ValueError, match="another RUN2"):
        compared(tmp_path, [locus()], [locus(sign=-1)])
    with pytest.raises(ValueError, match="holds a coloc run, not a finemap run"):
        colocalise(tmp_path / "out", tmp_path / "two", tmp_path / "more", DEFAULTS)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("lbf", lambda t: t[:-1], "lbf.tsv lacks rows of b"),
        ("variants", lambda t: t[::-1], "variants.tsv lacks rows of a, or has them out of order"),
        ("lbf", lambda t: t.replace("rs1", "rs9"), "other variants of a"),
        ("lbf", lambda t: t.drop(columns="lbf_variable1"), "lacks Bayes factors of a"),
        ("lbf", lambda t: t.assign(lbf_variable1="x"), "'x' is not a number"),
        ("variants", lambda t: t.drop(columns="position"), "no column position"),
        ("credible_sets", lambda t: t[:1], "lacks sets of b"),
        ("loci", lambda t: t.assign(chrom=""), "no chromosomes"),
        ("loci", lambda t: t.assign(locus="a"), "repeats a locus"),
    ],
)
def test_a_damaged_run_is_named_and_nothing_is_written(tmp_path, file, change, message):
    good = write_run(tmp_path / "good", locus("a"), locus("b"))
    bad = shutil.copytree(good, tmp_path / "bad")
    change(table(bad, file)).to_csv(bad / f"{file}.tsv", sep="\t", index=False)
    with pytest.raises(ValueError, match=message):
        colocalise(good, bad, tmp_path / "out", DEFAULTS)
    assert not (tmp_path / "out").exists()


def test_what_is_no_run_is_refused(tmp_path):
    for folder, message in ((tmp_path, "has no loci.tsv"), (tmp_path / "x", "is not a folder")):
        with pytest.raises(ValueError, match=message):
            colocalise(folder, folder, tmp_path / "out", DEFAULTS)
