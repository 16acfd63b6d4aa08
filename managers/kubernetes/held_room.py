"""Room for the pods of a gang that are yet to be made. It is held by placeholder asks that have no pod.

They make up the difference between the gang's total and the pods that exist, and shrink as more come. Those then have
first claim on the room, since their gang lacks them.
"""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from ...actors.app_index import NAMESPACE_TAG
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
    return spec.placeholder and spec.task_group == HELD_ROOM


def adjust_held_room(app: ReadOnlyApp, first: PodFacts | None, pods: Collection[PodFacts], least: int) -> list[Command]:
    """`pods` are the members that run or have asked. No room is held for fewer than `least` of them."""
    assert app.spec.gang
    pieces = [ask for ask in app.asks.values() if is_held_room(ask.spec)]
    going: list[Command] = [Release(ask.spec.key, ask.use) for ask in pieces if ask.release]
    pieces = [ask for ask in pieces if not ask.release]
    wanted: Resources = {}
    if first is not None and not app.gang_timed_out and len(pods) >= (1 if app.gang_complete else least):
        wanted = shortfall(app.spec.gang.total, total_of(pod.resources for pod in pods))
    held = total_of(ask.spec.resources for ask in pieces)
    if app.gang_complete or fits(wanted, held):
        return going + _shrink(pieces, shortfall(held, wanted))
    assert first is not None
    return [*going, *_shrink(pieces, held), *_ask_for(app.spec.id, wanted, first)]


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


def _ask_for(app_id: str, wanted: Resources, first: PodFacts) -> list[AddAsk]:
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
                    constraints=_ANYWHERE,
                )
            )
    return asks


def _count_pieces(wanted: Resources, first: Resources) -> int:
    """One for each pod. If their number is unknown, one for each device, or else none larger than the first pod."""
    if PODS in wanted:
        return wanted[PODS]
    devices = [amount for kind, amount in wanted.items() if "/" in kind]
    like_the_first = [-(-wanted[kind] // first[kind]) for kind in (VCORE, MEMORY) if kind in wanted and kind in first]
    return min(max(devices or like_the_first or [_MOST_PIECES]), _MOST_PIECES)
