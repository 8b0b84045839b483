"""What installing and importing the package gives."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxstats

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
    code = (
        "import jaxstats as j; print(j.__file__, j.run_study('susie-five-variable', replicates=9))"
    )
    printed = python("-c", code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert str(site) in printed
    assert "(2) (3)" in printed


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
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_manual_runs_and_its_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for language, code in re.findall(r"```(python|toml)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif name := re.match(r"# (\S+\.toml)\n", code):  # a file that the page goes on to use
            Path(name[1]).write_text(code)
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
