"""Whether a job could ever run, found out before anything is written."""

import copy

from ...actors.engine import Engine
from ...events.commands import AddApp
from ...events.errors import MusterError
from ...events.events import Rejected
from ...events.quantities import format_resources
from ...events.resources import Resources, excess, shortfall
from ...events.turn import Request
from ...policy.books.accounts import Allowance
from ...policy.gates import too_large_for
from ...policy.state import Cluster


def admit(state: Cluster, app: AddApp, total: Resources, capacity: Resources) -> str:
    """The queue that it would get. It is tried on a scheduler with the same queues and no work."""
    if short := shortfall(total, capacity):
        raise _never_fits(app, total, capacity, short, "this machine has")
    empty = Engine(Cluster(time=state.time, config=state.config, partitions=copy.deepcopy(state.partitions)))
    for event in empty.turn(state.time, Request((app,)), decide=False).events:
        if isinstance(event, Rejected):
            raise MusterError(f"job {app.id} was rejected: {event.reason}")
    account = empty.books.of_app(app.id).accounts[app.id]
    if (meter := too_large_for(account, total)) is not None:
        if isinstance(meter, Allowance):
            limit = f"the limit of {meter.kind} {meter.name} in {meter.queue.path} is"
        else:
            limit = f"the max of {meter.path} is"
        raise _never_fits(app, total, meter.max, excess(total, {}, meter.max), limit)
    return account.queue.path


def _never_fits(app: AddApp, total: Resources, most: Resources, over: Resources, limit: str) -> MusterError:
    need, has = (format_resources({kind: amounts.get(kind, 0) for kind in over}) for amounts in (total, most))
    return MusterError(f"job {app.id} can never fit: it needs {need}, and {limit} {has}")
