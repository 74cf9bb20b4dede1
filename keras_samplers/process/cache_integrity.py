"""Deletes the damaged files of a compilation cache, so that they are compiled again.

No backend mends its cache. TensorFlow fails each call whose program is cut short, and
would run one whose machine code has changed. So an index keeps a checksum of each file.
"""

import contextlib
import json
import os
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

_INDEX_NAME = "checksums.json.z"  # Compressed, since zlib then notices damage to it.
_IN_USE_SUFFIXES = (".tmp", ".lock")  # Another process may be working on these.
_EXECUTABLE_FIELD = 3  # The last one of TensorFlow's `XlaSerializedCacheEntry`.
_ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"


class _Record(NamedTuple):
    """What the index knows of a file.

    Attributes:
        checksum: The CRC-32 of its content.
        changed_at: Its `st_ctime_ns`. While that and `size` stay, it is not read again.
        size: In bytes.
        inode: It changes when TensorFlow replaces the file.
    """

    checksum: int
    changed_at: int
    size: int
    inode: int


def mend(folder: Path, after_compiling: bool = False) -> None:
    """Deletes the files that are damaged, and adds the new ones to the index.

    Other processes may do so at the same time. At worst, a program is compiled twice.

    Args:
        folder: The folder that the backends write to.
        after_compiling: Whether a file that was replaced counts as new. Two processes
            that compile a program at once each store it, and their bytes differ.
    """
    old_index = _read_index(folder)
    index = {}
    for path in folder.rglob("*"):
        if path.name == _INDEX_NAME or path.suffix in _IN_USE_SUFFIXES or path.is_dir():
            continue
        name = path.relative_to(folder).as_posix()
        record = None  # If the index itself is damaged, nothing vouches for any file.
        if old_index is not None:
            record = _verified(path, old_index.get(name), after_compiling)
        if record is None:
            path.unlink(missing_ok=True)
        else:
            index[name] = record
    if index != old_index:
        _write_index(folder, index)


def _verified(
    path: Path, known: _Record | None, may_be_replaced: bool
) -> _Record | None:
    """The file's present record, or `None` if it is damaged or cannot be read."""
    try:
        status = path.stat()
        stamp = status.st_ctime_ns, status.st_size
        if known is not None and stamp == (known.changed_at, known.size):
            return known
        with path.open("r+b") as file:
            content = file.read()
            os.fsync(file.fileno())  # A power cut must not spare only the index.
    except OSError:
        return None
    record = _Record(zlib.crc32(content), *stamp, status.st_ino)
    if known is None or (may_be_replaced and record.inode != known.inode):
        return record if _is_complete(path, content) else None
    return record if record.checksum == known.checksum else None


def _is_complete(path: Path, content: bytes) -> bool:
    """Whether a new file was written to its end, as far as its format tells."""
    if path.suffix == ".pb":
        return _has_executable(content)
    if path.name.endswith("-cache") and not content.startswith(_ZSTANDARD_MAGIC):  # JAX
        try:
            zlib.decompress(content)
        except zlib.error:
            return False
    return True


def _has_executable(content: bytes) -> bool:
    """Whether `content` is a whole entry of TensorFlow's cache."""
    from google.protobuf import empty_pb2, message, unknown_fields

    try:
        entry = empty_pb2.Empty.FromString(content)
    except message.DecodeError:
        return False
    fields = unknown_fields.UnknownFieldSet(entry)
    return any(field.field_number == _EXECUTABLE_FIELD for field in fields)


def _read_index(folder: Path) -> dict[str, _Record] | None:
    """The records by file name, or `None` if the index is damaged."""
    try:
        stored = json.loads(zlib.decompress((folder / _INDEX_NAME).read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, zlib.error):
        return None
    return {name: _Record(*fields) for name, fields in stored.items()}


def _write_index(folder: Path, index: dict[str, _Record]) -> None:
    """Replaces the index in one step, since another process may be reading it."""
    descriptor, temporary_path = tempfile.mkstemp(suffix=".tmp", dir=folder)
    with open(descriptor, "wb") as file:
        file.write(zlib.compress(json.dumps(index).encode()))
    with contextlib.suppress(FileNotFoundError):  # Another process has pruned it.
        os.replace(temporary_path, folder / _INDEX_NAME)
