"""Muster: a batch and gang scheduler that remembers every decision.

The public Python API is `Debugger`, `MusterError`, and what `muster.harness.chaos` exports, with the commands, notices
and state that its `FlakyScheduler` deals in. All else may change between releases.
"""

from typing import TYPE_CHECKING

from .events.errors import MusterError

if TYPE_CHECKING:
    from .replay.debugger import Debugger

__all__ = ["Debugger", "MusterError"]


def __getattr__(name: str) -> object:
    """The debugger loads the whole scheduler, which `muster --help` has no need of."""
    if name != "Debugger":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .replay.debugger import Debugger

    return Debugger
