"""A what-if question and its answer as plain data, the same from a folder and through the service."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

import msgspec

from ...events.commands import AddNode
from ...events.durations import format_time
from ...events.resources import Resources
from ...replay.questions import BaseQuestion
from ...store.log import Log
from . import page, wording
from .compare import what_if


class WhatIfNode(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    capacity: dict[str, int]
    labels: dict[str, str] = {}

    @classmethod
    def of(cls, node: AddNode) -> "WhatIfNode":
        return cls(node.id, whole(node.capacity), node.labels)


def whole(capacity: Resources) -> dict[str, int]:
    """A node has no parts of a GPU."""
    return {kind: int(amount) for kind, amount in capacity.items()}


class WhatIfQuestion(msgspec.Struct, forbid_unknown_fields=True):
    config: Annotated[str | None, msgspec.Meta(description="The text of a queues.yaml.")] = None
    nodes: int | list[WhatIfNode] | None = None
    capacity: Annotated[dict[str, int] | None, msgspec.Meta(description="Of each node, or of one pool.")] = None
    since: str | None = msgspec.field(default=None, name="from")
    until: str | None = msgspec.field(default=None, name="to")
    html: bool = False


class WhatIfRequest(BaseQuestion, frozen=True):
    body: WhatIfQuestion


def answer(
    log: Log, question: WhatIfQuestion, on_progress: Callable[[int, int], None] | None = None, now: int | None = None
) -> dict[str, Any]:
    """`shown` is the same in words and cells, and the page if it was asked for. `now` is a live service's clock."""
    asked = question.nodes
    nodes = [AddNode(node.id, dict(node.capacity), node.labels) for node in asked] if isinstance(asked, list) else asked
    period = question.since, question.until
    comparison = what_if(log, question.config, nodes, dict(question.capacity or {}), period, on_progress, now)
    columns, rows = wording.table(comparison)
    return {
        "from": format_time(comparison.start),
        "to": format_time(comparison.end),
        "jobs": comparison.recorded.report.total.jobs,
        "wait_less": comparison.sooner,
        "wait_longer": comparison.later,
        "largest_wait_change_seconds": comparison.largest_change_ms / 1000,
        "never_started_in_log": comparison.never_started,
        "of_which_start": comparison.now_start,
        "unfinished_by_reason": comparison.unplayed.counts(),
        "recorded": asdict(comparison.recorded.report.total),
        "whatif": asdict(comparison.whatif.report.total),
        "queues": _plain(wording.summaries(comparison)),
        "users": _plain(wording.user_summaries(comparison)),
        "stopped_at_queue_limit": len(comparison.unplayed.cut),
        "assumptions": comparison.assumptions,
        "shown": {
            "headline": wording.headline(comparison),
            "columns": columns,
            "rows": rows,
            "user_rows": wording.user_rows(comparison),
            "verdicts": wording.verdicts(comparison),
            "html": page.render(comparison) if question.html else "",
        },
    }


def _plain(pairs: wording.Pairs) -> dict[str, Any]:
    return {name: {"recorded": asdict(before), "whatif": asdict(after)} for name, (before, after) in pairs.items()}
