"""Keeping the books.

Each `refresh_` function compares a part of the state with what was last booked for it, books the difference, and
notes what changed. Opening the books is refreshing everything.
"""

from bisect import bisect_left, insort
from collections.abc import Collection

from msgspec.structs import replace

from ...events.config import ROOT
from ...events.events import UsageCounted
from ...events.resources import GPU, take_from
from ...state.model import ACCEPTED, FINISHED, STARTING, App, Cluster
from . import order
from .accounts import GONE, AppAccount, Backlog, Meter, NodeAccount, QueueAccount, Status
from .asks import refresh_asks
from .durations import predicted_run, time_limit
from .holds import refresh_hold
from .ledger import Ledger
from .occupancy import arrive, book_end, unbook_end, vacate
from .shares import NEVER_RAN, Sharer, logged_usage, standing_of, user_weight
from .stranding import Stranding


class Books:
    """A ledger for each partition."""

    def __init__(self, state: Cluster) -> None:
        self.state = state
        self.ledgers = {name: open_ledger(state, name) for name in state.partitions}

    def of_app(self, app_id: str) -> Ledger:
        return self.ledgers[self.state.apps[app_id].spec.partition]


def open_ledger(state: Cluster, name: str) -> Ledger:
    ledger = Ledger(state, name)
    for path in ledger.partition.queues:
        refresh_queue(ledger, path)
    ledger.root = ledger.queues[ROOT]
    for node in state.nodes.values():
        if node.partition == name:
            refresh_node(ledger, node.id)
    for key, foreign in state.foreign.items():
        if foreign.node in ledger.nodes.by_id:
            refresh_foreign(ledger, key)
    for app in state.apps.values():
        if app.spec.partition == name and app.state not in FINISHED:
            refresh_app(ledger, app, app.asks)
    rerank(ledger)
    ledger.changed.clear()
    return ledger


def refresh_queue(ledger: Ledger, path: str) -> None:
    ledger.version += 1
    queue, account = ledger.partition.queues.get(path), ledger.queues.get(path)
    if queue is None:
        if account is not None and account.parent is not None:
            del ledger.queues[path], account.parent.children[path]
            ledger.quota_queues = [other for other in ledger.quota_queues if other is not account]
            ledger.changed.queues[account] = None
        return
    if account is None:
        parent = ledger.queues.get(path.rpartition(".")[0])
        account = ledger.queues[path] = QueueAccount(path, queue, parent)
        if parent is not None:
            parent.children[path] = account
        if (account.rules.quota_delay_ms and not queue.settings.dynamic) or queue.over_max_since is not None:
            ledger.quota_queues.append(account)
        ledger.protects_young_work |= account.rules.min_runtime_ms > 0
        _refresh_standing(ledger, path, "")
        if account.rules.halflife_ms and ledger.partition.usage:
            ledger.new_queues[account] = None
    else:
        _take_new_quota(ledger, account)
    ledger.changed.queues[account] = None


def _take_new_quota(ledger: Ledger, queue: QueueAccount) -> None:
    """Only quota tags change a queue in place: a reload opens the books afresh."""
    placed = [booking for booking in queue.bookings() if booking.end is not None]
    for booking in placed:
        unbook_end(ledger, booking)
    queue.read_settings()
    for booking in placed:
        book_end(ledger, booking)
    for hold in list(queue.promised):
        refresh_hold(ledger, hold.account, afresh=True)
    changed = ledger.changed
    changed.meters[queue] = changed.fixtures = True
    changed.apps.update(dict.fromkeys(queue.apps.values(), True))
    changed.asks.update({booking: None for booking in queue.bookings() if booking.pending})
    changed.gangs.update({account: None for account in queue.apps.values() if account.gang is not None})


def refresh_standings(ledger: Ledger, counted: UsageCounted) -> None:
    for path, users in counted.usage.items():
        for user in users:
            _refresh_standing(ledger, path, user)


def _refresh_standing(ledger: Ledger, path: str, user: str) -> None:
    queue = ledger.queues.get(path)
    if queue is None or (sharer := queue.users.get(user) if user else queue.sharer) is None:
        return
    before, sharer.standing = sharer.standing, standing_of(logged_usage(ledger.partition, path, user), sharer.weight)
    (ledger.changed.standings if user else ledger.changed.queues)[queue] = None
    if (before == NEVER_RAN) != (sharer.standing == NEVER_RAN):  # They change cohorts.
        for app_id in sharer.apps:
            ledger.changed.apps.setdefault(ledger.accounts[app_id], False)


