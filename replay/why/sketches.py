"""Pictures of the cluster that only `why` needs. What fits in them is for the scheduler's attempt to say."""

from collections.abc import Callable

from ...events.resources import Resources, fits, take_from
from ...policy.constraints import Topology
from ...policy.index import Ledger
from ...policy.index.accounts import Hold, NodeAccount, Pool
from ...policy.index.sketch import Sketch
from ...policy.rules import gates
from ...policy.rules.attempt import place
from ...policy.rules.units import Unit


class _Emptied(Sketch):
    """Every node is open, and holds nothing but the members that this gang has already."""

    __slots__ = ("_kept",)

    def __init__(self, ledger: Ledger, unit: Unit) -> None:
        super().__init__(ledger, first=ledger.nodes.in_id_order(), only_first=True)
        self._kept = {member.spec.key for member in unit.account.bookings.values() if member.counted_in is not None}
        for member in map(ledger.bookings.__getitem__, self._kept):
            if member.node is not None:
                take_from(self._rooms.setdefault(member.node, dict(member.node.spec.capacity)), member.spec.resources)

    def room(self, pool: Pool) -> Resources:
        assert isinstance(pool, NodeAccount)
        return self._rooms.get(pool, pool.spec.capacity)

    @property
    def topology(self) -> Topology:
        if self._topology is None:
            ledger = self.ledger
            gone = [key for key, each in ledger.bookings.items() if each.node and each.spec.constraints is not None]
            gone = [key for key in gone if key not in self._kept]
            gone += [key for key, (spec, _) in ledger.foreign.items() if spec.constraints is not None]
            self._topology = ledger.topology.fork(gone)
        return self._topology


def can_never_fit(ledger: Ledger, unit: Unit) -> bool:
    """Only where that is proven: a search that was cut short proves nothing."""
    if not fits(unit.total, ledger.nodes.capacity):
        return True
    if any(member.spec.constraints and member.spec.constraints.affinity for member in unit.members):
        return False  # It may need the very work that would be imagined gone.
    found = place(unit, _Emptied(ledger, unit))
    return isinstance(found, gates.Blocker) and found.code != gates.SEARCH_CUT_SHORT


def bound_by(sketch: Sketch, binds: Callable[[Hold], bool] | None) -> Sketch:
    """The same nodes, with only these promises, or with none."""
    return Sketch(sketch.ledger, sketch.window if binds else None, binds, sketch.first, sketch.only_first)
