"""Where members' output goes, and reading what the spool has of it, a bounded piece at a time."""

import os
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO

import msgspec

from .output_patterns import Symbols, differs_by_element, expand, folders_to_make
from .spec import JobSpec
from .spool import JobFolder
from .supervisor.plan import OutputFile

MAX_READ_BYTES = 1 << 20
MAX_JOB_OUTPUT_BYTES = 1 << 30
_PATHS = "paths"  # Beside the output, since the command and directory are deleted when the job ends.


class Piece(msgspec.Struct, frozen=True):
    rank: int
    data: bytes
    next_offset: int
    more: bool  # It was cut short, and more can be read at once.


def share_of(members: int) -> int:
    """Past this, the supervisor makes a hole of the middle of a member's output."""
    return MAX_JOB_OUTPUT_BYTES // members


def files_of(spec: JobSpec, symbols: Symbols, attempt: int) -> tuple[OutputFile | None, OutputFile | None]:
    """A member's own files for standard output and error. None for one that stays in the spool."""

    def file(pattern: str) -> OutputFile | None:
        path, *folders = (
            os.path.join(spec.directory, each)
            for each in (expand(pattern, symbols), *folders_to_make(pattern, symbols))
        )
        if spec.batch is not None:
            return (path, not spec.batch.append, folders) if pattern else None
        # Elements that share a file start at different times, so none may empty it.
        return (path, attempt == 1 and (not spec.array or differs_by_element(pattern)), folders) if pattern else None

    return file(spec.output), file(spec.error or spec.output)


def keep_paths(folder: JobFolder, files: Sequence[Sequence[OutputFile | None]]) -> None:
    paths = [[file[0] if file else "" for file in member] for member in files]
    (folder.output / _PATHS).write_bytes(msgspec.json.encode(paths))


def paths_written(folder: JobFolder) -> list[tuple[str, str]]:
    """By rank, for output and error, with "" for the spool. Empty for a job that named none or has not started."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder.output / _PATHS).read_bytes(), type=list[tuple[str, str]])
    return []


def read_output(folder: JobFolder, offsets: Sequence[int]) -> list[Piece]:
    """A member with a negative offset is skipped. The others share the limit, so that a loud one hides nobody."""
    wanted = {rank: offset for rank, offset in enumerate(offsets) if offset >= 0}
    share, pieces = MAX_READ_BYTES // max(len(wanted), 1), []
    for rank, offset in wanted.items():
        with suppress(FileNotFoundError), FileIO(folder.output_file(rank)) as file:
            # A shell's `> /dev/stderr` empties the file, which then has to be read from its start.
            start = file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
            if data := file.read(share):
                piece = Piece(rank, data, start + len(data), len(data) == share)
                pieces.append(_without_holes(piece, file, share_of(len(offsets))))
    return pieces


def _without_holes(piece: Piece, file: FileIO, kept: int) -> Piece:
    """Looked for after reading, since one may be made at any moment."""
    if os.fstat(file.fileno()).st_size <= kept:
        return piece  # Some file systems make holes of a job's own zeros.
    start = piece.next_offset - len(piece.data)
    with suppress(OSError):  # It was emptied just now.
        if (hole := file.seek(start, os.SEEK_HOLE)) == start:
            end = file.seek(start, os.SEEK_DATA)
            note = f"\n[muster: {end - start:,} bytes are left out here, to keep within the limit on output]\n"
            return Piece(piece.rank, note.encode(), end, True)
        if hole < piece.next_offset:
            return Piece(piece.rank, piece.data[: hole - start], hole, True)
    return piece
