"""Which pending asks a new node would help. An autoscaler buys nodes for exactly these."""

from collections import Counter

from ...events.resources import Resources, add_to, total_of, within
from ...policy import gates
from ...policy.books import Books, Ledger
from ...policy.books.accounts import AppAccount, Booking, Meter, QueueAccount


def wanting_nodes(books: Books) -> set[str]:
    """Quota is spent as it goes, so room for two more pods is not promised to six."""
    keys: set[str] = set()
    for ledger in books.ledgers.values():
        budget = _Budget()
        for together in sorted(_units(ledger), key=_rank):
            need = total_of(booking.spec.resources for booking in together)
            if budget.spend(together[0].account, need):
                keys.update(booking.spec.key for booking in together)
    return keys


def _units(ledger: Ledger) -> list[list[Booking]]:
    """The asks that could go to any suitable node: one by one, but an atomic gang's placeholders as one."""
    units: list[list[Booking]] = []
    for account in ledger.accounts.values():
        if not account.app.pending:
            continue
        gang: list[Booking] = []
        for booking in account.bookings.values():
            spec = booking.spec
            provided_for = booking.ask.victims or booking in account.awaiting
            hopeless = spec.required_node or (spec.constraints and spec.constraints.unsupported)
            if not booking.pending or provided_for or hopeless:
                continue
            if spec.placeholder and account.queue.rules.atomic:
                gang.append(booking)
            else:
                units.append([booking])
        if gang:
            units.append(gang)
    return units


def _rank(together: list[Booking]) -> tuple[int, ...]:
    first = together[0]
    return -first.spec.priority, first.account.app.submitted, first.account.app.serial, first.ask.use


class _Budget:
    def __init__(self) -> None:
        self._spent: dict[Meter, Resources] = {}
        self._slots: Counter[Meter] = Counter()
        self._admitted: set[AppAccount] = set()

    def spend(self, account: AppAccount, need: Resources) -> bool:
        if gates.first_blocker(account, need):
            return False
        limited = [meter for meter in account.meters if meter.max]
        slots = [] if account in self._admitted else _slots_needed(account)
        if any(meter.running + self._slots[meter] >= meter.max_apps for meter in slots):
            return False
        if not all(within(need, self._taken(meter), meter.max) for meter in limited):
            return False
        for meter in limited:
            add_to(self._taken(meter), need)
        self._slots.update(slots)
        self._admitted.add(account)
        return True

    def _taken(self, meter: Meter) -> Resources:
        if meter not in self._spent:
            self._spent[meter] = dict(gates.committed(meter) if isinstance(meter, QueueAccount) else meter.used)
        return self._spent[meter]


def _slots_needed(account: AppAccount) -> list[Meter]:
    meters: list[Meter] = []
    if not account.app.queue_slot:
        meters += account.queue.chain
    if not account.app.user_slot:
        meters += account.allowances
    return [meter for meter in meters if meter.max_apps]
