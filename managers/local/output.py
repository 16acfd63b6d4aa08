"""Reading what members have written, a bounded piece at a time."""

import os
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from .spool import JobFolder

MAX_READ_BYTES = 1 << 20


class Piece(msgspec.Struct, frozen=True):
    rank: int
    data: bytes
    next_offset: int
    more: bool  # It was cut at the limit.


def read_output(folder: JobFolder, offsets: Sequence[int]) -> list[Piece]:
    """A member with a negative offset is skipped. The others share the limit, so that a loud one hides nobody."""
    wanted = {rank: offset for rank, offset in enumerate(offsets) if offset >= 0}
    share, pieces = MAX_READ_BYTES // max(len(wanted), 1), []
    for rank, offset in wanted.items():
        with suppress(FileNotFoundError), open(folder.output_file(rank), "rb") as file:
            # A shell's `> /dev/stderr` empties the file, which then has to be read from its start.
            file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
            if data := file.read(share):
                pieces.append(Piece(rank, data, file.tell(), len(data) == share))
    return pieces
