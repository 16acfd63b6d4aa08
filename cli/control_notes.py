"""The line under a table's row that tells of its hold, pause, gate or drain."""

from typing import Any

from ..replay.wording import signed


def control_note(row: dict[str, Any]) -> str:
    """An older service gives none of these fields."""
    devices = (
        f"Device {each['device']} drained since {each['since']}{signed(each['by'], each['reason'])}."
        for each in row.get("drained_devices", ())
    )
    return " ".join(filter(None, (_of_the_whole(row), *devices)))


def _of_the_whole(row: dict[str, Any]) -> str:
    if (halt := row.get("held") or row.get("paused")) and halt.get("queue", row["name"]) == row["name"]:
        return f"{'Held' if 'held' in row else 'Paused'} since {halt['since']}{signed(halt['by'], halt['reason'])}."
    if halt:
        return f"Paused with {halt['queue']}."
    if gate := row.get("gate"):
        return f"Waits for its gate ({gate})."
    if drain := row.get("drain"):
        lead = "Drained" if drain["in_force"] else f"Maintenance from {drain['start']}"
        return f"{lead} until {drain['end'] or 'further notice'}{signed(drain['by'], drain['reason'])}."
    return ""
