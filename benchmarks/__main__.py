"""`python -m benchmarks [SUITE ...]` prints a Markdown table for each suite."""

import compileall
import importlib
import platform
import sys
from pathlib import Path

import jax

from jaxstats.runner.cluster import share_gpus
from jaxstats.runner.pool import core_count

share_gpus()
compileall.compile_dir(Path(__file__).parents[1] / "jaxstats", quiet=1)  # as installing does
suites = sorted(path.stem[6:] for path in Path(__file__).parent.glob("suite_*.py"))
if unknown := set(sys.argv[1:]) - set(suites):
    sys.exit(f"No such suite: {', '.join(unknown)}. Choose from: {', '.join(suites)}.")

print(f"{jax.devices()[0].device_kind}, {core_count()} cores, {platform.machine()}", end=", ")
print(f"Python {platform.python_version()}, JAX {jax.__version__}")
for suite in sys.argv[1:] or suites:
    print(f"\n{suite}\n\n| Work | jaxstats | Peer | Ratio | Note |\n|---|---|---|---|---|")
    for row in importlib.import_module(f"benchmarks.suite_{suite}").run():
        print(row, flush=True)
