"""Opening a replica's folder: one that is empty, stale or damaged is filled from the database."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from ..afresh import begin_at_snapshot, set_log_aside
from ..errors import Damaged, DatabaseAway, DatabaseRefusal, StoreError, Stranded, WriteFailed
from ..folder import Folder, Marker
from .log import SharedLog, damaged_database
from .tables import Tables

logger = logging.getLogger("muster")


def join(folder: Path, url: str, damage: Damaged | None = None) -> SharedLog:
    """Up to date, unless the database is away or the disk is full. `damage` is what was found in the folder."""
    tables = Tables(url)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(tables.link.close)
        with _unless_out_of_service():
            tables.connect()  # A wrong name or password is refused before there is a folder.
        try:
            if damage is not None:
                raise damage
            log = _open_and_fill(folder, tables)
        except (Damaged, Stranded) as problem:
            _start_over(folder, tables, problem)
            log = _open_and_fill(folder, tables)
        on_failure.pop_all()
        return log


def begin_alone(folder: Path, url: str, writer: str, *, sync: bool = True) -> SharedLog:
    """A new log in an empty database, for a simulation."""
    tables = Tables(url)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(tables.link.close)
        tables.connect()
        is_in_use = StoreError(f"the database {tables.link.name} already holds a log: give --shared-log an empty one")
        if tables.look() is not None:
            raise is_in_use
        log = on_failure.enter_context(SharedLog(folder, tables, sync=sync))
        if log.follow().epoch or not log.claim(writer):
            raise is_in_use
        on_failure.pop_all()
        return log


def _open_and_fill(folder: Path, tables: Tables) -> SharedLog:
    with contextlib.ExitStack() as on_failure:
        marker = _marker_of(folder)
        log = on_failure.enter_context(SharedLog(folder, tables))
        on_failure.callback(_put_back, marker, log, log.head)
        with _unless_out_of_service():
            if tables.link.is_open:
                wanted = log.follow().head
                if log.head < wanted:  # It answers nothing meanwhile.
                    logger.info("copying the shared log", extra={"seq": log.head, "until_seq": wanted})
                while log.head < wanted:
                    log.follow()
                log.fetch_snapshots()
        on_failure.pop_all()
        return log


@contextlib.contextmanager
def _unless_out_of_service() -> Iterator[None]:
    """A replica starts without its database or its disk: it says so, answers reads and tries again."""
    try:
        yield
    except DatabaseRefusal:
        raise
    except (DatabaseAway, WriteFailed):
        pass


def _marker_of(folder: Path) -> Marker | None:
    with contextlib.suppress(OSError):  # Opening the log will say what is wrong.
        return Folder(folder).read_marker()
    return None


def _put_back(marker: Marker | None, log: SharedLog, head: int) -> None:
    """Opening a folder marks it as this release's. One that is refused must still open with the release before."""
    with contextlib.suppress(OSError, StoreError):
        if marker is not None and log.head == head:
            Folder(log.folder).write_marker(marker)


def _start_over(folder: Path, tables: Tables, problem: Damaged | Stranded) -> None:
    """The folder's log goes aside only once it is known that the database has one to take its place."""
    try:
        tables.connect()
    except DatabaseAway as error:
        raise type(error)(f"{folder} must be filled again, since {_reason(problem)}; but {error}") from None
    if (shared := tables.look()) is None:
        raise problem
    base = None
    if shared.first > 1:
        file = tables.snapshot(shared.first, tables.snapshot_sizes().get(shared.first, 0))
        if not (file and (values := tables.values(shared.first, shared.first))):
            if (now := tables.look()) is not None and now.first > shared.first:
                return _start_over(folder, tables, problem)  # Retention has just moved the base.
            raise damaged_database(tables.link.name, f"its base, at record {shared.first}, is missing")
        base = (shared.first, values[0], file)
    if aside := set_log_aside(folder):
        logger.error("filling the folder from the database", extra={"reason": _reason(problem), "old_log": aside})
    if base is not None:
        begin_at_snapshot(folder, *base)


def _reason(problem: Damaged | Stranded) -> str:
    return problem.what if isinstance(problem, Damaged) else str(problem)
