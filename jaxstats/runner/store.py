"""A folder of Parquet chunks that survives interruption and never mixes two runs."""

import contextlib
import hashlib
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet

from jaxstats.runner.files import PARTIAL, atomic_path, write_text

_FORMATS = {"study": 2}  # the others are at 1
_MANIFEST, _CHUNKS, _LOCK = "manifest.json", "chunks", ".lock"


class DamagedChunkWarning(UserWarning):
    """A stored chunk failed its checksum and is computed again."""


class Store:
    """The chunks of one run, in groups. A chunk's file name ends in its checksum.

    The manifest's `identity` holds all that the results depend on, by a name fit for messages.
    Any `groups` in it say what else the chunks of each group depend on.
    """

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, path = folder, folder / _MANIFEST
        if not path.exists():
            raise ValueError(f"{folder} holds no {kind} run: it has no {_MANIFEST}.")
        try:
            self.manifest: dict[str, Any] = json.loads(path.read_bytes())
            version, found, identity = (self.manifest[k] for k in ("format", "kind", "identity"))
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} is damaged. Restore it, or use another folder.") from None
        if version not in range(1, _FORMATS.get(str(found), 1) + 1):
            raise ValueError(f"{path} has format {version}, from a newer jaxstats. Upgrade.")
        if found != kind:
            raise ValueError(f"{folder} holds a {found} run, not a {kind} run. Use another folder.")
        # Part of every checksum, so that a chunk from another run does not pass.
        self._salt = json.dumps(identity, sort_keys=True).encode()

    def note(self, notes: Mapping[str, Any]) -> None:
        """Add to the manifest."""
        text = json.dumps(self.manifest | dict(notes), indent=1)
        write_text(self.folder / _MANIFEST, text + "\n")
        self.manifest = json.loads(text)

    def paths(self, group: str) -> dict[str, Path]:
        """Return a group's files by the names of their chunks, in order."""
        found = sorted((self.folder / _CHUNKS / group).glob("[!.]*.parquet"))
        return {path.name.split(".")[0]: path for path in found}

    def write(self, group: str, name: str, payload: bytes) -> None:
        """Store what `encode` returned."""
        path = self.folder / _CHUNKS / group / self._file_name(group, name, payload)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as scratch:
            scratch.write_bytes(payload)

    def read(self, path: Path) -> pa.Table:
        """Read one of `paths`. Damage is an error."""
        if (payload := self._verified(path)) is None:
            raise ValueError(
                f"{path} is damaged or from another run. "
                "Repeat the command that made the folder to compute it again."
            )
        return decode(payload)

    def intact(self, group: str) -> Iterator[tuple[str, pa.Table]]:
        """Yield a group's chunks, and set damaged ones aside."""
        for name, payload in self._payloads(group):
            yield name, decode(payload)

    def set_damaged_aside(self, group: str) -> None:
        """Leave only the intact chunks in a group."""
        for _ in self._payloads(group):
            pass

    def _payloads(self, group: str) -> Iterator[tuple[str, bytes]]:
        for name, path in self.paths(group).items():
            if (payload := self._verified(path)) is not None:
                yield name, payload
                continue
            aside = self.folder / "damaged" / group
            aside.mkdir(parents=True, exist_ok=True)
            path.replace(aside / path.name)
            message = f"{path} is damaged or from another run. It was moved to {aside}."
            warnings.warn(f"{message} It is computed again.", DamagedChunkWarning, stacklevel=2)

    def _verified(self, path: Path) -> bytes | None:
        payload = path.read_bytes()
        if path.name != self._file_name(path.parent.name, path.name.split(".")[0], payload):
            return None
        return payload

    def _file_name(self, group: str, name: str, payload: bytes) -> str:
        held = self.manifest.get("groups", {}).get(group)
        salt = self._salt + (json.dumps(held, sort_keys=True).encode() if held else b"")
        digest = hashlib.sha256(salt + f"{group}/{name}".encode() + payload).hexdigest()
        return f"{name}.{digest[:16]}.parquet"


@contextlib.contextmanager
def claim(
    folder: Path,
    kind: str,
    identity: Mapping[str, Any],
    notes: Mapping[str, Any],
    outputs: Sequence[str],
) -> Iterator[Store]:
    """Start or resume a run in a folder, and keep others out of it meanwhile.

    `notes` go in the manifest but may differ on resuming. `outputs` are the files to be written.
    """
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, and the results need a folder. Choose another name.")
    folder.mkdir(parents=True, exist_ok=True)
    _refuse_others_files(folder, outputs)
    manifest = json.loads(
        json.dumps({"format": _FORMATS.get(kind, 1), "kind": kind, "identity": identity, **notes})
    )
    try:
        lock = filelock.FileLock(folder / _LOCK, timeout=0).acquire()
    except filelock.Timeout:
        raise ValueError(f"Another run is using {folder}. Wait, or use another folder.") from None
    with lock:
        held = [name for name in outputs if (folder / name).exists()]
        if next(folder.glob(f"{_CHUNKS}/*/[!.]*.parquet"), None) or held:
            manifest = _require_same(folder, kind, manifest, held) | manifest
        for leftover in [*folder.glob(f"{PARTIAL}*"), *folder.glob(f"{_CHUNKS}/*/{PARTIAL}*")]:
            leftover.unlink()
        write_text(folder / _MANIFEST, json.dumps(manifest, indent=1) + "\n")
        yield Store(folder, kind)


def _refuse_others_files(folder: Path, outputs: Sequence[str]) -> None:
    """Without a manifest of ours, any file of a name that a run writes is somebody else's."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        if {"format", "kind", "identity"} <= set(json.loads((folder / _MANIFEST).read_bytes())):
            return
    lock = [_LOCK] * ((folder / _LOCK).is_file() and (folder / _LOCK).stat().st_size > 0)
    for name in (_MANIFEST, *outputs, *lock):
        if (folder / name).exists() or (folder / name).is_symlink():
            damaged = " is damaged or" * (name == _MANIFEST)
            raise ValueError(
                f"{folder} already holds {name}, which{damaged} was not written by a run there. "
                "Use another folder."
            )


def _require_same(folder: Path, kind: str, new: dict[str, Any], held: list[str]) -> dict[str, Any]:
    """Return the stored manifest, if it is of the same run."""
    remedy = "Use another folder, or delete that one."
    if not (folder / _MANIFEST).exists():
        raise ValueError(f"{folder} already holds {(held or [_CHUNKS])[0]}. {remedy}")
    old = Store(folder, kind).manifest
    if old["format"] != new["format"]:
        raise ValueError(f"{folder} holds results for another jaxstats version. {remedy}")
    stored, identity = old["identity"], new["identity"]
    if differing := [name for name in identity | stored if stored.get(name) != identity.get(name)]:
        raise ValueError(f"{folder} holds results for another {', '.join(differing)}. {remedy}")
    return old


def encode(table: pa.Table, compression: str = "zstd") -> bytes:
    """Return a table as the bytes of a Parquet file."""
    sink = pa.BufferOutputStream()
    pa.parquet.write_table(
        table, sink, compression=compression, use_dictionary=False, write_statistics=False
    )
    return bytes(sink.getvalue())


def decode(payload: bytes) -> pa.Table:
    """Undo `encode`."""
    return pa.parquet.ParquetFile(pa.BufferReader(payload)).read(use_threads=False)
