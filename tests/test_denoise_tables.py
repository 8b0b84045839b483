"""`jaxstats denoise` on tables: the same answer as the function, in the file's own layout."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from jaxstats import half_sibling
from jaxstats.cli.main import app
from jaxstats.io.tables import read_table, write_table

pytestmark = pytest.mark.end_to_end

NAMES = list("abcdefghij")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def weights(rng):
    values = 80 + 10 * rng.normal(size=(20, 10)) + 20 * rng.normal(size=(20, 1))
    return pd.DataFrame(values.round(2), pd.RangeIndex(1, 21, name="week"), NAMES)


def denoise(line):
    """Run the command in this process, which has the model compiled, and return what it says."""
    done = CliRunner().invoke(app, ["denoise", *line.split()], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_the_command_writes_table_plot_and_diagnostics(cli, weights, tmp_path):
    weights.to_csv("in.csv")
    line = "denoise in.csv --out out.csv --method mean --plot p.png --diagnostics d.tsv"
    assert "Carried through, not used as series: 'week'" in cli(*line.split()).stdout
    expected = half_sibling(weights, method="mean")
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col="week"), expected.signal)
    np.testing.assert_allclose(pd.read_csv("d.tsv", sep="\t").noise_after, expected.signal.std())
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    failed = cli("denoise", "absent.csv", "--out", "out.csv")
    assert failed.returncode == 1
    assert "absent.csv: No such file" in failed.stderr


SAVED_AS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "   "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "upper case": str.upper,
    "title": lambda text: "Weights, spring 2024\n\n" + text,
    "padded title": lambda text: "Weights" + "," * 10 + "\n" + text,
    "empty rows": lambda text: text.replace("\n7,", "\n\n" + "," * 10 + "\n  \n7,"),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "unknown name for time": lambda text: text.replace("week", "Woche"),
    "row names from R": lambda text: text.replace("week,", ""),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_result(form, weights, tmp_path):
    (tmp_path / "in.csv").write_bytes(SAVED_AS[form](weights.to_csv()).encode())
    denoise("in.csv --out out.csv")
    source, out = read_table(tmp_path / "in.csv"), read_table(tmp_path / "out.csv")
    assert (out.names, out.separator, out.decimal) == (
        source.names,
        source.separator,
        source.decimal,
    )
    np.testing.assert_allclose(out.numbers(out.names), half_sibling(weights).signal.reset_index())


def test_times_labels_flags_and_errors_come_back_as_written(weights):
    carried = pd.DataFrame(
        {
            "mjd": [f"{58168 + week**2 / 1000:.7f}" for week in weights.index],
            "sample_id": [f"{week * 7 % 23:03}" for week in weights.index],
            "note": ["", 'said "no", twice'] * 10,
            "fasting": ["0", "1"] * 10,
            "a_err": weights.a.abs().astype(str).tolist(),
        },
        weights.index,
    )
    shuffled = carried.join(weights).sample(frac=1, random_state=0)
    shuffled.to_csv("in.csv", index=False)
    denoise("in.csv --out out.csv")
    out = pd.read_csv("out.csv", dtype=str, keep_default_na=False).set_index(shuffled.index)
    assert out[carried.columns].sort_index().to_dict() == carried.to_dict()
    np.testing.assert_allclose(out[NAMES].sort_index().astype(float), half_sibling(weights).signal)


def test_a_long_table_with_gaps_keeps_its_rows(weights):
    weights.index = pd.date_range("2024-01-07", periods=20, freq="W", name="date")
    weights.iloc[0, 0] = weights.iloc[5, 2] = np.nan
    long = weights.melt(var_name="person", value_name="kg", ignore_index=False).iloc[1:]
    long.to_csv("in.tsv", sep="\t", date_format="%d.%m.%Y")
    assert "long layout, 10 series of 20 points" in denoise("in.tsv --out out.tsv --method mean")
    out = pd.read_csv("out.tsv", sep="\t")
    assert out.person.tolist() == long.person.tolist()
    np.testing.assert_allclose(out.kg, half_sibling(weights, method="mean").signal.melt().value[1:])


def test_parquet_keeps_its_index_and_types(weights):
    counts = weights.round().astype("Int64").set_index(pd.date_range("2024", periods=20, tz="UTC"))
    counts.assign(site=pd.Categorical(["x", "y"] * 10)).to_parquet("in.parquet")
    denoise("in.parquet --out out.parquet")
    out = pd.read_parquet("out.parquet")
    assert out.index.equals(counts.index)
    assert out.site.dtype == "category"
    np.testing.assert_allclose(out[NAMES], half_sibling(counts).signal)


def test_genes_in_rows_are_series_and_bed_groups_them_by_chromosome(weights):
    genes = weights.T.add_prefix("S").rename_axis("gene_id").reset_index()
    genes.to_csv("in.csv", index=False)
    denoise("in.csv --out out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col=0).T, half_sibling(weights).signal)

    places = pd.DataFrame({"#chr": np.arange(10) // 5 + 1, "start": range(10), "end": range(1, 11)})
    places.join(genes).to_csv("in.bed.gz", sep="\t", index=False)
    denoise("in.bed.gz --out out.bed.gz")
    out = pd.read_csv("out.bed.gz", sep="\t")
    pd.testing.assert_frame_equal(out.iloc[:, :3], places)
    expected = half_sibling(weights, groups=places["#chr"].to_numpy()).signal
    np.testing.assert_allclose(out.iloc[:, 4:].T, expected)


def test_target_groups_protect_mask_and_errors_reach_the_model(weights, rng):
    dose, sd, arms = rng.normal(size=20), rng.uniform(1, 3, 20), np.arange(10) // 3
    dated = weights.set_index(pd.date_range("2024-01-01 12:00", periods=20, name="date"))
    dated.assign(dose=dose, sd=sd).to_csv("in.csv")
    pd.Series(arms, NAMES)[::-1].to_csv("arms.csv", header=False)
    pd.DataFrame({"DOSE": dose}, dated.index)[::-1].T.to_csv("covariates.csv")
    options = {"protect": dose, "weights": sd**-2, "mask": weights.index.isin([3, 4])}
    expected = half_sibling(
        weights.a, weights[NAMES[3:]].to_numpy(), method="ols", **options
    ).signal
    line = (
        "in.csv --out out.csv --method ols --target A --groups arms.csv --protect dose --errors sd"
    )
    for more in (
        "--mask 2024-01-03:2024-01-04",
        "--mask 2024-01-03T00:00:2024-01-04T13:00 --covariates covariates.csv --keep dose",
    ):
        denoise(f"{line} {more}")
        out = pd.read_csv("out.csv")
        np.testing.assert_allclose(out.a, expected)
        np.testing.assert_array_equal(out[NAMES[1:]], weights[NAMES[1:]])


def test_a_column_in_other_units_does_not_erase_its_source(weights):
    weights.assign(a_lb=(2.20462 * weights.a).round(1)).to_csv("in.csv")
    with pytest.warns(UserWarning, match="'a_lb' is a copy of 'a'"):
        denoise("in.csv --out out.csv")
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out[NAMES], half_sibling(weights).signal)
    np.testing.assert_allclose(out.a_lb, 2.20462 * out.a, atol=0.2)


def test_counts_shared_causes_effects_and_factors_reach_the_model(weights):
    counts, known = weights.round().clip(0), {"arm": ["old", "new"] * 10, "heat": np.arange(20) % 7}
    counts.assign(**known).to_csv("in.csv")
    line = "--family poisson --protect arm --shared heat --effects e.csv --factors f.csv"
    denoise(f"in.csv --out out.csv {line}")
    arm = pd.Series(known["arm"], counts.index, name="arm")
    fit = half_sibling(counts, family="poisson", protect=arm, shared=known["heat"])
    np.testing.assert_allclose(pd.read_csv("out.csv")[NAMES], fit.signal)
    pd.testing.assert_frame_equal(pd.read_csv("e.csv", index_col=[0, 1]), fit.effects)
    assert fit.effects.index[0] == ("a", "arm=old")
    np.testing.assert_allclose(pd.read_csv("f.csv", index_col="week"), fit.factors)


def test_text_that_a_spreadsheet_would_run_stays_text(weights):
    weights.rename(columns={"a": "=1+1"}).assign(note="@SUM(A1)", start=-5).to_csv("in.csv")
    denoise("in.csv --out out.csv")
    out = pd.read_csv("out.csv")
    assert (out.columns[1], out.note[0], out.start[0]) == ("'=1+1", "'@SUM(A1)", -5)


LONG = "week,who,kg\n" + "".join(
    f"{w},{p},{w * 7 % 5}.{i}\n" for w in range(5) for i, p in enumerate("xyz")
)


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda text: "", "", "holds no table"),
        (lambda text: text.split("\n", 1)[1], "", "not with a header"),
        (lambda text: text.replace(",b,", ",a,"), "", "2 columns named 'a'"),
        (lambda text: text[:-30], "", r"field\(s\), but the header has 11"),
        (
            lambda text: re.sub(r"\n3,[^,]+", "\n3,#DIV/0!", text),
            "",
            "'#DIV/0!' in column 'a', row 3",
        ),
        (lambda text: re.sub(r"(\n\d+,[^,]+)", r"\1 kg", text), "", "kg' in column 'a'"),
        (lambda text: text.replace("\n20,", "\nTotal,"), "", "looks like a summary"),
        (lambda text: "t;a;b\n1;1,200;3,400\n2;5,600;7,800\n", "", "decimals or thousands"),
        (lambda text: LONG + "4,z,1.5\n", "--series who", "several rows for week '4' and who 'z'"),
        (lambda text: LONG.replace("2,x", "2,X"), "", "two letter cases"),
        (
            lambda text: re.sub(
                r"\n(\d+),", lambda m: f"\n1/{int(m[1]) % 12 + 1}/{2000 + int(m[1])},", text
            ),
            "--mask 1:2",
            "day from month",
        ),
        (str, "--mask 30:40", "covers no row: week runs from 1"),
        (str, "--mask soon", "not a stretch of week"),
        (str, "--target z", "has no series 'z'"),
        (str, "--aperture 1,1", "does not apply to a table"),
        (str, "--effects e.csv", "needs --protect"),
        (str, "--out in.csv", "would be lost"),
        (str, "--out out.xlsx", "end the name of a table"),
        (str, "--plot nowhere/p.png", "folder that exists"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(edit, options, message, weights, tmp_path):
    (tmp_path / "in.csv").write_text(edit(weights.to_csv()))
    with pytest.raises(ValueError, match=message):
        denoise(f"in.csv {options}" + " --out out.csv" * ("--out" not in options))
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "é,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "damaged"),
        ("a.parquet", b"a,b\n1,2\n", "damaged"),
    ],
)
def test_unreadable_bytes_are_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / name)


@given(
    st.lists(st.floats(allow_infinity=False), min_size=3, max_size=9),
    st.sampled_from(["a.csv", "a.tsv.gz", "a.parquet"]),
)
def test_numbers_survive_writing_exactly(tmp_path_factory, values, name):
    folder = tmp_path_factory.mktemp("table")
    (folder / "in.csv").write_text("id,x\n" + "007,0\n" * len(values))
    write_table(read_table(folder / "in.csv").with_numbers(["x"], np.c_[values]), folder / name)
    table = read_table(folder / name)
    np.testing.assert_array_equal(table.numbers(["x"])[:, 0], values)
    assert set(table.text("id")) == {"007"}


@pytest.mark.parametrize("option", ["--out", "--diagnostics"])
def test_only_its_own_output_is_replaced(weights, tmp_path, option):
    weights.to_csv("in.csv")
    (tmp_path / "mine.csv").write_text("precious")
    line = f"in.csv --method mean {option} {{}}" + " --out out.csv" * (option != "--out")
    with pytest.raises(ValueError, match="no record of writing"):
        denoise(line.format("mine.csv"))
    assert (tmp_path / "mine.csv").read_text() == "precious"
    assert denoise(line.format("new.csv")) == denoise(line.format("new.csv"))
