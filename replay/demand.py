"""Which pending asks new nodes would start, where they compete for a limit. The real engine is given ample room."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from ..events.commands import AddAsk, AddNode
from ..events.constraints import Constraints, NodeTerm, Operator, Requirement
from ..events.events import Allocated
from ..events.resources import GPU, Resources, add_to, total_of, within
from ..policy.constraints import static_mismatch
from ..policy.index import Books
from ..policy.index.accounts import Meter
from ..state.model import Cluster
from .trial import Trial
from .why.changes import in_whole_units


def order_matters(books: Books) -> bool:
    """False if the limits allow all that is pending at once, so that each ask can be judged alone."""
    needs: defaultdict[Meter, Resources] = defaultdict(dict)
    apps: Counter[Meter] = Counter()
    for ledger in books.ledgers.values():
        for account in ledger.accounts.values():
            app = account.app
            if not app.pending:
                continue
            if account.queue.rules.sort == "stateaware":
                return True
            if limited := [meter for meter in account.meters if meter.max or meter.max_apps]:
                need = total_of(ask.spec.resources for ask in app.asks.values() if not ask.node)
                need |= dict.fromkeys(ledger.models, need.get(GPU, 0))  # It might all go to any one.
                for meter in limited:
                    add_to(needs[meter], need)
                    apps[meter] += not (app.queue_slot and app.user_slot)
    return any(
        not within(need, meter.used, meter.max) or 0 < meter.max_apps < meter.running + apps[meter]
        for meter, need in needs.items()
    )


def started_by_new_nodes(state: Cluster, now: int) -> list[str]:
    """The keys. An ask that has preempted is left out, since its room is on its way."""
    trial = Trial(state, now, lambda _: False)
    room: defaultdict[str, Resources] = defaultdict(dict)
    products = _Products(state)
    for app in trial.state.apps.values():
        if app.spec.gang is not None:
            app.spec = replace(app.spec, gang=replace(app.spec.gang, same_label="", same_label_required=False))
        for ask in app.asks.values():
            if not ask.node:
                ask.spec = _for_any_node(ask.spec, products.term_for(ask.spec, app.spec.partition))
                add_to(room[app.spec.partition], in_whole_units(ask.spec.resources))
    trial.send(
        [
            AddNode(f"new nodes of {name} {product}", capacity, labels, partition=name)
            for name, capacity in room.items()
            for product, labels in products.labels(name).items()
        ]
    )
    started = (state.asks[event.key] for _, event in trial.events if isinstance(event, Allocated))
    return [ask.spec.key for ask in started if not (ask.victims or ask.claim_lead)]


class _Products:
    """The values of the label that gives a node its model. New nodes have them too, or no model's quota would bind."""

    def __init__(self, state: Cluster) -> None:
        self._state = state
        self._terms: dict[tuple[str, Constraints | None], NodeTerm | None] = {}
        self._seen: defaultdict[str, dict[str, None]] = defaultdict(lambda: {"": None})

    def term_for(self, spec: AddAsk, partition: str) -> NodeTerm | None:
        """Those of the nodes that it may use, or else the one that it selects. None if any node will do."""
        settings, key = self._state.partitions[partition].settings, (partition, spec.constraints)
        if not settings.gpu_models or GPU not in spec.resources:
            return None
        if key not in self._terms:
            nodes = (n for n in self._state.nodes.values() if n.partition == partition and GPU in n.capacity)
            usable = [node.labels for node in nodes if static_mismatch(spec.constraints, node) is None]
            usable = usable or [dict(spec.constraints.node_selector if spec.constraints else ())]
            values = tuple(sorted({labels.get(settings.gpu_label, "") for labels in usable}))
            self._seen[partition].update(dict.fromkeys(values))
            term = NodeTerm((Requirement(settings.gpu_label, Operator.IN, values),))
            self._terms[key] = None if "" in values else term
        return self._terms[key]

    def labels(self, partition: str) -> dict[str, dict[str, str]]:
        label = self._state.partitions[partition].settings.gpu_label
        return {value: {label: value} if value else {} for value in self._seen[partition]}


def _for_any_node(spec: AddAsk, products: NodeTerm | None) -> AddAsk:
    """New nodes come in whatever kinds and numbers suit the ask, so only the rules that no node can meet are left."""
    if (spec.constraints is None and products is None) or spec.required_node:
        return spec
    rules = spec.constraints or Constraints()
    exclusive = tuple(volume for volume in rules.volumes if volume.exclusive)
    affinity = None if products is None else (products,)
    kept = Constraints(node_affinity=affinity, volumes=exclusive, unsupported=rules.unsupported)
    return replace(spec, constraints=kept)
