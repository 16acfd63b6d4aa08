"""Whether another scheduler may be about to take the same devices. No I/O.

kube-scheduler chooses devices from its cache, writes the choice later, and never looks back. So it can write a device
that it chose before it saw our write, and nothing can stop that. Only a claim that was unallocated at the time can
get the device in that way, so we wait on those, and give way if one does.
"""

from collections.abc import Collection

from .claims import Claims, ObjectKey
from .objects import DeviceId

QUIET_MS = 1000  # A scheduler with decisions yet to write is not silent for this long.
LONGEST_MS = 15_000


class Contest:
    def __init__(self, claims: Claims, devices: Collection[DeviceId], now: int) -> None:
        self._claims = claims
        self._began = now
        self._rivals = [key for key in claims.unallocated if self._is_anothers(key) and self._could_take(key, devices)]

    def is_being_decided(self, now: int) -> bool:
        """A rival's pod is new, and its scheduler has not yet given its answer."""
        pods = (pod for key in self._remaining(now) for pod in self._claims.users(key) if pod.identity is None)
        return any(not (pod.unscheduled_for or pod.deleting) and now - pod.created < LONGEST_MS for pod in pods)

    def is_over(self, now: int) -> bool:
        """For a contest that began once our write could be seen."""
        if not (rivals := self._remaining(now)):
            return True
        if now - self._began < QUIET_MS or self.is_being_decided(now):
            return False
        return now - self._claims.others_active_at >= QUIET_MS or not any(map(self._claims.users, rivals))

    def _remaining(self, now: int) -> list[ObjectKey]:
        if now - self._began >= LONGEST_MS:
            return []
        return [key for key in self._rivals if key in self._claims.unallocated and self._is_anothers(key)]

    def _is_anothers(self, key: ObjectKey) -> bool:
        """One with no pod may have a pod that the other scheduler has seen first."""
        users = self._claims.users(key)
        return not users or any(pod.identity is None for pod in users)

    def _could_take(self, key: ObjectKey, devices: Collection[DeviceId]) -> bool:
        inventory = self._claims.inventory
        offers = [inventory.offers[each] for each in devices if each in inventory.offers]
        selections = self._claims.by_key[key].spec.devices.selections()
        return any(inventory.selects(selection, offer) is not False for selection in selections for offer in offers)
