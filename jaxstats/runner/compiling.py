"""Compile whole programs, and say how many copies of one may run at once."""

import re
from typing import Any

import jax

from jaxstats.runner.pool import core_count

# On a CPU these halve the compile time. Programs made of many small steps run no slower.
_QUICK: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
_BATCHED_LAPACK = re.compile(r'@lapack_.*num_batch_dims = "[1-9]')


def compile_quickly(lowered: jax.stages.Lowered) -> Any:
    """Compile with less optimisation, where this version of XLA has the options for it."""
    if jax.default_backend() == "cpu":
        try:
            return lowered.compile(_QUICK)
        except jax.errors.JaxRuntimeError as error:
            if "compile option" not in str(error):
                raise
    return lowered.compile()


def safe_thread_count(lowered: jax.stages.Lowered) -> int:
    """One thread per core, unless that could hang: see `jaxstats.core.linalg`."""
    return 1 if _BATCHED_LAPACK.search(lowered.as_text()) else core_count()
