"""The everyday functions keep what they compile for the next process."""

import os
import subprocess
import sys

_FIT = """
import jax, numpy as np
before, events = dict(jax.config.values), []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
import jaxstats
found = jaxstats.nearest_pd(np.array([[1.0, 2], [2, 1]]))
assert np.allclose(found, 1.5, atol=1e-6) and jax.config.values.items() >= before.items()
print(any("backend_compile" in name for name in events))
"""


def compiles(folder, **variables):
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)} | variables
    return subprocess.check_output([sys.executable, "-c", _FIT], env=environment) == b"True\n"


def test_a_program_is_reused_and_a_damaged_one_replaced(tmp_path):
    assert [compiles(tmp_path), compiles(tmp_path)] == [True, False]
    for path in tmp_path.glob("jaxstats/*.program"):
        path.write_bytes(path.read_bytes()[:-9])
    assert [compiles(tmp_path), compiles(tmp_path)] == [True, False]
    assert compiles(tmp_path, XLA_FLAGS="--xla_cpu_enable_fast_min_max=false")


def test_the_store_can_be_turned_off(tmp_path):
    assert compiles(tmp_path, JAXSTATS_NO_CACHE="1")
    assert not list(tmp_path.iterdir())
