"""Write files so that they are whole or absent, whatever interrupts."""

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

PARTIAL = f".partial-{'[0-9a-f]' * 8}-"  # as a pattern
_HASHED = 2**30


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which it replaces if the block succeeds.

    A file that was there passes on its permissions, and a link stays a link.
    """
    target = path.resolve() if path.is_symlink() else path
    scratch = target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            _copy_permissions(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    before = source.stat()
    for owner in (before.st_uid, -1) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):  # only root may give a file away
            os.chown(target, owner, before.st_gid)
            break
    shutil.copymode(source, target)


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
