"""The user's files, caches and limits."""

import math
import os
import stat
import subprocess
import sys

import pytest
import typer.main
from typer.testing import CliRunner

from jaxstats.api.memory import available_bytes
from jaxstats.cli.main import app
from jaxstats.runner import limits
from jaxstats.runner.compile_cache import private_folder
from jaxstats.runner.files import write_text
from jaxstats.runner.ownership import output_path
from jaxstats.runner.store import claim

_COMPILE = """
from jaxstats.runner.compile_cache import use_jax_cache
use_jax_cache()
import jax
print(jax.jit(lambda x: 2 * x + 1)(3))
"""


def commands(group, words=()):
    for name, command in group.commands.items():
        nested = hasattr(command, "commands")
        yield from commands(command, (*words, name)) if nested else [((*words, name), command)]


def test_every_command_refuses_a_second_value_for_an_option_of_one():
    checked = 0
    for words, command in commands(typer.main.get_command(app)):
        for option in command.params:
            if option.opts[0].startswith("-") and not option.multiple:
                given = [option.opts[0]] + ["1"] * (not option.is_flag)
                done = CliRunner().invoke(app, [*words, *given, *given])
                assert (done.exit_code, "is given 2 times" in done.output) == (2, True)
                checked += 1
    assert checked > 40
    twice = "finemap --out x --column beta=A --column beta=B".split()
    assert "given twice" in str(CliRunner().invoke(app, twice).exception)


@pytest.mark.parametrize("name", ["manifest.json", "report.html", ".lock"])
def test_a_run_leaves_a_folder_with_others_files_as_it_is(tmp_path, name):
    (tmp_path / name).write_text('{"name": "my app"}')
    with pytest.raises(ValueError, match=name), claim(tmp_path, "study", {}, {}, ["report.html"]):
        pass
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        name: '{"name": "my app"}'
    }


def test_only_a_runs_own_leftovers_are_removed(tmp_path):
    for name in (".partial-0123abcd-loci.tsv", ".partial-thoughts"):
        (tmp_path / name).write_text("text")
    with claim(tmp_path, "study", {}, {}, []):
        assert [path.name for path in tmp_path.glob(".partial*")] == [".partial-thoughts"]


def test_a_rewritten_file_keeps_its_permissions_and_its_link(tmp_path):
    (target := tmp_path / "private.tsv").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link.tsv").symlink_to(target)
    write_text(link, "new")
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)
    assert link.is_symlink()


def test_an_output_replaces_only_an_earlier_output(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for text in ("first", "second"):
        with output_path(path := tmp_path / "clean.csv") as scratch:
            scratch.write_text(text)
    assert path.read_text() == "second"
    for mine in (path, tmp_path / "mine.csv"):
        mine.write_text("my notes")
        with pytest.raises(ValueError, match="no record"), output_path(mine):
            pass
        assert mine.read_text() == "my notes"


def test_the_cache_is_closed_to_other_users(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    private_folder("jaxstats").chmod(0o777)
    assert stat.S_IMODE(private_folder("jaxstats").stat().st_mode) == 0o700
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert private_folder("jaxstats") is None


def test_a_damaged_compile_cache_heals(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}

    def run():
        given = {"env": environment | {"XDG_CACHE_HOME": str(tmp_path)}, "capture_output": True}
        done = subprocess.run([sys.executable, "-c", _COMPILE], **given, text=True)
        assert (done.stdout, "cache" in done.stderr) == ("7\n", False)
        return {path: path.read_bytes() for path in tmp_path.glob("jaxstats/*-cache")}

    whole = run()
    assert whole
    for path, content in whole.items():
        path.write_bytes(content[:20])
    healed = run()
    assert healed.keys() == whole.keys()
    assert all(len(healed[path]) > len(content) / 2 for path, content in whole.items())


@pytest.mark.parametrize(
    ("membership", "files", "cores", "room"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "150000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "1000",
                "job/memory.current": "700",
                "job/memory.stat": "anon 500\ninactive_file 200",
                "job/step/memory.max": "max",
            },
            1.5,
            500,
        ),
        (
            "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc",
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "100",
            },
            0.5,
            900,
        ),
        (
            "1:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1"},
            math.inf,
            math.inf,
        ),
    ],
)
def test_a_containers_limits(tmp_path, monkeypatch, membership, files, cores, room):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    assert (limits.cpu_quota(), limits.memory_room()) == (cores, room)
    assert available_bytes() <= room
