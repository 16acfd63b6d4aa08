"""Checks a whole log: every checksum, every decision, every snapshot, the books and the spool.

The stretches between snapshots are checked on their own, and so on several cores. That proves as much as one
replay from the start would, because each stretch must end in the very snapshot from which the next one begins.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..actors.audit import check_invariants
from ..actors.recovery import agrees_with_snapshot, collector_paused, read_snapshot, read_turns
from ..events.errors import MusterError
from ..policy.index import Books
from ..state.invariants import TurnChecker
from ..state.model import Cluster
from ..store.errors import Damaged, NewerFormat
from ..store.log import Log
from ..store.process_ids import claim_process_id
from ..store.spool_files import damage_in_spool

_ATTEMPTS = 5
_STRETCHES_PER_WORKER = 2  # With fewer, starting a process costs more than it saves.


class Fault(NamedTuple):
    seq: int | None
    message: str


@dataclass(frozen=True, slots=True)
class _Rebuilt:
    state: Cluster
    books: Books


def verify(log: Log, workers: int = 1) -> dict[str, Any]:
    """A live service may prune or thin what is being checked, which is no fault: the check then starts again."""
    for _ in range(_ATTEMPTS):
        seqs = log.snapshots.seqs()  # Before the head is read, so that the service's next one is not ahead of it.
        report = _verify_once(log, seqs, workers)
        if report["ok"] or (report["first"] == log.first and set(seqs) <= set(log.snapshots.seqs())):
            return report
    raise MusterError(f"retention kept cutting the log in {log.folder} while it was checked; verify a backup of it")


def _verify_once(log: Log, seqs: list[int], workers: int) -> dict[str, Any]:
    first, head = log.first, log.head
    faults, sound = [], []
    for seq in seqs:
        try:
            if seq >= first:
                log.snapshots.read(seq)
                sound.append(seq)
        except Damaged as error:
            if seq in log.snapshots.seqs():
                faults.append(Fault(seq, str(error)))
    starts = [0, *sound] if first == 1 else sound
    if first > 1 and first not in sound:
        faults.append(Fault(first, f"the log starts at turn {first}, and has no sound snapshot there to replay from"))
    stretches = list(zip(starts, [*starts[1:], head], strict=False))
    workers = min(workers, len(stretches) // _STRETCHES_PER_WORKER)
    if workers > 1:
        with ProcessPoolExecutor(
            workers, multiprocessing.get_context("spawn"), claim_process_id, (log.folder,)
        ) as pool:
            results = list(pool.map(partial(_check_in_folder, log.folder, sound), stretches))
    else:
        results = [_check_stretch(log, sound, *stretch) for stretch in stretches]
    faults += [fault for _, fault in results if fault is not None]
    faults += [Fault(None, damage) for damage in damage_in_spool(log.folder)]
    return {
        "ok": not faults,
        "first": first,
        "head": head,
        "events": sum(events for events, _ in results),
        "snapshots": len(sound),
        "faults": [fault._asdict() for fault in sorted(faults, key=lambda fault: fault.seq or 0)],
    }


def check_books(state: Cluster) -> None:
    """The invariants of one moment, with books built afresh."""
    check_invariants(_Rebuilt(state, Books(state)))


def _check_in_folder(folder: Path, snapshots: list[int], stretch: tuple[int, int]) -> tuple[int, Fault | None]:
    with Log.read(folder) as log:
        return _check_stretch(log, snapshots, *stretch)


@collector_paused()
def _check_stretch(log: Log, snapshots: list[int], start: int, stop: int) -> tuple[int, Fault | None]:
    """How many events passed, and the first fault."""
    events, seq = 0, start
    try:
        checker = TurnChecker(read_snapshot(log, start) if start else Cluster())
        for turn in read_turns(log, start + 1, stop):
            seq += 1
            checker.apply(turn)
            events += len(turn.events)
        check_books(checker.state)
        if stop in snapshots and not agrees_with_snapshot(checker.state, log):
            return events, Fault(stop, f"the snapshot at turn {stop} is not the state that the events before it give")
    except NewerFormat:
        raise  # It is no fault of the log's.
    except Damaged as error:
        return events, Fault(error.seq, str(error))
    except MusterError as error:
        return events, Fault(seq, str(error))
    except (LookupError, AttributeError, ValueError) as error:
        return events, Fault(seq, f"the log cannot be applied: {type(error).__name__}: {error}")
    return events, None
