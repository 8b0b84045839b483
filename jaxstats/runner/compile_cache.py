"""Keep compiled programs between processes, in a folder that only their user can write."""

import contextlib
import glob
import os
import re
import stat
import warnings
from pathlib import Path
from typing import Any

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_UNREADABLE = "Error reading persistent compilation cache entry for '([^']+)'"


def private_folder(name: str) -> Path | None:
    """Return a folder in the user's cache, unless it can't be written or is someone else's."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / name
        folder.mkdir(0o700, parents=True, exist_ok=True)
        found = folder.stat()
        if hasattr(os, "geteuid") and found.st_uid != os.geteuid():
            return None
        if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            folder.chmod(0o700)
    except (OSError, RuntimeError):  # a read-only or missing home
        return None
    return folder if os.access(folder, os.W_OK) else None


def cache_folder() -> Path | None:
    """Return where compiled programs are kept, unless the user has turned that off."""
    return None if os.environ.get("JAXSTATS_NO_CACHE", "0") != "0" else private_folder("jaxstats")


def use_jax_cache() -> None:
    """Turn on JAX's own cache, which serves studies, through the variables that it reads on import.

    JAX warns of a damaged entry and compiles again, but stores that only if the entry is gone.
    """
    if folder := cache_folder():
        os.environ.setdefault(_FOLDER, str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if not os.environ.get(_FOLDER):
        return
    show = warnings.showwarning

    def heal(message: Warning | str, *rest: Any, **keywords: Any) -> None:
        if not (damaged := re.match(_UNREADABLE, str(message))):
            show(message, *rest, **keywords)
            return
        for entry in Path(os.environ[_FOLDER]).glob(f"{glob.escape(damaged[1])}-*-cache"):
            with contextlib.suppress(OSError):  # the warning names the function, but not the key
                entry.unlink()

    warnings.showwarning = heal
    warnings.filterwarnings("always", _UNREADABLE)
