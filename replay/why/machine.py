"""Making room on the local manager's one machine, to which nothing can be added."""

from ...events.commands import LOCAL_NODE, AddAsk
from ...events.resources import GPU, shortfall, total_of
from ...policy.index.accounts import AppAccount, Booking, NodeAccount
from ...policy.index.devices import Tenancy
from ...policy.index.order import ask_rank
from ...state.model import Cluster
from ..serving_order import is_in_line
from .changes import GrowNode, RaisePriority, Step, StopWork, UndrainDevices
from .devices import to_stop, to_undrain
from .explainer import Explainer
from .line import ahead_of
from .reasons import WaitCode


def is_one_machine(state: Cluster) -> bool:
    return len(state.nodes) == 1 and LOCAL_NODE in state.nodes


def ways_to_make_room(explainer: Explainer, keys: list[str]) -> list[list[Step]]:
    """The mildest first. None at all if the machine is too small."""
    ledger = explainer.ledger_of(explainer.state.asks[keys[0]].spec.app)
    if (node := ledger.nodes.by_id.get(LOCAL_NODE)) is None:
        return []
    first = ledger.bookings[keys[0]]
    account, members = first.account, _in_need_of_room(explainer, [ledger.bookings[key] for key in keys])
    freeing: list[Step] = []
    has_preempted = any(reason.code is WaitCode.AWAITING_RELEASE for reason in explainer.reasons(keys[0]))
    if not has_preempted:
        if (steps := _freeing(node, [member.spec for member in sorted(members, key=ask_rank)], account)) is None:
            return []
        freeing = steps
    promised = (member for hold in ledger.holds for member in hold.homes)
    rivals = [other for other in dict.fromkeys((*promised, *ahead_of(ledger, first))) if other.account is not account]
    if not rivals:
        return [freeing]
    priority = 1 + max(other.spec.priority for other in (first, *rivals))
    passing = RaisePriority(account.app.spec.id, priority)
    return [freeing, [*freeing, passing], [*freeing, StopWork(tuple(other.spec.key for other in rivals))]]


def _in_need_of_room(explainer: Explainer, wanted: list[Booking]) -> set[Booking]:
    members = {booking for booking in wanted if is_in_line(booking)}
    if not members:  # They replace placeholders, which need the room instead.
        members = {each for each in explainer.pending_of(wanted[0].spec.app) if each.spec.placeholder}
    return members.union(*(unit.members for unit in set(map(explainer.unit, members))))


def _freeing(node: NodeAccount, load: list[AddAsk], asker: AppAccount) -> list[Step] | None:
    """Whole jobs are stopped: its user's own before others', and the newest first. A drain is ended only if it must."""
    steps: list[Step] = []
    if (undrained := to_undrain(node, load, Tenancy(node.devices))) is None:
        return None
    if undrained:
        steps.append(UndrainDevices(node.id, tuple(undrained)))
    by_job: dict[AppAccount, list[Booking]] = {}
    for booking in node.bookings:
        if booking.account is not asker:
            by_job.setdefault(booking.account, []).append(booking)
    jobs = sorted(by_job, key=lambda account: (account.app.spec.user == asker.app.spec.user, account.app.serial))
    drained = [name for name in node.drained_devices if name not in undrained]
    if (stopped := to_stop(node, load, [by_job[each] for each in jobs], drained)) is None:
        return None
    if stopped:
        need, freed = (total_of(each.resources for each in specs) for specs in (load, (b.spec for b in stopped)))
        by = shortfall(need, node.free) or {kind: freed[kind] for kind in [GPU] if kind in freed}
        keys = (key for account in dict.fromkeys(each.account for each in stopped) for key in account.bookings)
        steps.append(GrowNode(node.id, by, tuple(keys)))
    return steps