def refresh_node(ledger: Ledger, node_id: str) -> None:
    ledger.version += 1
    ledger.changed.capacity = ledger.changed.neighbours = True
    spec, node = ledger.state.nodes.get(node_id), ledger.nodes.by_id.get(node_id)
    if spec is None:
        if node is not None:
            ledger.nodes.remove(node)
            if ledger.stranding is not None:
                ledger.stranding.note([node])
            ledger.maintained.pop(node, None)
            ledger.topology.remove_node(node_id)
    else:
        model = ledger.partition.settings.model_of(spec.labels)
        if model and GPU in spec.capacity:
            spec = replace(spec, capacity={**spec.capacity, model: spec.capacity[GPU]})
        if node is None:
            node = ledger.nodes.add(spec)
        else:
            ledger.nodes.change(node, spec)
        node.model, node.known_tenancy = model, None
        node.drained_devices = tuple(ledger.partition.drained_devices.get(node_id, ()))
        ledger.checks_devices |= bool(node.drained_devices or spec.devices)
        ledger.topology.set_node(spec)
        drain = ledger.partition.drains.get(node_id)
        node.maintenance = None if drain is None or drain.in_force else drain
        if node.maintenance is None:
            ledger.maintained.pop(node, None)
        else:
            ledger.maintained[node] = None
        ledger.changed.nodes[node] = True
    for hold in [hold for hold in ledger.holds if node_id in hold.promise.nodes.values()]:
        refresh_hold(ledger, hold.account, afresh=True)
    ledger.changed.fixtures = True


def refresh_foreign(ledger: Ledger, key: str) -> None:
    ledger.version += 1
    if key in ledger.foreign:
        before, node = ledger.foreign.pop(key)
        del node.foreign[key]
        vacate(ledger, node, key, node.charge_for(before.resources), before.constraints is not None, {})
        ledger.changed.fixtures = True
    if (foreign := ledger.state.foreign.get(key)) is not None:
        node = ledger.nodes.by_id[foreign.node]
        ledger.foreign[key] = (foreign, node)
        node.foreign[key], node.known_tenancy = foreign, None
        gpus = foreign.resources.get(GPU, 0)
        ledger.checks_devices |= bool(gpus % 1) or len(foreign.devices) > gpus
        take_from(node.free, node.charge_for(foreign.resources))
        _note_lasting_loss(ledger, node)
        if foreign.constraints is not None:
            arrive(ledger, key, node.id, foreign.constraints)


def _note_lasting_loss(ledger: Ledger, node: NodeAccount) -> None:
    ledger.changed.nodes.setdefault(node, False)
    ledger.changed.holds.update(dict.fromkeys(node.holds))
    ledger.changed.fixtures = True


def refresh_app(ledger: Ledger, app: App, keys: Collection[str]) -> None:
    """Book the application's own changes, and those of the asks named."""
    ledger.version += 1
    app_id = app.spec.id
    live = ledger.state.apps.get(app_id) is app and app.state not in FINISHED
    account = ledger.accounts.get(app_id)
    if account is None:
        if not live:
            return
        queue = ledger.queues[app.queue]
        account = ledger.accounts[app_id] = queue.apps[app_id] = AppAccount(app, queue)
        if queue.rules.halflife_ms:
            _join_its_user(ledger, account)
    refresh_asks(ledger, account, keys)
    if account.gang is not None:
        ledger.changed.gangs[account] = None
    if ledger.holders and app.placeholders:  # One that is leaving may have lost the member that would replace it.
        ledger.recheck_pinned()
    if ledger.backfills:
        refresh_hold(ledger, account)
        _book_history(ledger, account, live)
    status = Status(
        app.state,
        app.queue_slot,
        app.user_slot,
        app.set_aside,
        app.submitted,
        app.backoff_until,
        app.held,
        app.gate,
        app.begin,
    )
    if not live:
        _book_status(ledger, account, GONE)
        account.close()
        del ledger.accounts[app_id], account.queue.apps[app_id]
        if account.user is not None:
            del account.user.apps[app_id]
            if not account.user.apps:
                del account.queue.users[account.user.user]
    elif status != account.status:
        _book_status(ledger, account, status)
    rules = account.queue.rules
    if rules.backoff_asks:
        ledger.changed.apps.setdefault(account, False)
    if rules.sort == "stateaware":
        _book_turn(ledger, account)


def _join_its_user(ledger: Ledger, account: AppAccount) -> None:
    queue, spec = account.queue, account.app.spec
    if spec.user not in queue.users:
        queue.users[spec.user] = Sharer(queue.path, spec.user, queue.rules, user_weight(queue.rules, spec.user), {})
        _refresh_standing(ledger, queue.path, spec.user)
    account.user = queue.users[spec.user]
    account.user.apps[spec.id] = None
    account.sharers += (account.user,)


def _book_status(ledger: Ledger, account: AppAccount, status: Status) -> None:
    before, account.status = account.status, status
    leaf = account.queue
    leaf.starting += (status.state is STARTING) - (before.state is STARTING)
    if status.queue_slot != before.queue_slot:
        _count_slot(ledger, leaf.chain, status.queue_slot - before.queue_slot)
    if status.user_slot != before.user_slot:
        _count_slot(ledger, account.allowances, status.user_slot - before.user_slot)
    if account.awaiting:
        ledger.changed.swappers[account] = None
    ledger.changed.apps[account] = True


