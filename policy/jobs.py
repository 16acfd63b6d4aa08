"""A job is what the planner starts in one step: a whole gang's placeholders, or a single ask."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..events.commands import AddAsk, AddNode
from ..events.resources import MAX_AMOUNT, Resources, add_to, fits, take_from, times, total_of
from . import node_choice
from .books.agenda import Group, Stage
from .constraints import static_mismatch
from .outlook import plus

if TYPE_CHECKING:
    from .books.accounts import AppAccount, Booking
    from .books.ledger import Ledger
    from .books.nodes import NodeAccount

Placements = list[tuple["Booking", "NodeAccount"]]
Rooms = Mapping["NodeAccount", Resources]


@dataclass(slots=True)
class Job:
    account: AppAccount
    first: Booking  # Its place in the order is this ask's.
    members: list[Booking]  # The hardest to place first.
    total: Resources
    shapes: list[tuple[AddAsk, int]]  # Runs of like members.
    missing: bool = False  # Some of the gang's placeholders have not been asked for yet.


def job_of(group: Group) -> Job:
    account = group.account
    if group.demand.stage is not Stage.WHOLE:
        return single_job(group.first)
    if account.job is None:
        account.job = whole_job(account, group.bookings())
    return account.job


def single_job(ask: Booking) -> Job:
    return Job(ask.account, ask, [ask], ask.spec.resources, [(ask.spec, 1)])


def whole_job(account: AppAccount, members: list[Booking]) -> Job:
    """`members` are its pending placeholders, in order."""
    alike: dict[object, list[Booking]] = {}
    for member in members:
        alike.setdefault((member.spec.constraints, *member.spec.resources.items()), []).append(member)
    total = total_of(times(run[0].spec.resources, len(run)) for run in alike.values())
    # Scarce types show as a large part of the total in a small member, so those go first too.
    runs = sorted(alike.values(), key=lambda run: -sum(n / total[kind] for kind, n in run[0].spec.resources.items()))
    gang = account.app.spec.gang
    asked = (booking.spec.resources for booking in account.bookings.values() if booking.spec.placeholder)
    missing = gang is not None and not account.app.gang_complete and not fits(gang.total, total_of(asked))
    ordered = [member for run in runs for member in run]
    return Job(account, members[0], ordered, total, [(run[0].spec, len(run)) for run in runs], missing)


def label_choices(ledger: Ledger, account: AppAccount) -> Iterator[Callable[[AddNode], bool] | None]:
    """The sets of nodes to try in turn, for a gang whose members share a label. None is every node."""
    gang = account.app.spec.gang
    if gang is not None and (label := gang.same_label):
        held = [booking.node for booking in account.bookings.values() if booking.node is not None]
        nodes = held or ledger.nodes.by_id.values()
        for value in sorted({node.spec.labels[label] for node in nodes if label in node.spec.labels}):
            yield lambda node, value=value: node.labels.get(label) == value  # type: ignore[misc]
        if gang.same_label_required:
            return
    yield None


def place_now(ledger: Ledger, job: Job, only: Callable[[AddNode], bool] | None = None) -> Placements | None:
    """A node for every member, by the node sort policy, or nothing."""
    if len(job.members) > 1 and not fits(job.total, ledger.nodes.open_room()):
        return None
    for labelled in label_choices(ledger, job.account):
        allowed = _both(labelled, only)
        if (placements := _by_policy(ledger, job, allowed)) is not None:
            return placements
        # Spreading may leave gaps too small for the later members where packing would not.
        if len(job.shapes) > 1:
            rooms = {node: node.free for node in ledger.nodes.open_nodes()}
            if (placements := pack_checked(ledger, job, rooms, allowed)) is not None:
                return placements
    return None


def _both(
    first: Callable[[AddNode], bool] | None, second: Callable[[AddNode], bool] | None
) -> Callable[[AddNode], bool] | None:
    return first or second if first is None or second is None else lambda node: first(node) and second(node)


def _by_policy(ledger: Ledger, job: Job, allowed: Callable[[AddNode], bool] | None) -> Placements | None:
    """Tries the members out on the node index, and leaves it as it was."""
    placements: Placements = []
    for member in job.members:
        spec = member.spec
        mismatch = node_choice.node_filter(ledger, spec.constraints)
        if allowed is not None:
            mismatch = restricted(mismatch, allowed)
        node = ledger.nodes.first_fit(spec.resources, mismatch)
        if node is None:
            break
        if len(job.members) == 1:
            return [(member, node)]
        placements.append((member, node))
        take_from(node.free, spec.resources)
        ledger.nodes.reorder(node)
        ledger.topology.add(spec.key, node.id, spec.constraints)
    for member, node in placements:
        add_to(node.free, member.spec.resources)
        ledger.topology.remove(member.spec.key)
    for node in dict.fromkeys(node for _, node in placements):
        ledger.nodes.reorder(node)
    return placements if len(placements) == len(job.members) else None


def restricted(
    mismatch: Callable[[AddNode], object] | None, allowed: Callable[[AddNode], bool]
) -> Callable[[AddNode], object]:
    return lambda node: (mismatch and mismatch(node)) if allowed(node) else "label"


def how_many_fit(each: Resources, room: Resources) -> int:
    count = MAX_AMOUNT
    for kind, amount in each.items():
        if amount and (most := room.get(kind, 0) // amount) < count:
            count = most
    return max(count, 0)


def pack(job: Job, rooms: Rooms, allowed: Callable[[AddNode], bool] | None) -> list[tuple[NodeAccount, int]] | None:
    """Fill imagined rooms one after another: how many members go on each node, in the members' order."""
    counts = []
    taken: dict[NodeAccount, Resources] = {}
    for spec, left in job.shapes:
        for node, room in rooms.items():
            count = how_many_fit(spec.resources, plus(room, taken[node], -1) if node in taken else room)
            if count <= 0 or (allowed and not allowed(node.spec)) or static_mismatch(spec.constraints, node.spec):
                continue
            count = min(count, left)
            counts.append((node, count))
            add_to(taken.setdefault(node, {}), times(spec.resources, count))
            if not (left := left - count):
                break
        else:
            return None
    return counts


def would_fit(ledger: Ledger, job: Job, rooms: Rooms) -> bool:
    """Ports and affinities between members are left out of this forecast."""
    return any(pack(job, rooms, allowed) is not None for allowed in label_choices(ledger, job.account))


def pack_checked(
    ledger: Ledger,
    job: Job,
    rooms: Rooms,
    allowed: Callable[[AddNode], bool] | None,
    without: Iterable[str] = (),
    homes: Sequence[NodeAccount] = (),
) -> Placements | None:
    """Like `pack`, but member by member and with every constraint, so that it can be acted on.

    With `homes`, each member may go only on its own.
    """
    placements: Placements = []
    left = dict(rooms)
    gone = list(without)
    for position, member in enumerate(job.members):
        spec = member.spec
        mismatch = ledger.topology.node_filter(spec.constraints, gone)
        roomy = (n for n in homes[position : position + 1] or left if fits(spec.resources, left.get(n, {})))
        node = next((n for n in roomy if (not allowed or allowed(n.spec)) and mismatch(n.spec) is None), None)
        if node is None:
            break
        placements.append((member, node))
        left[node] = dict(left[node])
        take_from(left[node], spec.resources)
        ledger.topology.add(spec.key, node.id, spec.constraints)
    for member, _ in placements:
        ledger.topology.remove(member.spec.key)
    return placements if len(placements) == len(job.members) else None
