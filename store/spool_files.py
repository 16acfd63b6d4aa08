"""The checksums of the files in `jobs/`. What the files mean is the local manager's business.

A record is stored as the JSON `["CRC-32",RECORD]`, and the checksum covers the job's id and the file's name too.
Format 1 stored the bare object. No change to one stretch of a framed file makes it that, and a bare file is believed
only in a job whose ticket is bare too.
"""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from .errors import StoreError

SPOOL, SCRIPTS = "jobs", "scripts"
TICKET, LAUNCH, CANCEL, RESULT = "job", "launch", "cancel", "result"
NUMBER, ORDERS = "number", "orders"

_FRAME = b'["%08x",%b]'
_RECORD = slice(len(b'["00000000",'), -1)


class DamagedFile(StoreError):
    def __init__(self, path: Path, how: str = "damaged") -> None:
        super().__init__(f"{path} is {how}: put it back from a backup, or delete its folder once that job has ended")


def checksum_seed(path: Path) -> int:
    return zlib.crc32(bytes(Path(path.parent.name, path.name)))


def framed(path: Path, record: bytes) -> bytes:
    return _FRAME % (zlib.crc32(record, checksum_seed(path)), record)


def is_bare(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"{"


def read_record(path: Path) -> bytes | None:
    """Its JSON, or None if there is no such file."""
    with suppress(FileNotFoundError):
        stored = path.read_bytes()
        if stored == framed(path, stored[_RECORD]):
            return stored[_RECORD]
        with suppress(msgspec.DecodeError, UnicodeError):
            msgspec.json.decode(stored, type=dict)
            if not is_element(path.parent) and is_bare(path.with_name(TICKET)):
                return stored
        raise DamagedFile(path)
    return None


def is_element(folder: Path) -> bool:
    """An element's folder is ID/ID_INDEX, so that its files' checksums cover both."""
    return folder.name.startswith(f"{folder.parent.name}_")


def latest_run(folder: Path) -> int:
    """0 if the job has had none."""
    numbers = (path.name.partition(".")[0][4:] for path in folder.iterdir() if path.name.startswith("run-"))
    return max(map(int, filter(str.isdecimal, numbers)), default=0)


def damage_in_job(folder: Path) -> list[str]:
    """A service may be at work on it, so files are looked for in an order in which none can be missed.

    `folder` may be an element's. That of an array is judged without its elements'.
    """
    found = []
    with suppress(FileNotFoundError, NotADirectoryError):
        run = latest_run(folder)
        grant = folder / f"run-{run}.grant"
        first = (folder / name for name in (TICKET, NUMBER, LAUNCH, ORDERS))
        for path in (*first, grant, grant.with_suffix(".ended"), folder / RESULT):
            try:
                read_record(path)
            except DamagedFile as error:
                found.append(str(error))
            except OSError as error:
                found.append(f"cannot read {path}: {error.strerror}")
        if not is_element(folder) and not any((folder / name).exists() for name in (LAUNCH, CANCEL, RESULT)):
            found.append(str(DamagedFile(folder / LAUNCH, "missing")))
        if run and not grant.exists() and latest_run(folder) == run:
            found.append(str(DamagedFile(grant, "missing")))
    job = folder.parent if is_element(folder) else folder
    return found if (job / TICKET).exists() else []  # Else it is being made or removed.


def damage_in_spool(data: Path) -> Iterator[str]:
    if (data / SPOOL).is_dir():
        for folder in sorted((data / SPOOL).iterdir()):
            yield from damage_in_job(folder)
            with suppress(FileNotFoundError, NotADirectoryError):
                for element in sorted(filter(is_element, folder.iterdir())):
                    yield from damage_in_job(element)
