"""What differs between two states."""

import difflib
from collections.abc import Iterable
from typing import Any

from ..events.plain import plain
from ..state.model import Cluster
from .overview import Row, app_row, node_rows, queue_rows
from .views import ClusterView, job_view

# Names, and what the other fields tell of.
_UNTOLD = frozenset({"name", "partition", "since", "free", "placeholder", "devices"})


def difference(before: Cluster, after: Cluster) -> dict[str, Any]:
    changed = [name for name in before.apps | after.apps if before.apps.get(name) != after.apps.get(name)]
    apps = (
        [app_row(job_view(state.apps[name], state)) for name in changed if name in state.apps]
        for state in (before, after)
    )
    old, new = ({ask.use: key for key, ask in state.asks.items() if ask.node} for state in (before, after))
    texts = (state.config.text.splitlines() for state in (before, after))
    return {
        "config": list(difflib.unified_diff(next(texts), next(texts), lineterm=""))[2:],
        "queues": changes(queue_settings(before), queue_settings(after)),
        "nodes": changes(_with_taints(before), _with_taints(after)),
        "applications": changes(*apps),
        "allocations_started": [key for use, key in new.items() if use not in old],
        "allocations_ended": [key for use, key in old.items() if use not in new],
    }


def changes(before: Iterable[Row], after: Iterable[Row]) -> list[Row]:
    """For each thing added, removed or changed: the fields that differ, as [before, after]."""
    old, new = ({(row["partition"], row["name"]): row for row in rows} for rows in (before, after))
    found = []
    for key in old | new:
        was, now = old.get(key, {}), new.get(key, {})
        pairs = {name: [was.get(name), now.get(name)] for name in was | now if name not in _UNTOLD}
        fields = {name: pair for name, pair in pairs.items() if pair[0] != pair[1] and any(pair)}
        if fields or not (was and now):
            change = "changed" if was and now else "removed" if was else "added"
            found.append({"name": key[1], "partition": key[0], "change": change, "fields": fields})
    return found


def queue_settings(state: Cluster) -> list[Row]:
    """The queues' rows, with the settings that those leave out."""
    rows = queue_rows(ClusterView(state))
    names = ("properties", "limits", "submit_acl", "admin_acl", "template")
    for row in rows:
        settings = state.partitions[row["partition"]].queues[row["name"]].settings
        row.update({name: plain(getattr(settings, name)) for name in names})
    return rows


def _with_taints(state: Cluster) -> list[Row]:
    return [row | {"taints": plain(state.nodes[row["name"]].taints)} for row in node_rows(ClusterView(state))]
