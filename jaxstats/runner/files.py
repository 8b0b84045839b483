"""Write files so that they are whole or absent, whatever interrupts."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial-"
_HASHED = 2**30


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which it replaces if the block succeeds."""
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def file_hash(path: Path) -> str:
    """Return a file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(path: Path) -> str:
    """Return a file's hash or, if reading it all would take long, its size and time."""
    stat = path.stat()
    return file_hash(path) if stat.st_size <= _HASHED else f"{stat.st_size}:{stat.st_mtime_ns}"


def write_text(path: Path, text: str) -> None:
    """Write a text file atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
