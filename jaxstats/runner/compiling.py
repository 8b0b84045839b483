"""Compile whole programs, and say how many copies of one may run at once."""

import re
from typing import Any

import jax

# On a CPU these halve the compile time. Programs made of many small steps run no slower.
_QUICK: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
_BATCHED_LAPACK = re.compile(r'@lapack_.*num_batch_dims = "[1-9]')


def compile_quickly(lowered: jax.stages.Lowered) -> Any:
    """Compile for a CPU with less optimisation, if this version of XLA has the options."""
    try:
        return lowered.compile(_QUICK)
    except jax.errors.JaxRuntimeError as error:
        if "compile option" not in str(error):
            raise
    return lowered.compile()


def may_hang_in_threads(lowered: jax.stages.Lowered) -> bool:
    """Whether copies of a program must run one at a time: see `jaxstats.core.linalg`."""
    return bool(_BATCHED_LAPACK.search(lowered.as_text()))
