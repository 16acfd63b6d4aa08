"""The earliest time at which a unit could start, if running work ends when it is expected to."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from ...events.resources import fits
from ..constraints.peers import one_to_a_node
from ..index.accounts import Hold, NodeAccount
from ..index.endings import UNKNOWN
from ..index.ledger import Ledger
from ..index.sketch import Sketch
from . import gates, models
from .attempt import Homes, place
from .node_choice import may_use
from .packing import how_many_fit, how_many_have_devices, minds_neighbours, rules_of
from .units import Placements, Unit

# Once this many attempts have failed where counting promised success, or one search has been cut short, only every
# second, fourth, ... one is made.
PATIENT_ATTEMPTS = 32
_RUNS_COUNTED = 4

_Change = tuple[int, str]  # When, and on which node. With no node, only quota is freed.


class EarliestStart(NamedTuple):
    time: int  # From UNKNOWN on, it waits for work with no time limit.
    placements: Placements


def earliest_start(
    ledger: Ledger,
    unit: Unit,
    binds: Callable[[Hold], bool] | None,
    homes: Homes | None = None,
    latest: int | None = None,
    lasting_before: int = 0,
) -> EarliestStart | None:
    """With `homes`, only on their nodes. None if it could not start even once everything had ended."""
    best = None
    for variant in models.variants(ledger, unit):
        if (start := _earliest_start(ledger, variant, binds, homes, latest, lasting_before)) is not None:
            if best is None or start.time < best.time:
                best, latest = start, start.time - 1
    return best


def _earliest_start(
    ledger: Ledger,
    unit: Unit,
    binds: Callable[[Hold], bool] | None,
    homes: Homes | None,
    latest: int | None,
    lasting_before: int,
) -> EarliestStart | None:
    if not fits(unit.total, ledger.nodes.capacity) or gates.too_large_for(unit.account, unit.total) is not None:
        return None
    places = _Places(unit)
    # Which nodes it gets matters to a gang with neighbours, a rack or claims, so it sees all that ends at a time.
    takes_the_first = _takes_any_nodes(ledger, unit)
    window = unit.window(ledger, as_promised=True)._replace(lasting_before=lasting_before)
    failures, patience, last = 0, PATIENT_ATTEMPTS, None
    for time, at_once in groupby(_changes(ledger, unit, homes), key=lambda change: max(change[0], ledger.now)):
        if latest is not None and time > latest:
            return None
        last = then = Sketch(ledger, window.moved_to(time, ledger.now), binds)
        then.limits_claims = False  # A node is not counted again when quota is freed elsewhere.
        has_quota = next(gates.promised_quota(unit, then), None) is None
        freed = 0  # Places that are not free now.
        for _, node_id in at_once:
            node = ledger.nodes.by_id.get(node_id)
            if node is not None and not node.spec.drained and (time >= UNKNOWN or not node.holders):
                places.count(node, then)
                if takes_the_first and has_quota and len(unit.runs) == 1 and node in places.by_node:
                    freed += places.by_node[node][0] - (places.free_now(node) if time > ledger.now else 0)
                    if freed >= len(unit.members) and places.are_enough(then):
                        break
        if has_quota and places.are_enough(then):
            if failures < patience or failures.bit_count() == 1:
                if not isinstance(found := _try(unit, then, places, homes), gates.Blocker):
                    return EarliestStart(time, found)
                last, patience = None, 0 if found.cut_short else patience
            failures += 1
    if last is not None and failures:
        if not isinstance(found := _try(unit, last, places, homes), gates.Blocker):
            return EarliestStart(last.start or 0, found)
    return None


def _takes_any_nodes(ledger: Ledger, unit: Unit) -> bool:
    if unit.labelled_gang is not None or unit.has_claims or minds_neighbours(unit, Sketch(ledger)):
        return False
    if unit.model is None and len(models.variants(ledger, unit)) > 1:
        return False
    promised = (member.spec.constraints for hold in ledger.holds for member in hold.homes)
    is_seen = any(member.spec.constraints and member.spec.constraints.labels for member in unit.members)
    return not (is_seen and any(map(ledger.topology.depends_on_neighbours, filter(None, promised))))


def _try(unit: Unit, then: Sketch, places: "_Places", homes: Homes | None) -> Placements | gates.Blocker:
    # The nodes that are busiest now, and freed last, come first. That leaves the most to backfill.
    last_freed_first = reversed(places.by_node)
    then.first = sorted(last_freed_first, key=lambda node: places.free_now(node) / sum(places.by_node[node]))
    then.only_first = then.limits_claims = True
    return next(gates.promised_quota(unit, then), None) or place(unit, then, homes)


def _changes(ledger: Ledger, unit: Unit, homes: Homes | None) -> Iterator[_Change]:
    """Every moment at which a node or a limit may have more room for it, in order."""
    now = ledger.now
    nodes: Iterable[NodeAccount]
    streams: list[Iterable[_Change]] = [[(now, "")]]
    if homes is None:
        nodes = (node for run in unit.runs for node in ledger.nodes.with_room(run[0].spec.resources))
        reserved = sorted({holder.ask.reserved for holder in ledger.holders})
        holds = list(ledger.holds)
        streams += [((now, node.id) for node in nodes), ledger.ends, [(UNKNOWN, node_id) for node_id in reserved]]
        ending = [(hold.end, node.id) for hold in holds for node in hold.homes.values()]
        maintained = ledger.maintained
    else:
        nodes = maintained = dict.fromkeys(homes.values())
        pools = [*((node, node.id) for node in nodes), *((meter, "") for meter in unit.account.meters)]
        streams += [[(now, node.id) for node in nodes], [(UNKNOWN, node.id) for node in nodes if node.holders]]
        streams += [_at(pool.endings.times, name) for pool, name in pools if pool.endings is not None]
        if not _takes_any_nodes(ledger, unit):  # Work that ends on another node may be what keeps it off these.
            streams.append((time, "") for time, _ in ledger.ends)
        ending = [(hold.end, name) for pool, name in pools for hold in pool.holds]
    ending += [(node.maintenance.end, node.id) for node in maintained if node.maintenance and node.maintenance.end]
    return heapq.merge(*streams, sorted(ending), key=lambda change: max(change[0], now))


def _at(times: list[int], node_id: str) -> Iterator[_Change]:
    return ((time, node_id) for time in times)


class _Places:
    """How many members of each run the nodes could take. No attempt is worth making until there are enough."""

    def __init__(self, unit: Unit) -> None:
        gang, self._unit = unit.labelled_gang, unit
        self._label = gang.same_label if gang is not None and gang.same_label_required else None
        self._specs = [run[0].spec for run in unit.runs]
        self._loners = [(n, one_to_a_node(peers)) for n, run in enumerate(unit.runs) if (peers := rules_of(run))]
        self._needed = [len(run) for run in unit.runs[:_RUNS_COUNTED]]
        self._by_rack: dict[str | None, list[int]] = {}
        self._ample: set[str | None] = set()
        self._held: dict[NodeAccount, None] = {}
        self.by_node: dict[NodeAccount, list[int]] = {}  # Only those that could take some member.

    def count(self, node: NodeAccount, then: Sketch) -> None:
        room = then.room(node)
        counts = [how_many_fit(spec.resources, room) if may_use(node, spec) else 0 for spec in self._specs]
        if then.ledger.checks_devices:
            pairs = zip(self._specs, counts, strict=True)
            counts = [how_many_have_devices(self._unit, then, node, spec, count) for spec, count in pairs]
        for run, is_alone_on in self._loners:
            if counts[run] > 1 and is_alone_on(node.spec):
                counts[run] = 1
        before = self.by_node.get(node)
        if counts == before or not (before or any(counts)):
            return
        self.by_node.pop(node, None)
        self._held.pop(node, None)
        if any(counts):
            self.by_node[node] = counts
            if node.holds or node.maintenance:
                self._held[node] = None
        rack = None if self._label is None else node.spec.labels.get(self._label)
        totals = self._by_rack.setdefault(rack, [0] * len(self._needed))
        for run in range(len(totals)):
            totals[run] += counts[run] - (before[run] if before else 0)
        enough = all(map(int.__ge__, totals, self._needed)) and (rack is not None or self._label is None)
        (self._ample.add if enough else self._ample.discard)(rack)

    def free_now(self, node: NodeAccount) -> int:
        return sum(how_many_fit(spec.resources, node.free) for spec in self._specs)

    def are_enough(self, then: Sketch) -> bool:
        for node in list(self._held) if self._ample else ():  # The window may have reached a hold since.
            self.count(node, then)
        return bool(self._ample)
