"""The devices that the scheduler gave a pod, as the allocations of its claims. No I/O."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ....policy.rules.seating import match
from .inventory import DeviceInventory, tag_of
from .needs import requests_of
from .objects import MOST_RESULTS, DeviceId, ResourceClaim


class PlannedAllocation(NamedTuple):
    devices: list[DeviceId]
    body: dict[str, Any]


def plan_allocations(
    inventory: DeviceInventory, claims: Sequence[ResourceClaim], node: str, names: Collection[str]
) -> list[PlannedAllocation] | None:
    """For each claim in turn. None if these devices will no longer do."""
    devices = inventory.devices.get(node, ())
    ids = {offer.id.name_on(node): offer.id for offer in inventory.offers_on(node)}
    # Among the pod's own devices, it might otherwise seem to have all of a sort of which it has only some.
    for_all = {tag_of(each) for claim in claims for each in claim.spec.devices.selections() if each.takes_all}
    unmet = {tag for device in devices if device.name not in names for tag in device.tags if tag in for_all}
    own = [replace(d, tags=tuple(set(d.tags) - unmet)) for d in devices if d.name in names and d.name in ids]
    if (found := match(requests_of(claims), own)) is None:
        return None
    remaining, plans = iter(found), []
    for claim in claims:
        results: list[dict[str, Any]] = []
        config: list[dict[str, Any]] = []
        met_by_class: dict[str, list[str]] = {}
        for request, met in zip(claim.spec.devices.requests, remaining, strict=False):
            name, choice = list(request.choices.items())[met.choice]
            tolerations = {"tolerations": choice.tolerations} if choice.tolerations else {}
            results += ({"request": name, **ids[each]._asdict(), **tolerations} for each in met.names)
            met_by_class.setdefault(choice.device_class_name, []).append(name)
        if len(results) > MOST_RESULTS or not met_by_class.keys() <= inventory.classes.keys():
            return None
        for class_name, requests in met_by_class.items():
            config += (
                {**each, "source": "FromClass", "requests": requests} for each in inventory.classes[class_name].config
            )
        chosen = {each for names_met in met_by_class.values() for n in names_met for each in (n, n.partition("/")[0])}
        applying = (
            each
            for each in claim.spec.devices.config
            if chosen.intersection(each.get("requests") or chosen) or not chosen
        )
        config += ({**each, "source": "FromClaim"} for each in applying)
        here = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
        body = {"devices": {"results": results, "config": config}, **({"nodeSelector": here} if results else {})}
        plans.append(
            PlannedAllocation([DeviceId(each["driver"], each["pool"], each["device"]) for each in results], body)
        )
    return plans
