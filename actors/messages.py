"""What actors send each other, besides commands and the scheduling pass's decisions. None is logged."""

import msgspec

from ..events.commands import AddApp, AddAsk, AddJob, Confirm, Outcome, Reason
from ..events.config import PartitionConfig, QueueSettings
from ..events.events import Attempt
from ..state.model import App


class _Message(msgspec.Struct, gc=False):
    pass


class Reconfigure(_Message):
    """To a partition. None removes it."""

    config: PartitionConfig | None


class AppChanged(_Message):
    """To a partition, so that it can book the change."""

    app: App
    keys: list[str]


class QueueChanged(_Message):
    path: str


class Sweep(_Message):
    """To a partition: remove the queues that have outlived their use. To the jobs: forget those that ended first."""


class Reopen(_Message):
    """To a partition: build the books afresh, once its queues have taken their new settings."""

    preemption_switched_on: bool = False


class AddSuccessor(_Message):
    """To a partition: an application goes where the one that it follows was, if that queue is still there."""

    spec: AddApp
    queue: str
    rule: str


class AttemptChanged(_Message):
    """To the jobs, as are the next three."""

    app: App
    ran_to_its_end: bool  # The last of its asks to go was stopped by its manager, unasked.


class Asked(_Message):
    """The application of a new attempt has been sent its asks."""

    app: App


class Advance(_Message):
    job: int = 0  # 0 is all.


class Entered(_Message):
    """The application for this attempt has been added, or refused."""

    spec: AddJob
    index: int
    attempt: Attempt
    in_line: bool
    follows: App | None
    node: str


class Conclude(_Message):
    """An attempt has ended of which the log knew too little. Its application, if it had one, is empty now."""

    job: int
    index: int
    attempt: Attempt
    outcome: Outcome
    app: App | None


class Outdated(_Message):
    """To a partition: a control has changed what its books were built on. They are reopened after the last such."""


class KeepDrains(_Message):
    """To a partition: a maintenance window is due to begin or end."""


class Forget(_Message):
    """To a partition, once the applications have let go of a node or, with no node, of the partition."""

    node: str = ""


class Configure(_Message):
    """To a queue, as are the next three."""

    settings: QueueSettings


class DrainQueue(_Message):
    pass


class Dissolve(_Message):
    pass


class Admit(_Message):
    spec: AddApp
    rule: str
    groups_given: bool
    is_a_successor: bool = False  # Its job was admitted before.


class Start(_Message):
    """To an application, as are the rest."""

    spec: AddApp
    queue: str
    rule: str
    groups_given: bool


class AddAsks(_Message):
    """A run of one request's asks, which are booked together."""

    specs: list[AddAsk]


class Confirms(_Message):
    commands: list[Confirm]


class Wake(_Message):
    """One of its deadlines has come."""


class NodeLost(_Message):
    node: str
    keys: list[str]


class Drop(_Message):
    """End these asks at once."""

    keys: list[str]
    reason: Reason


class LeaveShadow(_Message):
    """Placeholders that were reported in shadow mode have no timer yet."""


class Abandon(_Message):
    """Its partition is being removed."""


class Expire(_Message):
    pass
