"""The child process of `probe`. It reports in JSON lines as it goes, so that a crash can be placed."""

import json
import resource
import sys

from lmdb.verify import VerifyError, verify

from .errors import Pruned, StoreError, damaged_log
from .folder import Folder
from .log import Log
from .table import CHUNK_RECORDS


def _report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _check_records(folder: Folder) -> None:
    with Log(folder, probing=None) as log:
        seq, head = log.first, log.head
        while seq <= head:
            _report(reading=seq)
            try:
                # One record of overlap, so that the link between two steps is checked too.
                for _ in log.stored_values(seq, min(head, seq + CHUNK_RECORDS)):
                    pass
                seq += CHUNK_RECORDS
            except Pruned:
                seq = log.first


def _check_pages(folder: Folder) -> None:
    """A fault in the list of free pages harms no record until a writer reuses a live page."""
    try:
        problems = verify(str(folder.log))  # type: ignore[no-untyped-call]
    except VerifyError as error:
        problems = [str(error)]
    if problems:
        raise damaged_log(folder.path, f"log/data.mdb has a broken page ({problems[0]})")


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    folder = Folder(sys.argv[1])
    try:
        _check_records(folder)
        if "pages" in sys.argv[2:]:
            _check_pages(folder)
    except StoreError as error:
        _report(error=str(error), kind=type(error).__name__, **vars(error))


if __name__ == "__main__":
    main()
