"""Which node and devices one ask is given: by its claims' choices, and under `pack` by what would be stranded."""

from collections import Counter
from collections.abc import Iterator

from ....events import events as e
from ....events.commands import AddAsk
from ....events.resources import GPU, Amount, Resources, fits, take_from
from ....state.model import Cluster
from ..charges import is_tied
from ..constraints import allows
from ..seats import Names, Seating, claim_ways, claims_of, overfills, ways
from ..tally import free_room, leaf_property, may_claim_too_much, seating
from .findings import Check, Objection
from .jobs import Candidate, starts_whole
from .placements import can_start, open_rooms
from .promises import promised

_NEXT_ASK_WEIGHT = 5


def packing_on_event(state: Cluster, event: e.Event) -> Iterator[Objection]:
    if isinstance(event, e.MixLearned):
        yield from _judge_lesson(state, event)
    elif isinstance(event, e.Allocated) and not event.reported:
        app, ask = state.apps[event.app], state.asks[event.key]
        if ask.swap_placeholder or starts_whole(state, app) or any(promised(state, app.spec.partition)):
            return
        if claims_of(ask.spec):
            if not may_claim_too_much(state, app, [ask.spec]):
                yield from _judge_choice(state, ask.spec, event)
        elif leaf_property(state, app, "muster.placement") == "pack" and not (ask.reserved or ask.spec.required_node):
            if not is_tied(app, ask.spec):  # Its gang's need of a model comes first.
                yield from _judge_node(state, Candidate(app, [ask]), event)


def _judge_lesson(state: Cluster, event: e.MixLearned) -> Iterator[Objection]:
    """No seed has asks enough for counts to fade."""
    before = state.partitions[event.partition].mix or e.Mix()
    asks = (ask for ask in state.asks.values() if state.apps[ask.spec.app].spec.partition == event.partition)
    new = [ask for ask in asks if ask.use > before.last_use and GPU in ask.spec.resources]
    expected = _by_size(before) + Counter(frozenset(ask.spec.resources.items()) for ask in new)
    if _by_size(event.mix) != expected or any(ask.use > event.mix.last_use for ask in new):
        yield Objection(Check.MIX, f"{event.mix} is not the mix before, with {[ask.spec.key for ask in new]}")


def _by_size(mix: e.Mix) -> Counter[frozenset[tuple[str, Amount]]]:
    return Counter(frozenset(shape.resources.items()) for shape in mix.shapes for _ in range(shape.count))


def _judge_choice(state: Cluster, spec: AddAsk, event: e.Allocated) -> Iterator[Objection]:
    (first, *others), now = claims_of(spec), seating(state, event.node)
    free = [name for name, rest in now.rests().items() if rest == 1]
    for choice in first:
        matches = claim_ways(now.node, [(choice,), *others], free)
        if possible := {frozenset(way) for way in matches if not overfills(now, spec, way)}:
            if frozenset(event.devices).difference(now.gpus()) not in possible:
                yield Objection(
                    Check.FIRST_CHOICE, f"{spec.key} was given {event.devices}, though {choice} could be met"
                )
            return


def _judge_node(state: Cluster, job: Candidate, event: e.Allocated) -> Iterator[Objection]:
    spec, mix = job.specs[0], state.partitions[job.app.spec.partition].mix or e.Mix()

    def loss(node: str, devices: Names) -> Amount:
        now, room = seating(state, node), free_room(state, node)
        before = _worth(mix, now, room)
        take_from(room, spec.resources)
        return before - _worth(mix, now.beside(spec, devices), room)

    def is_comparable(node: str) -> bool:
        """For a part, `pack` only guesses at GPUs that have no names or need a claim."""
        now = seating(state, node)
        return not spec.resources.get(GPU, 0) % 1 or (bool(now.gpus()) and not _claimable_gpus(now))

    if not is_comparable(event.node):
        return
    taken = loss(event.node, event.devices)
    for node, room in open_rooms(state, job).items():
        if fits(spec.resources, room) and is_comparable(node) and can_start(state, job, {node: room}):
            for devices in ways(seating(state, node), spec):
                if (less := loss(node, devices)) < taken:
                    where = f"{event.devices} of {event.node}, losing {taken}"
                    yield Objection(Check.PACKING, f"{spec.key} took {where}, where {devices} of {node} loses {less}")
                    return


def _claimable_gpus(now: Seating) -> list[str]:
    """Those that are free."""
    rests = now.rests()
    return [each.name for each in now.node.devices or () if each.claimable and each.kind == GPU and rests[each.name]]


def _worth(mix: e.Mix, now: Seating, room: Resources) -> Amount:
    """The free GPU that the next ask of the mix could use there, and what a run of such asks would."""
    if gpus := now.gpus():
        whole, parts = now.whole_gpus(), [rest for name, rest in now.rests().items() if name in gpus and rest < 1]
    else:
        whole, parts = int(free := max(now.unnamed_room(GPU), 0)), [free % 1]
    whole += len(_claimable_gpus(now))
    worth: Amount = 0
    for shape in mix.shapes:
        each = shape.resources[GPU]
        usable = [1] * whole + [rest for rest in parts if rest >= each]
        places = [whole // each if each >= 1 else sum(rest // each for rest in usable)]
        places += [room.get(kind, 0) // amount for kind, amount in shape.resources.items() if kind != GPU]
        if min(places) > 0 and allows(AddAsk("", "", {}, constraints=shape.nodes), now.node, {}, ()):
            worth += shape.count * (_NEXT_ASK_WEIGHT * sum(usable) + min(places) * each)
    return worth
