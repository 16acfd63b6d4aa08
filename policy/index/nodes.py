"""Nodes' free room, and an index that finds the first node with enough of it."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from ...events.commands import AddNode
from ...events.config import PartitionSettings
from ...events.resources import Amount, Resources, add_to, fits, nonnegative, take_from
from .accounts import NodeAccount, Weighing
from .devices import devices_of

BLOCK_SIZE = 128
REMEMBERED_MISSES = 256

NodeFilter = Callable[[AddNode], object]  # Returns what is wrong with the node, or None.
_Entry = tuple[float, str, NodeAccount]


class _Block:
    """A run of nodes in order, with what is known not to fit any of them."""

    __slots__ = ("entries", "misses", "skyline")

    def __init__(self, entries: list[_Entry]) -> None:
        self.entries = entries
        self.skyline: list[Resources] | None = None  # Each of its nodes' free room fits in one of these.
        self.misses: set[object] = set()

    def raise_skyline(self, free: Resources) -> None:
        if self.skyline is not None and not self.may_fit(free):
            room = nonnegative(free)
            self.skyline = [*(peak for peak in self.skyline if not fits(peak, room)), room]

    def redraw_skyline(self) -> None:
        self.skyline = []
        for free, _ in groupby(entry[2].free for entry in self.entries):
            self.raise_skyline(free)

    def may_fit(self, need: Resources) -> bool:
        if self.skyline is None:
            return True
        for peak in self.skyline:  # noqa: SIM110 (a generator is slower)
            if fits(need, peak):
                return True
        return False


class NodeIndex:
    """A partition's nodes. The open ones are kept in the order of its node sort policy."""

    def __init__(self, settings: PartitionSettings) -> None:
        self.by_id: dict[str, NodeAccount] = {}
        self.capacity: Resources = {}
        self.tainted = 0
        self.reservation_orders: dict[object, list[NodeAccount]] = {}  # Good until an open node changes.
        self._weights = tuple(sorted(settings.weights.items()))
        self._weighings: dict[object, Weighing] = {}  # Like nodes share one.
        self._binpacking = settings.binpacking
        self._blocks: list[_Block] = []
        self._fences: list[tuple[float, str]] = []  # Between each block and the next.
        self._open_sizes: dict[tuple[tuple[str, Amount], ...], int] = {}
        self._open_room: Resources = {}
        self._to_recount: dict[NodeAccount, None] = {}  # Only gangs need the open room, so it is added up late.
        self._in_id_order: list[NodeAccount] | None = None

    def add(self, spec: AddNode) -> NodeAccount:
        node = self.by_id[spec.id] = NodeAccount(spec)
        self._weigh(node)
        self._in_id_order = None
        add_to(self.capacity, spec.capacity)
        self.tainted += bool(spec.taints)
        return node

    def change(self, node: NodeAccount, spec: AddNode) -> None:
        self._close(node)
        for total in self.capacity, node.free:
            take_from(total, node.spec.capacity)
            add_to(total, spec.capacity)
        self.tainted += bool(spec.taints) - bool(node.spec.taints)
        node.spec, node.devices = spec, devices_of(spec)
        node.size = tuple(sorted(spec.capacity.items()))
        self._weigh(node)

    def remove(self, node: NodeAccount) -> None:
        self._close(node)
        self._to_recount.pop(node, None)
        self._recount(node)
        take_from(self.capacity, node.spec.capacity)
        self.tainted -= bool(node.spec.taints)
        del self.by_id[node.id]
        self._in_id_order = None

    def reorder(self, changed: Iterable[NodeAccount]) -> None:
        """Call after their room, reservations or specs changed."""
        still_open: list[NodeAccount] = []
        for node in changed:
            node.fewest_victims = None
            if node.holders or node.spec.drained or self.by_id.get(node.id) is not node:
                self._close(node)
                continue
            if node.block is None:
                self._open_sizes[node.size] = self._open_sizes.get(node.size, 0) + 1
            self._to_recount[node] = None
            still_open.append(node)
        if still_open and self.reservation_orders:
            self.reservation_orders.clear()
        if len(still_open) > BLOCK_SIZE + len(self.by_id) // 4:
            self._sort_afresh(still_open)
        else:
            for node in still_open:
                self._move(node)

    def _sort_afresh(self, changed: list[NodeAccount]) -> None:
        for node in changed:
            node.entry = (self.score(node, node.free), node.id, node)
        entries = [entry[2].entry for block in self._blocks for entry in block.entries]
        entries += [node.entry for node in changed if node.block is None]
        entries.sort()
        size = BLOCK_SIZE // 2
        self._blocks = [_Block(entries[start : start + size]) for start in range(0, len(entries), size)]
        self._fences = [block.entries[0][:2] for block in self._blocks[1:]]
        for block in self._blocks:
            for _, _, node in block.entries:
                node.block = block

    def _move(self, node: NodeAccount) -> None:
        if node.block is not None:
            self._take_out(node, node.block)
        entry = node.entry = (self.score(node, node.free), node.id, node)
        blocks = self._blocks
        if not blocks:
            blocks.append(_Block([]))
        position = bisect_right(self._fences, entry)
        block = node.block = blocks[position]
        insort(block.entries, entry)
        if block.misses:
            block.misses.clear()
        if block.skyline is not None:
            block.raise_skyline(node.free)
        if len(block.entries) > BLOCK_SIZE:
            self._split(position)

    def first_fit(self, need: Resources, mismatch: NodeFilter | None, memo: object = None) -> NodeAccount | None:
        """The first open node with room. Searches with the same `memo` must accept the same nodes."""
        for block in self._blocks:
            if memo in block.misses:
                continue
            if block.skyline is None or block.may_fit(need):
                had_room = False
                for _, _, node in block.entries:
                    if fits(need, node.free):
                        if mismatch is None or mismatch(node.spec) is None:
                            return node
                        had_room = True
                if not had_room:
                    block.redraw_skyline()
            if memo is not None:
                if len(block.misses) == REMEMBERED_MISSES:
                    block.misses.clear()
                block.misses.add(memo)
        return None

    def with_room(self, need: Resources) -> Iterator[NodeAccount]:
        """Every open node with room, in order. The index must not change meanwhile."""
        for block in self._blocks:
            if block.may_fit(need):
                had_room = False
                for _, _, node in block.entries:
                    if fits(need, node.free):
                        had_room = True
                        yield node
                if not had_room:
                    block.redraw_skyline()

    def score(self, node: NodeAccount, free: Resources) -> float:
        """Its place in the order if it had this much room: the weighted mean of its utilisation.

        That is reversed for binpacking, which fills the fullest node first.
        """
        usage, (terms, total_weight) = 0.0, node.weighing
        for kind, weight, whole in terms:
            usage += weight * (1 - float(free[kind]) / whole)
        return 1 - usage / total_weight if self._binpacking else usage / total_weight

    def _weigh(self, node: NodeAccount) -> None:
        capacity = node.spec.capacity
        terms = tuple((kind, weight, float(capacity[kind])) for kind, weight in self._weights if capacity.get(kind))
        node.weighing = self._weighings.setdefault(terms, (terms, sum(weight for _, weight, _ in terms) or 1.0))

    def open_room(self) -> Resources:
        """All the free room of open nodes, added up."""
        while self._to_recount:
            self._recount(self._to_recount.popitem()[0])
        return dict(self._open_room)

    def open_nodes(self) -> Iterator[NodeAccount]:
        for block in self._blocks:
            for entry in block.entries:
                yield entry[2]

    def in_id_order(self) -> list[NodeAccount]:
        if self._in_id_order is None:
            self._in_id_order = [self.by_id[name] for name in sorted(self.by_id)]
        return self._in_id_order

    def any_open_could_hold(self, need: Resources) -> bool:
        return any(fits(need, dict(size)) for size in self._open_sizes)

    def _recount(self, node: NodeAccount) -> None:
        if node.counted:
            take_from(self._open_room, node.counted)
        node.counted = None if node.block is None else nonnegative(node.free)
        if node.counted:
            add_to(self._open_room, node.counted)

    def _close(self, node: NodeAccount) -> None:
        if node.block is not None:
            self._take_out(node, node.block)
            node.block = None
            self._to_recount[node] = None
            self._open_sizes[node.size] -= 1
            if not self._open_sizes[node.size]:
                del self._open_sizes[node.size]

    def _take_out(self, node: NodeAccount, block: _Block) -> None:
        entries = block.entries
        del entries[0 if entries[0] is node.entry else bisect_left(entries, node.entry)]
        if not entries:
            position = self._blocks.index(block)
            del self._blocks[position], self._fences[max(position - 1, 0) : max(position, 1)]

    def _split(self, position: int) -> None:
        entries = self._blocks[position].entries
        upper = _Block(entries[BLOCK_SIZE // 2 :])
        self._fences.insert(position, upper.entries[0][:2])
        del entries[BLOCK_SIZE // 2 :]
        for _, _, node in upper.entries:
            node.block = upper
        self._blocks.insert(position + 1, upper)
