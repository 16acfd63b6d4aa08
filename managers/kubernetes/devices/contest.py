"""Whether another scheduler may be about to take the same devices. No I/O.

kube-scheduler chooses devices from its cache, writes the choice later, and never looks back. So it can write a device
that it chose before it saw our write. Only a claim that was unallocated at the time can get the device in that way,
so we wait on those, and give way if one does.

We wait before the write too, since giving way is not harmless: kube-scheduler keeps a set of the devices in use, and
so when one of two claims lets go of a device it takes that to be free.
"""

from collections.abc import Collection

from .claims import Claims, ObjectKey
from .objects import DeviceId

QUIET_MS = 1000  # A scheduler with decisions yet to write is not silent for this long.
LONGEST_MS = 15_000


class Contest:
    def __init__(self, claims: Claims, devices: Collection[DeviceId], now: int) -> None:
        self._claims = claims
        self._devices = devices
        self._began = now
        self._rivals = list(filter(self._could_take, claims.open_to_others))

    def allows_writing(self, now: int) -> bool:
        """For a contest that began with the placement. What let us place the pod has woken the rivals' pods too."""
        self._rivals = list(filter(self._could_take, self._claims.open_to_others))
        return not any(map(self._claims.users, self._rivals)) or self.is_over(now)

    def is_over(self, now: int) -> bool:
        """For one that began once our write could be seen. A rival with no pod may have one that we are yet to see."""
        rivals = [key for key in self._rivals if key in self._claims.open_to_others]
        if not rivals or now - self._began >= LONGEST_MS:
            return True
        pods = [pod for key in rivals for pod in self._claims.users(key) if pod.identity is None]
        is_unanswered = any(
            not (pod.unscheduled_for or pod.deleting) and now - pod.created < LONGEST_MS for pod in pods
        )
        return not is_unanswered and now - max(self._began, self._claims.others_active_at if pods else 0) >= QUIET_MS

    def _could_take(self, key: ObjectKey) -> bool:
        inventory = self._claims.inventory
        offers = [inventory.offers[each] for each in self._devices if each in inventory.offers]
        selections = self._claims.by_key[key].spec.devices.selections()
        return any(inventory.selects(selection, offer) is not False for selection in selections for offer in offers)
