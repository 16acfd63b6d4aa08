"""What all actors share: how a message finds its handler, how an event is recorded, and how they find each other."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol, TypeVar

from ..events.events import Event, Notice, Rejected
from ..state.model import App
from .runtime import PostOffice, SerialActor

_Handler = TypeVar("_Handler", bound=Callable[..., None])


class Address(Protocol):
    """All that one actor knows of another."""

    @property
    def tell(self) -> Callable[[Any], None]: ...


class Directory(Protocol):
    """An actor's way to the others and to the log. It offers no state."""

    post: PostOffice
    events: list[Event]  # Of the turn in hand.
    repeated: list[Notice]  # Notices to send again, which are not logged again.

    @property
    def cluster(self) -> Address: ...
    @property
    def jobs(self) -> Address: ...
    def partition(self, name: str) -> Address: ...
    def application(self, app_id: str) -> Address: ...
    def new_application(self, app_id: str) -> Address: ...
    def forget_partition(self, name: str) -> None: ...
    def record(self, event: Event) -> None: ...
    def update_timers(self, app: App) -> None: ...
    def app_changed(self, app: App, keys: list[str]) -> None: ...


def handles(kind: type) -> Callable[[_Handler], _Handler]:
    def mark(handler: _Handler) -> _Handler:
        handler.__dict__["handles"] = kind
        return handler

    return mark


class Actor(SerialActor):
    handlers: ClassVar[dict[type, Callable[[Any, Any], None]]]  # The method for each kind of message.

    def __init_subclass__(cls) -> None:
        cls.handlers = {member.handles: member for member in vars(cls).values() if hasattr(member, "handles")}

    def __init__(self, directory: Directory) -> None:
        super().__init__(directory.post)
        self.directory = directory
        self.emit = directory.record

    def on_receive(self, message: Any) -> None:
        self.handlers[type(message)](self, message)

    def reject(self, kind: str, name: str, reason: str, app: str = "") -> None:
        self.directory.cluster.tell(Rejected(kind, name, reason, app))