def _count_slot(ledger: Ledger, meters: tuple[Meter, ...], change: int) -> None:
    for meter in meters:
        meter.running += change
        if change < 0 and meter.max_apps:
            ledger.changed.meters[meter] = True


def _book_turn(ledger: Ledger, account: AppAccount) -> None:
    """Under `stateaware`, keep track of whose turn it is to start."""
    leaf, app = account.queue, account.app
    in_line = account.status.state is ACCEPTED and account.priority is not None and not (app.set_aside or app.is_gated)
    entry = (app.submitted, app.serial, account) if in_line else None
    if entry != account.accepted_entry:
        if account.accepted_entry is not None:
            leaf.accepted.remove(account.accepted_entry)
        if entry is not None:
            insort(leaf.accepted, entry)
        account.accepted_entry = entry
    if leaf.accepted and not leaf.starting:
        ledger.changed.apps[leaf.accepted[0][2]] = True
    ledger.changed.holds.update(dict.fromkeys(leaf.promised))


def _book_history(ledger: Ledger, account: AppAccount, live: bool) -> None:
    """A run that ends changes what is predicted for all that its user has waiting."""
    user = account.app.spec.user
    history = ledger.partition.run_times.get(user)
    known, waiting = ledger.predicted_apps.pop(user, (history, {}))
    if live and account.app.pending and account.queue.rules.predicts:
        waiting[account] = None
    else:
        waiting.pop(account, None)
    for other in waiting if known is not history else ():
        pending = {booking: None for booking in other.bookings.values() if booking.pending}
        if all(predicted_run(known, limit) == predicted_run(history, limit) for limit in set(map(time_limit, pending))):
            continue
        ledger.changed.asks.update(pending)
        if other.gang is not None:
            ledger.changed.gangs[other] = None
        if other.backlog is not None:
            ledger.changed.apps.setdefault(other, False)
    if waiting:
        ledger.predicted_apps[user] = (history, waiting)


def advance(ledger: Ledger, now: int) -> None:
    """Patience runs out, and work that has outrun its prediction is counted on to end at its time limit instead."""
    ledger.now = now
    for ends, _, account in ledger.patience_ends:
        if ends > now:
            break
        ledger.changed.apps.setdefault(account, False)
    while ledger.predictions and ledger.predictions[0][0] < now:
        ledger.version += 1
        booking = ledger.predictions[0][2]
        unbook_end(ledger, booking)
        book_end(ledger, booking)


def rerank(ledger: Ledger) -> None:
    """Bring claims, and the order of applications, queues and nodes, up to date with what has changed."""
    changed = ledger.changed
    while changed.claims:  # Once for all its members, since the lead's booking adds them up.
        if (lead := ledger.bookings.get(changed.claims.popitem()[0])) is not None and lead.ask.victims:
            refresh_asks(ledger, lead.account, [lead.spec.key])
    if changed.capacity:
        changed.queues.update(dict.fromkeys(ledger.queues.values()))
        for queue in ledger.queues.values():
            queue.share_base = None
            for account in queue.apps.values() if queue.rules.backfill == "smallest" else ():
                changed.apps.setdefault(account, False)
    if changed.apps:
        for account in changed.apps:
            if account.backlog is not None:
                _book_patience(ledger, account, account.backlog)
            account.rank = order.app_rank(ledger, account)
            if account.user is not None:
                account.cohort = order.cohort_of(account)
    capacity = ledger.nodes.capacity
    for queue in changed.queues:
        while (parent := queue.parent) is not None:
            queue.rank = order.queue_rank(queue, parent, capacity, queue.used, queue.pending_weight)
            queue = parent
    if changed.nodes:
        ledger.nodes.reorder(changed.nodes)
    for node, gained in changed.nodes.items() if ledger.checks_devices else ():
        # Taking room can open some: a part may be reported on the GPU that nameless work was counted on.
        if not gained and node.devices.gpus and node.tenancy.parts and node.tenancy.gpus_without_names():
            changed.nodes[node] = True
    if ledger.stranding is not None:
        ledger.stranding.note(changed.nodes)


def refresh_mix(ledger: Ledger) -> None:
    ledger.version += 1
    ledger.outdating_the_mix.clear()
    ledger.stranding = Stranding(ledger.mix)
    ledger.stranding.note(ledger.nodes.by_id.values())


def _book_patience(ledger: Ledger, account: AppAccount, backlog: Backlog) -> None:
    """It runs from its oldest pending ask."""
    serial, was_overdue = account.app.serial, account.is_overdue
    if backlog.patience_ends is not None and not was_overdue:
        del ledger.patience_ends[bisect_left(ledger.patience_ends, (backlog.patience_ends, serial))]
    ends = backlog.patience_ends = min(backlog.by_age) + account.queue.rules.patience_ms if backlog.by_age else None
    account.is_overdue = ends is not None and ends <= ledger.now
    if ends is not None and not account.is_overdue:
        insort(ledger.patience_ends, (ends, serial, account))
    if account.hold is not None and account.is_overdue != was_overdue:
        ledger.changed.holds[account.hold] = None
