"""What all actors share: how a message finds its handler, and how an event is recorded."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ..events.events import Event, Rejected
from ..state.apply import APPLY
from .runtime import SerialActor

if TYPE_CHECKING:
    from .system import System

_Handler = TypeVar("_Handler", bound=Callable[..., None])


def handles(kind: type) -> Callable[[_Handler], _Handler]:
    def mark(handler: _Handler) -> _Handler:
        handler.__dict__["handles"] = kind
        return handler

    return mark


class Actor(SerialActor):
    handlers: ClassVar[dict[type, str]]  # The method for each kind of message.

    def __init_subclass__(cls) -> None:
        members = ((name, getattr(cls, name, None)) for name in dir(cls))
        cls.handlers = {member.handles: name for name, member in members if member and hasattr(member, "handles")}

    def __init__(self, system: System) -> None:
        super().__init__(system.post)
        self.system = system
        self.state = system.state

    def on_receive(self, message: Any) -> None:
        getattr(self, self.handlers[type(message)])(message)

    def emit(self, event: Event) -> None:
        APPLY[type(event)](self.state, event)
        self.system.events.append(event)

    def reject(self, kind: str, name: str, reason: str, app: str = "") -> None:
        self.system.cluster.tell(Rejected(kind, name, reason, app))
