"""A unit is what starts together: one ask, or the members that a gang needs to be whole."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

import msgspec

from ...events.commands import Gang
from ...events.constraints import Constraints
from ...events.resources import Amount, Resources, fits, ratio, times, total_of
from ...state.gangs import Headcount
from ..index.accounts import AppAccount, Booking, GangAccount, NodeAccount
from ..index.devices import has_claims
from ..index.durations import expected_duration, time_limit
from ..index.endings import UNKNOWN
from ..index.ledger import Ledger
from ..index.order import ask_rank, level_of
from ..index.sketch import Window

Placements = list[tuple[Booking, NodeAccount]]  # In an order in which each is allowed beside those before it.


class Miss(Enum):
    NO_PLACE = auto()
    CUT_SHORT = auto()  # There may be a way that was not tried.


class Unit(msgspec.Struct, eq=False):
    """Made by `alone` or `together`."""

    lead: Booking  # Its place in the order is this ask's.
    account: AppAccount
    members: Sequence[Booking]  # In the order of asks.
    runs: Sequence[Sequence[Booking]]  # Of like members, the hardest to place first.
    total: Resources
    has_a_choice: bool = False  # Unlike members of its gang could start instead of some of these.
    model: str | None = None  # Its GPUs must be of this, which its total then counts. "" is none of those defined.
    most_gpus: dict[NodeAccount, Amount] | None = None  # For nodes whose model has too little quota for more.
    models_for: dict[str, tuple[str, ...]] | None = None  # By key, where its members have been divided among models.
    # A unit that is small enough to search completely has these, and neither `most_gpus` nor `models_for`.
    model_quotas: dict[str, Amount] | None = None

    @property
    def labelled_gang(self) -> Gang | None:
        """Its gang, if the members should share the value of a node label."""
        gang = self.account.app.spec.gang
        return gang if gang is not None and gang.same_label else None

    @property
    def is_pinned(self) -> bool:
        """It is one ask that requires one node."""
        return bool(self.lead.spec.required_node) and not is_gang_member(self.lead)

    @property
    def has_claims(self) -> bool:
        return any(has_claims(run[0].spec) for run in self.runs)

    @property
    def priority(self) -> int:
        return self.lead.spec.priority

    @property
    def level(self) -> float:
        return level_of(self.account, self.members)

    def kind(self) -> tuple[object, ...]:
        """Units of one kind fit the same nodes."""
        spec, gang = self.lead.spec, None if self.account.gang is None else self.labelled_gang
        if gang is None and len(self.members) == 1:
            return (spec.constraints, spec.required_node, tuple(spec.resources.items()))
        # Where it has members already, they choose its rack.
        app = self.account.app
        is_free = len(self.members) > 1 and app.started_at is None
        racks = gang and (gang.same_label, gang.same_label_required, is_free or self.account)
        shapes = [(m.spec.constraints, m.spec.required_node, *m.spec.resources.items()) for r in self.runs for m in r]
        return (racks, tuple(shapes))

    def duration(self, ledger: Ledger) -> int | None:
        """How long the last of its members is taken to run. None is unknown."""
        by_limit = {member.spec.time_limit_ms: member for member in self.members}
        durations = [expected_duration(ledger, member) for member in by_limit.values()]
        return None if None in durations else max(filter(None, durations))

    def time_limit(self) -> int | None:
        limits = {time_limit(member) for member in self.members}
        return None if None in limits else max(filter(None, limits))

    def promised_duration(self, ledger: Ledger) -> int | None:
        """How long a promise keeps its room. Under `smallest` a firm one may come next, and count on that."""
        return (self.account.backlog and self.time_limit()) or self.duration(ledger)

    def window(self, ledger: Ledger, as_promised: bool = False) -> Window:
        """Were it to start at once. An ask that requires its node minds a maintenance window no more than a drain."""
        duration = self.promised_duration(ledger) if as_promised else self.duration(ledger)
        return window_from(ledger.now, duration, self.time_limit(), not self.is_pinned)


def window_from(now: int, duration: int | None, limit: int | None, minds_maintenance: bool = False) -> Window:
    end, latest_end = UNKNOWN + 1 if duration is None else now + duration, UNKNOWN + 1 if limit is None else now + limit
    return Window(None, end, limit is not None, 0, latest_end, minds_maintenance)


def alone(booking: Booking) -> Unit:
    members = (booking,)
    return Unit(booking, booking.account, members, (members,), booking.spec.resources)


def loads_of(placements: Iterable[tuple[Booking, NodeAccount]]) -> dict[NodeAccount, list[Booking]]:
    loads: dict[NodeAccount, list[Booking]] = {}
    for member, node in placements:
        loads.setdefault(node, []).append(member)
    return loads


def together(members: Sequence[Booking]) -> Unit:
    if len(members) == 1:
        return alone(members[0])
    alike: dict[object, list[Booking]] = {}
    for member in members:
        terms = placement_terms(member.spec.constraints, member.spec.required_node)
        alike.setdefault((terms, *member.spec.resources.items()), []).append(member)
    total = total_of(times(run[0].spec.resources, len(run)) for run in alike.values())
    # Scarce types show as a large part of the total in a small member, so those go first too.
    runs = sorted(
        alike.values(), key=lambda run: -sum(ratio(n, total[kind]) for kind, n in run[0].spec.resources.items())
    )
    return Unit(members[0], members[0].account, members, runs, total)


def is_gang_member(booking: Booking) -> bool:
    """Whether it is pending, and cannot start before its gang is whole."""
    gang = booking.account.gang
    return gang is not None and booking in gang.pending and gang.lacks_members


def is_incomplete(gang: GangAccount) -> bool:
    """It has not started, or must start again, and too few of its members have been asked for."""
    if gang.is_under_way:
        return False
    everyone = Headcount(gang.held, gang.asked) if gang.held.size else gang.asked
    if everyone.covers(gang.spec, gang.app.gang_size):
        return False
    if not (gang.placeholders_asked and fits(gang.spec.total, everyone.total)):
        return True
    # Placeholders need only add up to its total. Surplus members would not start with them, so they do not count.
    return not fits(gang.spec.total, total_of((gang.held.total, oldest_members(gang).total)))


def oldest_members(gang: GangAccount) -> Unit:
    """All its pending placeholders, and as many real members as it then lacks."""
    pending = sorted(gang.pending, key=ask_rank)
    if gang.placeholders_asked == len(pending):
        return together(pending)
    headcount, needed = Headcount(gang.held), set()
    for member in sorted(pending, key=lambda member: not member.spec.placeholder):
        if member.spec.placeholder or headcount.lacks(gang.spec, member.spec, gang.app.gang_size):
            headcount.add(member.spec)
            needed.add(member)
    return together([member for member in pending if member in needed] or pending)  # Those needed may be yet to come.


def placement_terms(rules: Constraints | None, required_node: str) -> object:
    """What it needs besides room. Labels are left out, since controllers give each member its index as one."""
    placement = rules and (rules.node_selector, rules.tolerations, rules.node_affinity, rules.volume_affinity)
    neighbours = rules and (rules.affinity, rules.anti_affinity, rules.spread, rules.unsupported, rules.devices)
    return (placement, neighbours, required_node)
