"""Which pending asks new nodes would start, where they compete for a limit. The real engine is given ample room."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from ..events.commands import AddAsk, AddNode
from ..events.constraints import Constraints
from ..events.events import Allocated
from ..events.resources import Resources, add_to, total_of, within
from ..policy.index import Books
from ..policy.index.accounts import Meter
from ..state.model import Cluster
from .trial import Trial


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
    for app in trial.state.apps.values():
        if app.spec.gang is not None:
            app.spec = replace(app.spec, gang=replace(app.spec.gang, same_label="", same_label_required=False))
        for ask in app.asks.values():
            if not ask.node:
                ask.spec = _for_any_node(ask.spec)
                add_to(room[app.spec.partition], ask.spec.resources)
    trial.send([AddNode(f"new nodes of {name}", capacity, partition=name) for name, capacity in room.items()])
    started = (state.asks[event.key] for _, event in trial.events if isinstance(event, Allocated))
    return [ask.spec.key for ask in started if not (ask.victims or ask.claim_lead)]


def _for_any_node(spec: AddAsk) -> AddAsk:
    """New nodes come in whatever kinds and numbers suit the ask, so only the rules that no node can meet are left."""
    if spec.constraints is None or spec.required_node:
        return spec
    exclusive = tuple(volume for volume in spec.constraints.volumes if volume.exclusive)
    return replace(spec, constraints=Constraints(volumes=exclusive, unsupported=spec.constraints.unsupported))
