"""The child process of `probe`. It reports in JSON lines as it goes, so that a crash can be placed."""

import contextlib
import json
import resource
import sys

import lmdb
from lmdb.verify import VerifyError, verify

from .errors import Pruned, StoreError, damaged_log
from .folder import Folder
from .log import Log
from .process_ids import claim_process_id
from .table import CHUNK_RECORDS


def _report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _check_records(folder: Folder, near: int | None) -> None:
    """Every record in large steps or, to place a crash exactly, those just after `near` one at a time."""
    with Log(folder, probing=None) as log:
        seq, stop, step = (near, min(log.head, near + CHUNK_RECORDS), 1) if near else (1, log.head, CHUNK_RECORDS)
        while (seq := max(seq, log.first)) <= stop:
            _report(reading=seq)
            with contextlib.suppress(Pruned):
                # One record of overlap, so that the link between two steps is checked too.
                for _ in log.stored_values(max(seq - 1, log.first), min(stop, seq + step - 1)):
                    pass
                seq += step


def _check_pages(folder: Folder) -> None:
    """A fault in the list of free pages harms no record until a writer reuses a live page."""
    try:
        problems = verify(str(folder.log))  # type: ignore[no-untyped-call]
    except VerifyError as error:
        problems = [str(error)]
    if problems:
        raise damaged_log(folder.path, f"log/data.mdb has a broken page ({problems[0]})")


def _check_all(folder: Folder) -> None:
    try:
        _check_records(folder, None)
    except StoreError as error:
        # A spoilt header can pass for another version of LMDB, or for a lack of memory. The pages tell which it is.
        if type(error) is StoreError and isinstance(error.__cause__, lmdb.Error):
            _check_pages(folder)
        raise
    _check_pages(folder)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    folder, task = Folder(sys.argv[1]), sys.argv[2]
    claim_process_id(folder.path)
    try:
        if task == "pages":
            _check_all(folder)
        else:
            _check_records(folder, int(task) if task.isdigit() else None)
    except StoreError as error:
        _report(error=str(error), kind=type(error).__name__, **vars(error))


if __name__ == "__main__":
    main()
