"""What runs where, indexed so that no decision has to look at every pod."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from ...events.commands import AddNode
from ...events.constraints import Constraints, PodTerm
from . import neighbours
from .census import Census, bump
from .mismatch import Code, Mismatch
from .neighbours import Check
from .nodes import static_mismatch
from .selectors import Identity, SelectorIndex


class Topology:
    """Derived from the state, one for each partition. Its answers never depend on the order it was built in."""

    def __init__(self) -> None:
        self._nodes: dict[str, AddNode] = {}
        self._node_of: dict[str, str] = {}
        self._residents: dict[str, dict[str, Constraints]] = {}  # By node, known or not; only known ones count.
        self._tenants: dict[str, dict[str, Constraints]] = {}  # The residents that hold host ports or volumes.
        self._census = Census(self._nodes)
        self._holders: dict[PodTerm, dict[str, int]] = {}  # Running pods' anti-affinity: its holders by domain.
        self._repelling: SelectorIndex[PodTerm] = SelectorIndex()
        self._volume_users: dict[str, int] = {}  # Of exclusive volumes.
        self._base: Topology | None = None  # What it is a fork of,
        self._removed: set[str] = set()  # and which of that one's keys it lacks.

    def fork(self, without: Iterable[str] = ()) -> "Topology":
        """A copy to add and remove work in, good until this one changes. Pods are not counted again."""
        fork = Topology()
        fork._base, fork._nodes, fork._census = self, self._nodes, Census(self._nodes, self._census)
        fork._tenants = {node: dict(tenants) for node, tenants in self._tenants.items()}
        fork._volume_users = dict(self._volume_users)
        for term, holders in self._holders.items():
            fork._holders[term] = dict(holders)
            fork._repelling.add(term, term.pods)
        for key in without:
            fork.remove(key)
        return fork

    def set_node(self, node: AddNode) -> None:
        old = self._nodes.get(node.id)
        if old is not None and old.labels == node.labels and old.taints == node.taints:
            self._nodes[node.id] = node
            return
        self.remove_node(node.id)
        self._nodes[node.id] = node
        for key, constraints in self._residents.get(node.id, {}).items():
            self._count(key, node, constraints, 1)

    def remove_node(self, node_id: str) -> None:
        """Its work stops counting at once, and may be removed before or after."""
        self._census.domains_changed()
        node = self._nodes.pop(node_id, None)
        if node is not None:
            for key, constraints in self._residents.get(node_id, {}).items():
                self._count(key, node, constraints, -1)

    def add(self, key: str, node_id: str, constraints: Constraints | None) -> None:
        """A known key is replaced. Work without constraints is invisible to selectors."""
        self.remove(key)
        if constraints is None:
            return
        self._node_of[key] = node_id
        self._residents.setdefault(node_id, {})[key] = constraints
        if node_id in self._nodes:
            self._count(key, self._nodes[node_id], constraints, 1)

    def remove(self, key: str) -> None:
        """An unknown key is ignored."""
        node_id = self._node_of.pop(key, None)
        if node_id is None:
            if self._base is not None and key not in self._removed and (found := self._base._resident(key)):
                self._removed.add(key)
                self._count(key, *found, -1)
            return
        constraints = self._residents[node_id].pop(key)
        if not self._residents[node_id]:
            del self._residents[node_id]
        if node_id in self._nodes:
            self._count(key, self._nodes[node_id], constraints, -1)

    def depends_on_neighbours(self, constraints: Constraints | None) -> bool:
        """Whether other work starting or ending can change which nodes these constraints allow."""
        if constraints is None or constraints.unsupported:
            return False
        return bool(
            constraints.host_ports
            or constraints.volumes
            or constraints.affinity
            or constraints.anti_affinity
            or constraints.spread
            or self.terms_against(constraints)
        )

    def node_filter(self, constraints: Constraints | None, without: Collection[str] = ()) -> Check:
        """A check of every constraint, as if the keys in `without` were gone. It holds until this index changes."""
        if constraints is None or not self.depends_on_neighbours(constraints):
            return partial(static_mismatch, constraints)
        checks = list(self._neighbour_checks(constraints, frozenset(without)))

        def check_all(node: AddNode) -> Mismatch | None:
            mismatch = static_mismatch(constraints, node)
            if mismatch is None:
                for check in checks:
                    if mismatch := check(node):
                        break
            return mismatch

        return check_all

    def _neighbour_checks(self, constraints: Constraints, without: frozenset[str]) -> Iterator[Check]:
        gone = [found for key in sorted(without) if (found := self._resident(key))]

        def tenants(node: AddNode) -> list[Constraints]:
            return [each for key, each in self._tenants.get(node.id, {}).items() if key not in without]

        if constraints.host_ports:
            yield neighbours.host_ports_check(constraints.host_ports, tenants)
        if constraints.volumes:
            released = [name for _, each in gone for name in _exclusive_volumes(each)]
            for name in _exclusive_volumes(constraints):
                if self._volume_users.get(name, 0) > released.count(name):
                    yield partial(_always, Mismatch(Code.VOLUME_IN_USE, f"another pod has the sole use of {name}"))
            yield neighbours.attach_limits_check(constraints.volumes, tenants)
        for spread in constraints.spread:
            yield neighbours.spread_check(spread, constraints, self._census, gone)
        if constraints.affinity:
            yield neighbours.affinity_check(constraints, self._census, gone)
        for term in constraints.anti_affinity:
            yield neighbours.anti_affinity_check(term, self._census, gone)
        terms = self.terms_against(constraints)
        # The index's order reflects history, and the reason given for a node must not.
        for term in sorted(terms, key=repr) if len(terms) > 1 else terms:
            yield neighbours.repelled_check(term, self._holders[term], gone)

    def _resident(self, key: str) -> tuple[AddNode, Constraints] | None:
        if (node := self._node_of.get(key)) is not None:
            return (self._nodes[node], self._residents[node][key]) if node in self._nodes else None
        return None if self._base is None or key in self._removed else self._base._resident(key)

    def terms_against(self, constraints: Constraints) -> list[PodTerm]:
        """The anti-affinity of running work that selects it."""
        if not self._holders:
            return []
        identity = Identity.of(constraints)
        return [term for term in self._repelling.candidates(identity.labels) if identity.selected_by(term.pods)]

    def _count(self, key: str, node: AddNode, constraints: Constraints, change: int) -> None:
        self._census.change(Identity.of(constraints), node, change)
        for term in constraints.anti_affinity:
            if term.topology_key in node.labels:
                self._count_holder(term, node.labels[term.topology_key], change)
        if constraints.host_ports or constraints.volumes:
            tenants = self._tenants.setdefault(node.id, {})
            if change > 0:
                tenants[key] = constraints
            else:
                del tenants[key]
                if not tenants:
                    del self._tenants[node.id]
            for name in _exclusive_volumes(constraints):
                bump(self._volume_users, name, change)

    def _count_holder(self, term: PodTerm, domain: str, change: int) -> None:
        if term not in self._holders:
            self._holders[term] = {}
            self._repelling.add(term, term.pods)
        bump(self._holders[term], domain, change)
        if not self._holders[term]:
            del self._holders[term]
            self._repelling.remove(term)


def _exclusive_volumes(constraints: Constraints) -> list[str]:
    return [volume.shared_as for volume in constraints.volumes if volume.exclusive and volume.shared_as]


def _always(mismatch: Mismatch, node: AddNode) -> Mismatch:
    return mismatch
