"""What installing and importing the package gives."""

import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
import typing
import zipfile
from pathlib import Path

import grimp
import jax
import numpy as np
import pytest
from packaging.requirements import Requirement

import jaxstats
from jaxstats.cli.main import app
from jaxstats.core.docstrings import entries
from jaxstats.core.ibss.options import SusieKeywords

pytestmark = pytest.mark.end_to_end
ROOT = Path(__file__).parents[1]


def python(*arguments, **keywords):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_runs_a_bundled_study_outside_the_checkout(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["jaxstats"]
    assert (site / "jaxstats/py.typed").exists()
    assert (site / "jaxstats/study/template.toml").exists()
    code = (
        "import jaxstats as j; print(j.__file__, j.run_study('susie-five-variable', replicates=9))"
    )
    printed = python("-c", code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert str(site) in printed
    assert "(2) (3)" in printed


def test_a_missing_extra_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match=r'pip install "\.\[cluster\]"'):
        jaxstats.run_study("susie-five-variable", scheduler="tcp://127.0.0.1:1")


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/api.md").read_text()
    for name in [*jaxstats.__all__, *jaxstats.core.__all__]:
        assert re.search(rf"`(jaxstats\.)?{name}\b", reference), name
        assert (getattr(jaxstats, name, None) or getattr(jaxstats.core, name)).__doc__


def test_the_locks_cover_the_dependencies_with_hashes_and_no_addresses():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for flavour in ("cpu", "cuda"):
        lock = (ROOT / f"docker/requirements-{flavour}.txt").read_text()
        pinned = dict(re.findall(r"(?m)^([\w.-]+)==(\S+).* \\\n +--hash", lock))
        assert "://" not in lock
        assert ("jax-cuda12-plugin" in pinned) == (flavour == "cuda")
        for needed in map(Requirement, project["dependencies"]):
            assert pinned[needed.name] in needed.specifier


@pytest.mark.parametrize(
    "command",
    [
        "study run susie-five-variable --replicates 99",
        "finemap --sumstats examples/gwas.tsv --genotypes examples/panel",
        "denoise examples/weights.csv",
    ],
)
@pytest.mark.slow("denoise examples/weights.csv", "study run susie-five-variable --replicates 99")
def test_a_second_run_compiles_nothing(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(ROOT)
    monkeypatch.setitem(cli.environment, "JAX_EXPLAIN_CACHE_MISSES", "1")
    monkeypatch.setitem(cli.environment, "JAX_LOG_COMPILES", "1")
    monkeypatch.setitem(cli.environment, "XDG_CACHE_HOME", str(tmp_path))
    runs = [cli(*command.split(), "--out", tmp_path / f"{run}.csv") for run in range(2)]
    assert [run.returncode for run in runs] == [0, 0]
    sign = "PERSISTENT COMPILATION CACHE MISS" if "study" in command else "XLA compilation"
    assert [sign in run.stderr for run in runs] == [True, False]


def test_info_names_the_versions_and_devices(cli):
    printed = cli("info").stdout
    assert all(word in printed for word in (jax.__version__, jax.default_backend(), "float64"))


def test_the_command_line_starts_without_heavy_imports():
    code = "import sys, jaxstats.cli.main; print({'jax', 'numpy', 'pandas'} & set(sys.modules))"
    assert python("-c", code).strip() == "set()"


def test_everyday_functions_leave_the_precision_alone():
    assert jaxstats.nearest_pd(np.eye(2, dtype=np.float32)).dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_everyday_functions_send_tracers_to_the_core():
    with pytest.raises(TypeError, match=r"jaxstats\.core"):
        jax.jit(jaxstats.nearest_pd)(np.eye(2))


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda p: p.name
)
def test_the_manual_runs_and_its_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for language, code in re.findall(r"```(python|toml|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh":  # a block marked "console" needs more than this machine has
            for line in re.findall(r"(?m)^jaxstats (.*)", code):
                app(shlex.split(line, comments=True), standalone_mode=False)
        elif name := re.match(r"# (\S+\.toml)\n", code):  # a file that the page goes on to use
            Path(name[1]).write_text(code)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w ]", "", h).lower().replace(" ", "-") for h in headings]


def public_functions():
    for module in (jaxstats, jaxstats.core):
        for value in (getattr(module, name) for name in module.__all__):
            members = vars(value).items() if inspect.isclass(value) else [("", value)]
            members = [(name, getattr(f, "__func__", f)) for name, f in members]
            yield from (f for name, f in members if inspect.isfunction(f) and name[:1] != "_")


def test_help_explains_every_argument():
    for function in public_functions():
        wanted = set(inspect.signature(function).parameters) - {"self", "cls"}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                (keywords,) = typing.get_args(parameter.annotation)
                wanted = wanted - {name} | set(keywords.__annotations__)
        assert wanted <= set(entries(function)), function


def test_the_typed_keywords_are_the_options():
    assert set(SusieKeywords.__annotations__) == set(jaxstats.core.SusieOptions.__annotations__)


@pytest.mark.slow
def test_a_users_type_checker_sees_the_fit_and_a_misspelt_option(tmp_path):
    (tmp_path / "user.py").write_text(
        "import numpy as np, pandas as pd, jaxstats\n"
        "X = np.random.default_rng().normal(size=(9, 3))\n"
        "reveal_type(jaxstats.susie(X, X[:, 0] + 1, L=2).sets)\n"
        "reveal_type(jaxstats.susie_rss(pd.DataFrame(X), jaxstats.LD(X), 9))\n"
        "reveal_type(jaxstats.core.susie(X, X[0]).pip)\n"
        "jaxstats.susie(X, [1.0], coverag=0.9)\n"
        "jaxstats.core.susie_rss(X, X, estimate_prior_method='em')\n"
    )
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    lines = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.splitlines()
    for number, shown in enumerate(["CredibleSet", "SusieFits", "Array", "error", "error"], 3):
        assert shown in next(line for line in lines if f"user.py:{number}:" in line)


def test_no_module_imports_itself_by_a_detour():
    graph = grimp.build_graph("jaxstats", cache_dir=None)
    for module in graph.modules:
        for imported in graph.find_modules_directly_imported_by(module):
            assert not graph.chain_exists(imported, module), (module, imported)
