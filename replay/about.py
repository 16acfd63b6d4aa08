"""Which application, ask and node an event is about. Empty if it names none."""

from ..events import events as e


def app_of(event: e.Event) -> str:
    if isinstance(event, e.Rejected) and event.kind == "app":
        return event.id
    return getattr(event, "app", "")


def key_of(event: e.Event) -> str:
    match event:
        case e.AskAdded() | e.AskChanged():
            return event.spec.key
        case e.ForeignAdded():
            return event.foreign.key
        case e.Rejected(kind="ask"):
            return event.id
    return getattr(event, "key", "")


def node_of(event: e.Event) -> str:
    match event:
        case e.NodeAdded() | e.NodeChanged():
            return event.node.id
        case e.ForeignAdded():
            return event.foreign.node
        case e.Rejected(kind="node"):
            return event.id
    return getattr(event, "node", "")
