"""The `Port` that a running service gives its resource manager."""

from collections.abc import Sequence, Set

import msgspec

from ..events.commands import Command
from ..events.resources import Resources
from ..managers.port import Receipt
from ..managers.read_only import ReadOnlyState
from ..replay.demand import order_matters, started_by_new_nodes
from ..replay.why import Explainer
from .owners.pod_reasons import PodReasons
from .reads import Reads
from .runtime import Runtime
from .view import View


class ManagerPort:
    def __init__(self, runtime: Runtime, reads: Reads) -> None:
        self._runtime = runtime
        self._reads = reads

    @property
    def state(self) -> ReadOnlyState:
        return self._runtime.state

    def now(self) -> int:
        return self._runtime.now()

    async def submit(self, commands: Sequence[Command], request_id: str = "", *, wait: bool = False) -> Receipt:
        return await self._runtime.submit(commands, request_id, wait=wait)

    def why(self) -> PodReasons:
        return PodReasons(Explainer(self._runtime.state, self._runtime.books, self.now()))

    async def asks_wanting_nodes(self) -> Set[str] | None:
        if not order_matters(self._runtime.books):
            return None
        # In the follower, since a trial costs as much as the cluster is large.
        return msgspec.json.decode(await self._reads.run(_started_by_new_nodes, self.now()), type=set[str])

    def is_overfull(self, node: str, need: Resources) -> bool:
        free = self._runtime.books.ledgers[self.state.nodes[node].partition].nodes.by_id[node].free
        return any(free.get(kind, -1) < 0 for kind in need)


def _started_by_new_nodes(view: View, now: int) -> bytes:
    return msgspec.json.encode(started_by_new_nodes(view.state, now))
