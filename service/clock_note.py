"""What the service keeps about its time, in the data folder's `clock` file. Cheap to import."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..store.files import seal, unseal, write_atomically

CLOCK_FILE = "clock"
TOLERANCE_MS = 60_000  # Clocks that are closer than this agree.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # Nobody can set it, and it counts a suspend.


class Host:
    """This machine's clocks, in milliseconds."""

    def wall(self) -> float:
        return time.time() * 1000

    def uptime(self) -> float:
        return time.clock_gettime(_UPTIME) * 1000

    def boot_id(self) -> str:
        """Empty where the system has none."""
        with suppress(OSError):
            return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return ""


class ClockNote(NamedTuple):
    time: int  # The service's, when the note was written.
    uptime: float  # The machine's, at that moment.
    boot_id: str
    # The stretches of its time that the service has seen pass, oldest first. Between them are downtime and jumps.
    runs: list[tuple[int, int]]

    @classmethod
    def read(cls, folder: Path) -> "ClockNote | None":
        """None if there is none. One that is damaged vouches for nothing."""
        try:
            frame = unseal((folder / CLOCK_FILE).read_bytes())
        except FileNotFoundError:
            return None
        except OSError:
            frame = None
        return cls(*(frame[0][field] for field in cls._fields)) if frame else cls(0, 0, "", [])

    def write(self, folder: Path) -> None:
        write_atomically(folder / CLOCK_FILE, seal(self._asdict()))


def continued_time(note: ClockNote | None, host: Host) -> int:
    """The note's time plus what has truly passed since. It is the wall clock's if they agree, or after a reboot."""
    wall = host.wall()
    if note is None or not note.boot_id or note.boot_id != host.boot_id() or host.uptime() < note.uptime:
        return int(wall)
    continued = note.time + host.uptime() - note.uptime
    return int(wall if abs(continued - wall) < TOLERANCE_MS else continued)
