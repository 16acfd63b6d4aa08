"""Small checked frames of metadata, and files that appear whole or not at all."""

import errno
import os
import resource
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import msgpack
import msgspec

from .errors import WriteFailed

PARTIAL_SUFFIX = ".partial"
_NEARLY_FULL_BYTES = 1 << 20


def seal(fields: dict[str, Any]) -> bytes:
    """CRC-32 (4) | length (4) | a msgpack map."""
    body = msgspec.msgpack.encode(fields)  # `packb` makes a large buffer each time, and every commit comes here.
    rest = len(body).to_bytes(4) + body
    return zlib.crc32(rest).to_bytes(4) + rest


def unseal(data: bytes) -> tuple[dict[str, Any], bytes] | None:
    """The fields and the bytes that follow them, or None if the frame is damaged."""
    end = 8 + int.from_bytes(data[4:8])
    if not 8 < end <= len(data) or zlib.crc32(data[4:end]) != int.from_bytes(data[:4]):
        return None
    return msgpack.unpackb(data[8:end]), data[end:]


def write_atomically(path: Path, data: bytes, *, sync: bool = True) -> None:
    """The file is readable by its owner only."""
    descriptor, partial = tempfile.mkstemp(PARTIAL_SUFFIX, f".{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(descriptor)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise
    if sync:
        sync_path(path.parent)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_failed(what: str, folder: Path, error: Exception) -> WriteFailed:
    return WriteFailed(f"cannot write {what} in {folder}: {_cause(folder, error)}")


def _cause(folder: Path, error: Exception) -> str:
    # LMDB reports any short write as an I/O error, so the likely reasons have to be looked up.
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    if os.strerror(errno.ENOSPC) in text or os.strerror(errno.EDQUOT) in text:
        return "the disk or its quota is full; free some space"
    if os.strerror(errno.EIO) in text or os.strerror(errno.EFBIG) in text:
        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if folder.exists() and shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES:
            return "the disk is full; free some space"
        if limit != resource.RLIM_INFINITY:
            return f"{text}, with file size limited to {limit} bytes; raise the limit (ulimit -f)"
    return text
