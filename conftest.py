"""Settings and fixtures for the tests, and for the examples in docstrings."""

import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest
import scipy.linalg  # noqa: F401 (it has a BLAS of its own)
import threadpoolctl

from jaxstats.runner.cluster import share_gpus

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Most of the tests' time goes to compiling, so all processes share a cache, at first empty."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(cache.cleanup)
        os.environ["XDG_CACHE_HOME"] = cache.name
    share_gpus()
    gc.set_threshold(100_000)
    threadpoolctl.threadpool_limits(1)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests marked slow.")


def pytest_collection_modifyitems(config, items):
    for item in items:
        mark = item.get_closest_marker("slow")
        if mark and not config.option.slow and (not mark.args or item.callspec.id in mark.args):
            item.add_marker(pytest.mark.skip("needs --slow"))


def pytest_runtest_setup(item):
    """Small programs compile in half the time without LLVM's optimiser, here and in commands."""
    quick = not (item.get_closest_marker("optimised") or item.get_closest_marker("gpu"))
    jax.config.update("jax_disable_most_optimizations", quick)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quick)
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)  # which a command run in this process sets


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(scope="session")
def reference():
    """The folder of answers from susieR, glmnet and others, which the project doesn't ship."""
    if not os.environ.get("JAXSTATS_REFERENCE_DATA"):
        pytest.skip("JAXSTATS_REFERENCE_DATA is not set")
    return Path(os.environ["JAXSTATS_REFERENCE_DATA"])


@pytest.fixture
def cli():
    """Run the command in a fresh process."""
    environment = dict(os.environ)

    def run(*arguments):
        command = [sys.executable, "-m", "jaxstats", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    run.environment = environment
    return run
