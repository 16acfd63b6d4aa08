"""`muster logs`."""

import base64
import codecs
import re
import sys
from collections.abc import Iterator

import click

from ..events.errors import MusterError
from .client import Client, client_options
from .completion import job_names
from .jobs import HOLD_SECONDS, find_job, job_path
from .options import json_option
from .output import print_json_line, print_note, printable
from .retry import with_retries

MAX_HELD_BYTES = 1 << 16  # Of a line that has not ended yet.

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|[\r\n])|[^\r\n]+")
_HARMLESS = re.compile(r"(\x1b\[[0-9;]*[mK]|[\t\r\n])")  # Colours, and what progress bars need.


@click.command()
@click.argument("name", shell_complete=job_names)
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the job ends.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="Only this member's, with no prefix.")
@client_options
@json_option
def logs(client: Client, name: str, follow: bool, rank: int | None, as_json: bool) -> None:
    """Print a job's standard output and error. In a gang, each line starts with its member's rank.

    With --json, each line is an object with `rank` and `text`.

    \b
    Examples:
      muster logs train
      muster logs -f train --rank 0
    """
    job = find_job(client, name)
    if job["status"] == "queued":
        print_note(f"{job['name']} is queued: `muster why {job['name']}` says what it waits for")
    members = job["members"]
    if rank is not None and rank >= members:
        raise MusterError(f"job {job['name']} has no rank {rank}: its last is {members - 1}")
    ranks = list(range(members)) if rank is None else [rank]
    terminal = _Terminal() if sys.stdout.isatty() else None
    # What is already there reads best member by member.
    for batch in [ranks] if follow else [[each] for each in ranks]:
        pieces = _pieces(client, job["id"], [0 if each in batch else -1 for each in range(members)], follow)
        for writer, data in _lines(pieces) if as_json or len(ranks) > 1 else pieces:
            if as_json:
                print_json_line({"rank": writer, "text": data.decode(errors="replace").rstrip("\r\n")})
                continue
            if len(ranks) > 1:
                data = b"[%d] %s%s" % (writer, data, b"" if data.endswith((b"\n", b"\r")) else b"\n")
            sys.stdout.buffer.write(terminal.defuse(data) if terminal else data)
            if follow:
                sys.stdout.buffer.flush()
    sys.stdout.buffer.flush()


def _pieces(client: Client, job_id: str, offsets: list[int], follow: bool) -> Iterator[tuple[int, bytes]]:
    path, hold = f"{job_path(job_id)}/output", HOLD_SECONDS if follow else 0
    while True:
        answer = with_retries(
            lambda: client.get(path, offsets=",".join(map(str, offsets)), wait=hold), float("inf") if follow else 0
        )
        for piece in answer["pieces"]:
            offsets[piece["rank"]] = piece["next_offset"]
            yield piece["rank"], base64.b64decode(piece["data"])
        if answer["ended"] or not (follow or any(piece["more"] for piece in answer["pieces"])):
            return


def _lines(pieces: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    held: dict[int, bytes] = {}
    for rank, data in pieces:
        lines = _LINE.findall(held.pop(rank, b"") + data)
        if not lines[-1].endswith((b"\n", b"\r")) and len(lines[-1]) < MAX_HELD_BYTES:
            held[rank] = lines.pop()
        yield from ((rank, line) for line in lines)
    yield from held.items()


class _Terminal:
    """An operator reads other people's output, which must not drive their terminal."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def defuse(self, data: bytes) -> bytes:
        parts = _HARMLESS.split(self._decoder.decode(data))
        return "".join(part if index % 2 else printable(part) for index, part in enumerate(parts)).encode()
