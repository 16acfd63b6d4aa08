"""Whether a job could ever run, found out before anything is written."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ...actors.engine import Engine
from ...config.names import upwards
from ...events.commands import AddApp, AddAsk, AddNode
from ...events.config import Rule
from ...events.errors import MusterError, quoted
from ...events.events import Rejected
from ...events.quantities import format_resources
from ...events.resources import GPU, MAX_AMOUNT, Resources, excess, shortfall, total_of
from ...events.turn import Request
from ...policy.index.accounts import Allowance
from ...policy.index.devices import Tenancy, devices_of
from ...policy.rules import placement
from ...policy.rules.gates import too_large_for
from ...policy.rules.seating import seat
from ...state.model import Cluster, Partition
from ..read_only import ReadOnlyState

_AS_NAMED = (Rule("provided", create=True),)
_UNNAMED = "#"  # No name has one.


def admit_to(node: AddNode, state: ReadOnlyState, app: AddApp, needs: Sequence[Resources]) -> str:
    """As `admit`, for members that have these needs, and with the node's devices and model."""
    total, capacity = total_of(needs), node.capacity
    partition = state.partitions.get(app.partition)
    if partition and GPU in total and (model := partition.settings.model_of(node.labels)):
        total, capacity = total | {model: total[GPU]}, capacity | {model: MAX_AMOUNT}
    queue = admit(state, app, total, capacity)
    if any(need.get(GPU, 0) % 1 for need in needs):
        if seat([AddAsk("", "", need) for need in needs], [(Tenancy(devices_of(node)), ())]) is None:
            raise MusterError(
                f"{_called(app)} can never fit: each part needs room on one GPU, and this machine has {capacity[GPU]}"
            )
    return queue


def admit(state: ReadOnlyState, app: AddApp, total: Resources, capacity: Resources) -> str:
    """The queue that it would get. It is tried on a scheduler with no work, and only the queues on its way."""
    app = replace(app, id=app.id or _UNNAMED)
    if short := shortfall(total, capacity):
        raise _never_fits(app, total, capacity, short, "this machine has")
    partitions = {}
    if (partition := state.partitions.get(app.partition)) is not None:
        app = _placed(app, partition, state.time)
        queues = partition.queues
        way = {path: replace(queues[path]) for path in reversed([*upwards(app.queue)]) if path in queues}
        partitions[app.partition] = Partition(replace(partition.settings, rules=_AS_NAMED), way)
    empty = Engine(Cluster(time=state.time, config=state.config, partitions=partitions))
    for event in empty.turn(state.time, Request((app,)), decide=False).events:
        if isinstance(event, Rejected):
            raise _rejected(app, event.reason)
    account = empty.books.of_app(app.id).accounts[app.id]
    if (meter := too_large_for(account, total)) is not None:
        if isinstance(meter, Allowance):
            limit = f"the limit of {meter.kind} {meter.name} in {meter.queue.path} is"
        else:
            limit = f"the max of {meter.path} is"
        raise _never_fits(app, total, meter.max, excess(total, {}, meter.max), limit)
    return account.queue.path


def default_queue(state: ReadOnlyState, app: AddApp) -> str:
    """Where it would go if it named none. Empty if it would be refused."""
    with suppress(MusterError, KeyError):
        return _placed(replace(app, queue=""), state.partitions[app.partition], state.time).queue
    return ""


def require_as_named(state: ReadOnlyState, app: AddApp) -> None:
    """For a job whose queue is a full path, and may be neither made for it nor swapped for another."""
    if (partition := state.partitions.get(app.partition)) is None or app.queue == default_queue(state, app):
        return
    if app.queue not in partition.queues:
        raise MusterError(f"there is no queue {quoted(app.queue)}: `muster queues` and `sinfo` list them")
    if (placed := _placed(replace(app, id=app.id or _UNNAMED), partition, state.time).queue) != app.queue:
        raise MusterError(f"the placement rules would put the job in {placed}, not in {app.queue}: name that, or none")


def _placed(app: AddApp, partition: Partition, now: int) -> AddApp:
    """With its groups, and naming the queue that the rules choose among all the queues."""
    identified = placement.identify(placement.with_recent_groups(app, partition, now))
    if isinstance(identified, placement.Refused):
        raise _rejected(app, identified.reason)
    placed = placement.place(identified, partition.settings.rules, partition.queues)
    if isinstance(placed, placement.Refused):
        raise _rejected(app, placed.reason)
    return replace(identified, queue=placed.path)


def _called(app: AddApp) -> str:
    return "the job" if app.id in ("", _UNNAMED) else f"job {app.id}"


def _rejected(app: AddApp, reason: str) -> MusterError:
    return MusterError(f"{_called(app)} was rejected: {reason}")


def _never_fits(app: AddApp, total: Resources, most: Resources, over: Resources, limit: str) -> MusterError:
    need, has = (format_resources({kind: amounts.get(kind, 0) for kind in over}) for amounts in (total, most))
    return MusterError(f"{_called(app)} can never fit: it needs {need}, and {limit} {has}")
