"""Room for the pods of a gang that are yet to be made. It is held by placeholder asks that have no pod.

Where pods come in stages, pieces make up the difference between the gang's total and the pods that exist, and shrink as
more come. Those then have first claim on the room, since their gang lacks them.

A member that is lost gets a stand-in, since its controller may pause before it makes another. That is then swapped in.
The gang's timeout ends both.
"""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from ...actors.app_index import NAMESPACE_TAG, POD_NAME_TAG
from ...events.commands import AddAsk, Command, Release
from ...events.constraints import Constraints, Toleration
from ...events.resources import MEMORY, VCORE, Resources, fits, nonzero, shortfall, take_from, total_of
from ..read_only import ReadOnlyApp, ReadOnlyAsk
from .pods import PodFacts
from .quantities import PODS

HELD_ROOM = "held room"  # The task group. No pod has it, so none is swapped in.
_MOST_PIECES = 256  # Where their number is a guess.
# Later pods may be meant for other nodes than the first, as a driver's executors often are.
_ANYWHERE = Constraints(tolerations=(Toleration(),))


def is_held_room(spec: AddAsk) -> bool:
    return spec.placeholder and POD_NAME_TAG not in (spec.tags or ())


def stand_in_for_lost(app: ReadOnlyApp, lost: list[ReadOnlyAsk], missing: int | None, unbound: int) -> list[Command]:
    """`lost` are just ending. `missing` is how many more pods the gang needs than exist, or None if its run is over."""
    held = [ask for ask in app.asks.values() if is_held_room(ask.spec)]
    commands: list[Command] = [Release(ask.spec.key, ask.use) for ask in held if ask.release]
    held = [ask for ask in held if not ask.release]
    stand_ins = sorted((ask for ask in held if ask.spec.task_group != HELD_ROOM), key=lambda ask: not ask.node)
    wanted = 0 if missing is None else max(missing, 0) + unbound
    for count, ask in enumerate(stand_ins):
        # One that has no room itself would only keep an unbound pod waiting behind it.
        if count >= wanted or (unbound and not ask.node):
            commands.append(Release(ask.spec.key, ask.use))
    if missing is None:
        return commands
    for ask in lost[: max(missing - sum(int(ask.spec.resources.get(PODS, 0)) for ask in held), 0)]:
        spec, rules = ask.spec, ask.spec.constraints
        tags = {NAMESPACE_TAG: (spec.tags or {}).get(NAMESPACE_TAG, "")}
        stand_in = replace(spec, key=f"{spec.app}.held-for-{ask.use}", node="", placeholder=True, tags=tags)
        commands.append(replace(stand_in, originator=False, constraints=rules and replace(rules, terminating=False)))
    return commands


def hold_for_later_stages(
    app: ReadOnlyApp, first: PodFacts | None, pods: Collection[PodFacts], least: int, nodes: Constraints | None
) -> list[Command]:
    """`pods` are the members that run or have asked. No room is held for fewer than `least` of them."""
    assert app.spec.gang
    pieces = [ask for ask in app.asks.values() if ask.spec.task_group == HELD_ROOM and is_held_room(ask.spec)]
    pieces = [ask for ask in pieces if not ask.release]
    wanted: Resources = {}
    if first is not None and not app.gang_timed_out and len(pods) >= (1 if app.gang_complete else least):
        wanted = shortfall(app.spec.gang.total, total_of(pod.resources for pod in pods))
    held = total_of(ask.spec.resources for ask in pieces)
    if app.gang_complete or fits(wanted, held):
        return _shrink(pieces, shortfall(held, wanted))
    assert first is not None
    return [*_shrink(pieces, held), *_ask_for(app.spec.id, wanted, first, nodes or _ANYWHERE)]


def _shrink(pieces: list[ReadOnlyAsk], surplus: Resources) -> list[Command]:
    """The node with the most goes first, since the pod that is to have the room needs it in one place."""
    on_node = Counter(ask.node for ask in pieces)
    commands: list[Command] = []
    for ask in sorted(pieces, key=lambda ask: (-on_node[ask.node], ask.node, ask.use)):
        left = shortfall(ask.spec.resources, surplus)
        if left != ask.spec.resources:
            resized = replace(ask.spec, resources=left, node=ask.node)
            commands.append(resized if left else Release(ask.spec.key, ask.use))
            surplus = shortfall(surplus, ask.spec.resources)
    return commands


def _ask_for(app_id: str, wanted: Resources, first: PodFacts, nodes: Constraints) -> list[AddAsk]:
    # An admission plugin may let a pod that asks for a device onto the nodes that are tainted with its name.
    nodes = replace(nodes, tolerations=(*nodes.tolerations, *(Toleration(kind) for kind in wanted if "/" in kind)))
    asks: list[AddAsk] = []
    left = dict(wanted)
    for remaining in range(_count_pieces(wanted, first.resources), 0, -1):
        if piece := nonzero({kind: -(-amount // remaining) for kind, amount in left.items()}):
            take_from(left, piece)
            asks.append(
                AddAsk(
                    f"{app_id}.held-{len(asks) + 1}",
                    app_id,
                    piece,
                    HELD_ROOM,
                    placeholder=True,
                    priority=first.priority,
                    preempt_other=first.preempts,
                    created=first.created,
                    tags={NAMESPACE_TAG: first.namespace},
                    constraints=nodes,
                )
            )
    return asks


def _count_pieces(wanted: Resources, first: Resources) -> int:
    """One for each pod. If their number is unknown, one for each device, or else none larger than the first pod."""
    if PODS in wanted:
        return int(wanted[PODS])
    devices = [amount for kind, amount in wanted.items() if "/" in kind]
    like_the_first = [-(-wanted[kind] // first[kind]) for kind in (VCORE, MEMORY) if kind in wanted and kind in first]
    return min(int(max(devices or like_the_first or [_MOST_PIECES])), _MOST_PIECES)
