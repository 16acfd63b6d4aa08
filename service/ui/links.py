"""Which words of the scheduler's sentences name a job or a node. They come from its data, never from the text."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...events import events as e
from ...events.turn import Turn
from ...replay.about import node_of
from ...state.model import Cluster

Link = dict[str, Any]

_MOST_OF_A_TURN = 12  # A sentence names only its first few.


def jobs_in(details: Any) -> Iterator[str]:
    """The applications that `why` names in a reason or a whole report, at any depth."""
    return _values(details, ("application", "applications"))


def links_in(details: Any, state: Cluster, own: str) -> list[Link]:
    jobs = {name: name for name in jobs_in(details)}
    jobs |= {part["name"]: part["application"] for part in _parts(details) if part.keys() >= {"name", "application"}}
    links: list[Link] = [
        {"text": text, "job": job, "run": state.apps[job].added_seq}
        for text, job in jobs.items()
        if job != own and job in state.apps
    ]
    awaited = (row["job"] for part in _parts(details) for row in part.get("awaits", ()) if row["job"])
    links += ({"text": f"job {word}", "job": f"#{word}", "run": None} for word in awaited)
    nodes = dict.fromkeys(_values(details, ("node", "nodes", "reserved")))
    return links + [{"text": node, "node": node} for node in nodes if node in state.nodes]


def links_of_turn(turn: Turn) -> list[Link]:
    """Nodes, victims and preemptors. The last two are asks, and the page finds the job that had each in this turn."""
    nodes = dict.fromkeys(filter(None, map(node_of, turn.events)))
    asks = dict.fromkeys(key for event in turn.events for key in _others_in(event))
    links: list[Link] = [{"text": node, "node": node} for node in list(nodes)[:_MOST_OF_A_TURN]]
    return links + [{"text": key, "job": key, "run": turn.seq} for key in list(asks)[:_MOST_OF_A_TURN]]


def _others_in(event: e.Event) -> Iterable[str]:
    if isinstance(event, e.ReleaseRequested) and event.detail and event.for_key:
        return [event.for_key]
    return event.victims if isinstance(event, e.Reserved) else ()


def _values(details: Any, keys: tuple[str, ...]) -> Iterator[str]:
    for value in (part[key] for part in _parts(details) for key in keys if key in part):
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))


def _parts(details: Any) -> Iterator[dict[str, Any]]:
    if isinstance(details, dict):
        yield details
    for inner in details.values() if isinstance(details, dict) else details if isinstance(details, list) else ():
        yield from _parts(inner)
