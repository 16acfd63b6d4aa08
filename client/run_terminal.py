"""The caller's terminal, joined to a pseudo-terminal of the job's own.

Job control needs a terminal in the job's session, and the caller's belongs to another.
"""

import fcntl
import os
import select
import termios
import tty
from contextlib import suppress
from typing import Any

_CHUNK_BYTES = 1 << 16


class TerminalBridge:
    def __init__(self) -> None:
        self._outer, self._inner = os.openpty()
        self._modes: list[Any] | None = None  # The caller's, while its terminal is raw.
        self._typed = b""  # And not yet taken by the job.
        self.gone = False
        os.fchmod(self._inner, 0o600)
        os.set_blocking(self._outer, False)
        if in_foreground():  # Else the modes are those of the shell's line editor.
            termios.tcsetattr(self._inner, termios.TCSANOW, termios.tcgetattr(0))
        self.follow_size()

    @property
    def streams(self) -> list[int]:
        """For the job: input, output, error, and its controlling terminal."""
        return [self._inner, self._inner, self._inner if os.isatty(2) else 2, self._inner]

    def follow_size(self) -> None:
        with suppress(OSError):
            fcntl.ioctl(self._outer, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    def take_over(self) -> None:
        """Keys then go to the job as they are. In the background the keyboard is the shell's."""
        if not in_foreground():
            self._modes = None
        elif self._modes is None and not self.gone:
            with suppress(termios.error):
                self._modes = termios.tcgetattr(0)
                tty.setraw(0, termios.TCSADRAIN)
            self.follow_size()

    def hand_back(self) -> None:
        while self._show():
            pass
        if self._modes is not None and in_foreground():
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, self._modes)
        self._modes = None

    def awaited(self) -> tuple[list[int], list[int]]:
        """For `select`, to read and to write."""
        listens = self._modes is not None and not self._typed and not self.gone
        return [self._outer, *[0] * listens], [self._outer] * bool(self._typed)

    def carry(self, readable: list[Any]) -> None:
        if self._outer in readable:
            self._show()
        if 0 in readable:
            try:
                self._typed = os.read(0, _CHUNK_BYTES)
                self.gone = self.gone or not self._typed
            except OSError as error:
                self.gone = not isinstance(error, BlockingIOError)
        if self._typed:
            with suppress(BlockingIOError):
                self._typed = self._typed[os.write(self._outer, self._typed) :]

    def _show(self) -> bool:
        """Whether the job had written anything."""
        try:
            data = os.read(self._outer, _CHUNK_BYTES)
        except OSError:
            return False
        left = data
        while left and not self.gone:
            try:
                left = left[os.write(1, left) :]
            except BlockingIOError:
                select.select([], [1], [])
            except OSError:
                self.gone = True
        return bool(data)


def fill_closed_streams() -> None:
    """Or a socket would take the place of one, and be lent to the job."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def in_foreground() -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return True  # It does not control us, so there is no background.
