"""Which history to keep: the base that pruning stops at, and how many old snapshots."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import islice

from ..events.errors import MusterError
from .files import PARTIAL_SUFFIX
from .log import Log

_KEPT_AT_EACH_END = 2
_SMALL_BYTES = 16 << 20  # Snapshots that take less than this in all are not worth thinning.
_ABANDONED_SECONDS = 3600


def choose_base(log: Log, cutoff: int, verify: Callable[[int], bool]) -> int | None:
    """What to pass to `log.prune` to keep everything from the time `cutoff` on, or None if nothing can go.

    It is the older of the two newest snapshots, taken no later than `cutoff`, that are sound and that `verify`
    accepts. So either may be lost, and every moment since `cutoff` can still be rebuilt.
    """
    first, head = log.first, log.head
    candidates = [seq for seq in log.snapshots.seqs() if first < seq <= head and log.time_at(seq) <= cutoff]
    if len(candidates) < 2:
        return None
    verified = (seq for seq in reversed(candidates) if _passes(log, seq, verify))
    next(verified, None)
    return next(verified, None)


def _passes(log: Log, seq: int, verify: Callable[[int], bool]) -> bool:
    try:
        return log.snapshots.is_sound(seq) and verify(seq)
    except MusterError:
        return False


def thin_snapshots(log: Log, budget_bytes: int | None = None) -> list[int]:
    """Remove snapshots until they take no more room than the log, and return their numbers.

    The two oldest sound ones (the bases of a pruned log) and the two newest always stay. Of the others, the one that
    leaves the smallest gap goes first, which keeps the longest replay to any moment short.
    """
    _remove_abandoned_files(log)
    sizes = log.snapshots.sizes()
    excess = sum(sizes.values()) - (max(log.size_bytes, _SMALL_BYTES) if budget_bytes is None else budget_bytes)
    if excess <= 0:
        return []
    seqs = list(sizes)
    kept = {seqs[0], seqs[-1], *_first_sound(log, seqs), *_first_sound(log, seqs[::-1])}
    removed = []
    while excess > 0:
        gaps = [(seqs[i + 1] - seqs[i - 1], seq) for i, seq in enumerate(seqs) if seq not in kept]
        if not gaps:
            break
        _, seq = min(gaps)
        log.snapshots.remove(seq)
        seqs.remove(seq)
        removed.append(seq)
        excess -= sizes[seq]
    return sorted(removed)


def _first_sound(log: Log, seqs: list[int]) -> Iterator[int]:
    return islice(filter(log.snapshots.is_sound, seqs), _KEPT_AT_EACH_END)


def _remove_abandoned_files(log: Log) -> None:
    """A process killed while it wrote a snapshot leaves a part. Its age is judged by the newest file, not a clock."""
    with contextlib.suppress(OSError):
        changed = {path: path.stat().st_mtime for path in log.snapshots.directory.iterdir()}
        newest = max(changed.values(), default=0)
        for path, when in changed.items():
            if path.name.endswith(PARTIAL_SUFFIX) and newest - when > _ABANDONED_SECONDS:
                path.unlink()
