"""The actors of one cluster, and what they share during a turn."""

from ..events.events import Event, Notice
from ..policy.books import Books
from ..state.model import FINISHED, App, Cluster
from .application import ApplicationActor
from .base import Actor
from .cluster import ClusterActor
from .partition import PartitionActor
from .runtime import PostOffice
from .timers import Timers


class System:
    def __init__(self, state: Cluster) -> None:
        self.state = state
        self.books = Books(state)
        self.timers = Timers(state)
        self.post = PostOffice()
        self.events: list[Event] = []  # Of the turn in hand.
        self.repeated: list[Notice] = []  # Notices to send again, which are not logged again.
        self.cluster = ClusterActor(self)
        self.partitions = {name: PartitionActor(self, name) for name in state.partitions}
        self._applications: dict[str, ApplicationActor] = {}  # Made on first use, so that recovery is quick.

    def partition(self, name: str) -> PartitionActor:
        if name not in self.partitions:
            self.partitions[name] = PartitionActor(self, name)
        return self.partitions[name]

    def application(self, app_id: str) -> ApplicationActor:
        actor = self._applications.get(app_id)
        if actor is None:
            actor = ApplicationActor(self, app_id)
            actor.app = self.state.apps[app_id]
            if actor.app.state not in FINISHED:
                self._applications[app_id] = actor
        return actor

    def new_application(self, app_id: str) -> ApplicationActor:
        if (finished := self.state.apps.get(app_id)) is not None:
            self.timers.forget_finished(finished)
        actor = self._applications[app_id] = ApplicationActor(self, app_id)
        return actor

    def app_changed(self, app: App) -> None:
        removed = app.spec.id not in self.state.apps
        self.timers.update(app, removed)
        if removed or app.state in FINISHED:
            self._applications.pop(app.spec.id, None)

    def deliver(self, actor: Actor, message: object) -> None:
        actor.tell(message)
        self.post.drain()
