"""Finding a job's processes, and what each would do with a signal."""

import os

from .system import Ignoring, figures, read, signal

_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "ksh93", "mksh", "zsh", "csh", "tcsh", "fish", "busybox")


def descendants(of: int = 0) -> dict[int, int]:
    """The process group of each, those that left their member's included."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with Ignoring(ValueError):
                _, parent, group = read(f"/proc/{name}/stat").rpartition(b")")[2].split()[:3]
                children.setdefault(int(parent), []).append((int(name), int(group)))
    found = children.pop(of or os.getpid(), [])
    for pid, _ in found:
        found += children.pop(pid, [])
    return dict(found)


def most_descendants(of: int = 0) -> list[int]:
    """Cheap on a busy machine, but it may miss some while others are exiting."""
    found = [own := of or os.getpid()]
    if not os.path.exists(f"/proc/{own}/task/{own}/children"):
        return list(descendants(own))
    for pid in found:
        with Ignoring(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                found += map(int, read(f"/proc/{pid}/task/{thread}/children").split())
    return list(set(found) - {own})


def groups_below() -> set[int]:
    return set(descendants().values()) - {os.getpgrp()}


def signal_groups(groups: set[int], number: int) -> None:
    for group in groups:
        with Ignoring(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def signal_each(pids: list[int], number: int) -> None:
    for pid in pids:
        with Ignoring(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def interactive_shells() -> list[int]:
    """They take no notice of TERM, and end on HUP. A script's trap on TERM must not be cut short by that."""
    marks = 1 << signal.SIGTERM | 1 << signal.SIGTTOU
    return [
        pid for pid in descendants() if _is_shell(pid) and _mask(figures(f"/proc/{pid}/status"), b"SigIgn:") & marks
    ]


def handlers_of(number: int, pids: list[int]) -> list[int]:
    """Those that are ready for the signal. It would kill the others: wrapping shells, `tee`, launchers."""
    sure: list[int] = []
    doubtful: list[int] = []
    for pid in pids:
        status = figures(f"/proc/{pid}/status")
        caught, blocked = _mask(status, b"SigCgt:"), _mask(status, b"SigBlk:")
        if caught >> number & 1:
            # Shells catch INT unasked, and bash with a trap on EXIT catches every signal, only to die of it.
            unasked = number == signal.SIGINT or caught >> signal.SIGVTALRM & 1
            (doubtful if unasked and _is_shell(pid) else sure).append(pid)
        elif blocked >> number & 1 and not blocked >> signal.SIGTRAP & 1:  # Not just all of them, around a fork.
            sure.append(pid)
        elif b"sigtimedwait" in read(f"/proc/{pid}/wchan") and not _is_shell(pid):
            doubtful.append(pid)  # The kernel does not show which signals it waits for.
    return sure or doubtful


def _is_shell(pid: int) -> bool:
    with Ignoring(OSError):
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).removesuffix(" (deleted)") in _SHELLS
    return False


def _mask(status: dict[bytes, bytes], name: bytes) -> int:
    """Bit N is for signal N."""
    return int(status.get(name, b"0"), 16) << 1
