"""One partition's books. `bookkeeping` keeps them up to date; everything else only reads them."""

from collections.abc import Iterator

from ...config.properties import QueueRules, queue_rules
from ...events.commands import AddForeign
from ...events.constraints import Constraints
from ...events.events import Mix
from ...state.model import Cluster
from ..constraints import Topology
from .accounts import AppAccount, Booking, Hold, Meter, NodeAccount, QueueAccount
from .endings import Endings
from .nodes import NodeIndex
from .shares import Sharer
from .stranding import Stranding


class Changes:
    """What has changed since orders and wait lists last caught up, which they do once for any number of changes."""

    __slots__ = (
        *("apps", "arrivals", "asks", "capacity", "claims", "fixtures", "gangs"),
        *("holds", "meters", "neighbours", "nodes", "queues", "standings", "swappers"),
    )

    def __init__(self) -> None:
        self.asks: dict[Booking, None] = {}  # They are, or were, pending.
        self.gangs: dict[AppAccount, None] = {}
        self.apps: dict[AppAccount, bool] = {}  # Whether what blocked it may have gone.
        self.swappers: dict[AppAccount, None] = {}  # They may have a placeholder to replace.
        self.queues: dict[QueueAccount, None] = {}  # And with each, all above it.
        self.nodes: dict[NodeAccount, bool] = {}  # Whether it may serve more than before.
        self.meters: dict[Meter, bool] = {}  # Likewise. Only those with a limit.
        self.holds: dict[Hold, None] = {}  # Made, ended, or in doubt.
        self.claims: dict[str, None] = {}  # The leads of gangs' claims that another member has joined.
        self.standings: dict[QueueAccount, None] = {}  # Queues in which a user's has changed.
        self.fixtures = False  # Nodes, limits or other schedulers' work: what there is even with nothing running.
        self.capacity = False
        self.neighbours = False  # In any other way than by arriving.
        self.arrivals: dict[Constraints, None] = {}

    def clear(self) -> None:
        self.asks, self.apps, self.queues, self.nodes = {}, {}, {}, {}
        if self.meters or self.gangs or self.swappers or self.holds or self.arrivals:
            self.meters, self.gangs, self.swappers, self.holds, self.arrivals = {}, {}, {}, {}, {}
        if self.standings:
            self.standings = {}
        self.fixtures = self.capacity = self.neighbours = False


class Ledger:
    root: QueueAccount

    def __init__(self, state: Cluster, name: str) -> None:
        self.state = state
        self.name = name
        self.partition = state.partitions[name]
        self.now = state.time
        self.version = 0  # Rises with every change.
        self.changed = Changes()
        self.nodes = NodeIndex(self.partition.settings)
        self.topology = Topology()
        self.queues: dict[str, QueueAccount] = {}
        self.accounts: dict[str, AppAccount] = {}
        self.bookings: dict[str, Booking] = {}
        self.holders: dict[Booking, None] = {}  # Asks with a reservation.
        self.holds: dict[Hold, None] = {}
        self.foreign: dict[str, tuple[AddForeign, NodeAccount]] = {}
        self.quota_queues: list[QueueAccount] = []  # Those with a quota preemption delay, parents first.
        self.protects_young_work = False
        self.uncounted: dict[Sharer, None] = {}  # The rate of their usage may differ from that in the log.
        self.new_queues: dict[QueueAccount, None] = {}  # Usage from before they were made may have another half-life.
        self.models = tuple(name for name, _ in self.partition.settings.gpu_models)
        self.checks_devices = bool(self.models)  # It stays on. Until then, sums tell exactly what fits.
        self.stranding = Stranding(self.mix) if any(rules.packs for rules in self._all_rules()) else None
        self.outdating_the_mix: dict[Booking, None] = {}  # Asks for GPUs that came long enough after it was learned.
        # The rest is kept only where there can be promises or maintenance windows.
        self.maintained: dict[NodeAccount, None] = {}  # They have a window that is yet to begin.
        self.patience_ends: list[tuple[int, int, AppAccount]] = []  # Under `smallest`, in order.
        self.backfills = self._may_have_promises()
        self.endings = Endings()
        self.ends: list[tuple[int, str]] = []  # When running work ends, and on which node, in order.
        self.predictions: list[tuple[int, int, Booking]] = []  # Ends that are only predicted, in order.
        self.predicted_apps: dict[
            str, tuple[tuple[tuple[int, int], ...] | None, dict[AppAccount, None]]
        ] = {}  # By user, with their history.

    @property
    def mix(self) -> Mix:
        return self.partition.mix or Mix()

    def note_budgets(self) -> None:
        """What a disruption budget has left may differ, so those who found no victims look again."""
        self.version += 1
        self.recheck_pinned()

    def recheck_pinned(self) -> None:
        """Asks that require a node have no timer: they look for victims only when told."""
        self.changed.asks.update({holder: None for holder in self.holders if holder.spec.required_node})

    def _all_rules(self) -> Iterator[QueueRules]:
        settings = [queue.settings for queue in self.partition.queues.values()]
        properties = [each.properties for each in settings] + [s.template.properties for s in settings if s.template]
        return map(queue_rules, properties)

    def _may_have_promises(self) -> bool:
        if any(rules.backfill for rules in self._all_rules()):
            return True
        if not all(drain.in_force for drain in self.partition.drains.values()):
            return True
        return any(app.promise and app.spec.partition == self.name for app in self.state.apps.values())
