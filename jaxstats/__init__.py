"""SuSiE and half-sibling regression in JAX.

The functions here check their input, compute in float64 and return NumPy.
Their twins in `jaxstats.core` are for `jit`, `vmap` and `grad`.
"""

import importlib
import re
from pathlib import Path
from typing import Any

# Resolved on first use, so that the command line starts without importing JAX.
_STUB = Path(__file__).with_suffix(".pyi").read_text()
_HOME_OF = {name: home for home, name in re.findall(r"from (\S+) import (\w+) as", _STUB)}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'jaxstats' has no attribute {name!r}")
    if name == "core":
        return importlib.import_module("jaxstats.core")
    value = globals()[name] = getattr(importlib.import_module(_HOME_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
