"""Optional dependencies."""

import importlib
from typing import Any


def require_extra(extra: str, module: str) -> Any:
    """Import a module of an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(
            f"This needs {module.partition('.')[0]}, from the {extra} extra. "
            f'In a clone of jaxstats, run: pip install ".[{extra}]"'
        ) from None
