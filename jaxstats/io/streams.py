"""Find files, and read them whether or not they are compressed."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

Name = str | os.PathLike[str]
COMPRESSION = {".gz": "gzip", ".bgz": "gzip", ".zst": "zstd"}
_BLOCK = 2**22


def uncompressed_name(path: Path) -> Path:
    """Return "a.pvar" for "a.pvar.zst"."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSION else path


def format_suffix(path: Path) -> str:
    """Return the suffix that says a file's format, such as ".pvar" for "a.PVAR.zst"."""
    return uncompressed_name(path).suffix.lower()


def first_file(*names: str | Path) -> Path | None:
    """Return the first of these files that there is, compressed or not."""
    paths = (Path(f"{name}{ending}") for name in names for ending in ("", *COMPRESSION))
    return next((path for path in paths if path.is_file()), None)


def matching(template: str, placeholder: str) -> dict[Path, str]:
    """Return the paths that fit a name, each with what stands for its first placeholder."""
    before, *between = template.split(placeholder)
    spare = len(template) - len(between) * len(placeholder)
    found = {}
    for name in sorted(glob.glob("*".join(map(glob.escape, [before, *between])))):  # noqa: PTH207
        part = name[len(before) :][: (len(name) - spare) // len(between)]
        if template.replace(placeholder, part) == name:
            found[Path(name)] = part
    return found


def text_blocks(path: Path) -> Iterator[bytes]:
    """Yield a file's bytes, uncompressed, in blocks of whole lines."""
    rest = b""
    with pa.input_stream(path, COMPRESSION.get(path.suffix.lower())) as stream:
        while more := stream.read(_BLOCK):
            cut = (
                (more.rfind(b"\n") + 1 or more.rfind(b"\r") + 1) if len(more) == _BLOCK else _BLOCK
            )
            if cut:
                yield b"".join([rest, memoryview(more)[:cut]])
            rest = more[cut:] if cut else rest + more
    if rest:
        yield rest


def read_text(path: Path) -> str:
    """Return all of a file."""
    return b"".join(text_blocks(path)).decode("utf-8-sig")


def read_start(path: Path) -> str:
    """Return the first few megabytes of a file, in whole lines."""
    return next(text_blocks(path), b"").decode("utf-8-sig")
