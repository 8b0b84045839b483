import re

import pytest
from typer.testing import CliRunner

import jaxstats
from jaxstats.cli.main import app
from jaxstats.study.catalog import bundled

FIVE = bundled()["susie-five-variable"].read_text()


@pytest.fixture
def edited(tmp_path):
    def write(old, new):
        assert old in FIVE
        path = tmp_path / "mine.toml"
        path.write_text(FIVE.replace(old, new))
        return path

    return write


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('projection = "nearest_pd"', "", "data.correlation: the matrix is indefinite"),
        ("noise_sd", "noise_std", "data.noise_std: unknown key. Did you mean noise_sd?"),
        ("min_abs_corr", "min_abs_cor", "methods.susie.options: min_abs_cor is not"),
        ("L = 2", "coverage = 95", "options: coverage must be a probability"),
        ("n = 600", 'n = "600"', "data.n: Input should be a valid integer"),
        ("noise_sd = 3", "noise_sd = nan", "data.noise_sd"),
        ("[1.00, 0.92,", "[1.00, 0.29,", "symmetric. Check row 1, column 2"),
        ("[0, 1, 1, 0, 0]", "[0, 1, 1, 0]", "data.effects: there are 4, for 5 variables"),
        ('model = "susie"', 'model = "SuSiE"', "methods.susie.model: 'SuSiE' is unknown. Did"),
        ('"power"', '"powr"', "methods.susie.statistics[2]: 'powr' is unknown"),
        ("variable = 5", "variable = 6", "methods.susie.joins: variables are numbered from 1 to 5"),
        ('"(2) (3)" =', '"(2) 3" =', "published.counts: '(2) 3' is not a list of sets"),
        ('"x5 joins (1,2)"', '"x5 join (1,2)"', "x5 join (1,2)"),
        ("[data]", "[dat]", "dat: unknown key. Did you mean data?"),
        ("[data]", "[data", "not valid TOML"),
    ],
)
def test_a_faulty_declaration_names_the_field(edited, old, new, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        jaxstats.run_study(edited(old, new), replicates=10)


def test_unconverged_replicates_are_counted_and_still_scored(edited):
    result = jaxstats.run_study(edited("L = 2", "L = 2\nmax_iter = 9"), replicates=300)
    (method,) = result.summary["conditions"][0]["methods"]
    assert 0 < method["unconverged"] < 300
    assert result.credible_sets["count"].sum() == 300


def test_failed_replicates_are_counted_and_find_nothing(edited):
    result = jaxstats.run_study(edited("noise_sd = 3", "noise_sd = 1e200"), replicates=300)
    assert result.credible_sets.set_index("sets")["count"]["failed"] == 300
    assert result.statistics.set_index("statistic").estimate["power"] == 0
    assert "failed 300 times" in str(result)


def test_the_command_reports_mistakes_plainly(cli, edited):
    listed = CliRunner().invoke(app, ["study", "list"]).stdout
    assert all(name in listed for name in bundled())
    for arguments, message in (
        (["susie-five"], "Did you mean susie-five-variable?"),
        (["susie-five-variable", "--replicates", "0"], "replicates must be"),
    ):
        with pytest.raises(ValueError, match=re.escape(message)):
            CliRunner().invoke(app, ["study", "run", *arguments], catch_exceptions=False)
    done = cli("study", "run", edited("effects", "efects"))
    assert done.returncode == 1
    assert "mine.toml: data.efects" in done.stderr
