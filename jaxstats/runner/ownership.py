"""Tell the files that jaxstats wrote from the user's own, by a record in the user's cache."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from jaxstats.runner.compile_cache import private_folder
from jaxstats.runner.files import atomic_path, file_hash, write_text


def require_ours(path: Path) -> None:
    """Refuse a path that holds anything but what jaxstats last wrote there."""
    if not path.is_file() or not path.stat().st_size:
        return
    record = _record(path)
    if not record or not record.is_file() or record.read_text() != file_hash(path):
        raise ValueError(
            f"{path} exists, and jaxstats has no record of writing it as it is now. "
            "Choose another name, or delete it."
        )


@contextlib.contextmanager
def output_path(path: Path) -> Iterator[Path]:
    """Like `atomic_path`, for a file that the user named: it replaces only an earlier output."""
    require_ours(path)
    with atomic_path(path) as scratch:
        yield scratch
    if record := _record(path):
        with contextlib.suppress(OSError):  # the next run then asks for another name
            write_text(record, file_hash(path))


def _record(path: Path) -> Path | None:
    folder = private_folder("jaxstats-outputs")
    return folder / hashlib.sha256(os.fsencode(path.resolve())).hexdigest() if folder else None
