"""Which of one node's devices each of some asks gets. This is the one place where a device is chosen.

GPUs that anyone may have and devices that need a claim are apart, so each has a search of its own. Both try every
way that differs, up to a number of steps.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, islice
from typing import NamedTuple

from ...events.commands import AddAsk
from ...events.devices import ALL_DEVICES, Device, DeviceChoice, DeviceRequest
from ...events.resources import GPU, Amount, Resources, total_of, within
from ..index.devices import Tenancy, unclaimed_need

SEATING_STEPS = 50_000
MATCHING_WORK, _WORK_OF_A_STEP = 60_000, 12  # Any tenant can write a claim, so one node gets hundredths of a second.
COMPLETE_UP_TO_PARTS = 12  # For more, few steps are spent beyond the first way tried.

Seats = list[tuple[str, ...]]  # For each ask in turn.
Moment = tuple[Tenancy, Sequence[AddAsk]]  # Who is there then, and who has been promised room beside them.
_Values = tuple[tuple[tuple[int, str], str], ...]  # For each ask's groups: the value that their devices share.
_Requests = tuple[tuple[int, DeviceRequest], ...]  # Each with its ask's position.
_Pick = tuple[int, dict[int, int]]  # A choice, and how many it takes of each kind of device.


class Met(NamedTuple):
    """How one request is met."""

    choice: int
    names: tuple[str, ...]


class _Stock(NamedTuple):
    """A node's claimable devices, with those together that no claim can tell apart."""

    kinds: tuple[Device, ...]
    sizes: tuple[int, ...]
    free: tuple[int, ...]


def seat(
    specs: Sequence[AddAsk],
    moments: Sequence[Moment],
    favoured: Amount | None = None,
    is_affordable: Callable[[Seats], bool] | None = None,
) -> Seats | None:
    """Devices that are free at the first moment, and leave a place for those who are promised one at each.

    A part goes on the fullest GPU that takes it, after any that has the `favoured` amount left. Claims take
    only what `is_affordable`.
    """

    def gpu_ways(tenancy: Tenancy, some: Sequence[AddAsk]) -> Iterator[Seats]:
        return _gpu_ways(tenancy, [unclaimed_need(spec) for spec in some], favoured)

    gpus = _first_way(gpu_ways, specs, [unclaimed_need(spec) for spec in specs], moments, None)
    claimed = None if gpus is None else _first_way(_claim_ways, specs, [{}] * len(specs), moments, is_affordable)
    return None if gpus is None or claimed is None else [a + b for a, b in zip(gpus, claimed, strict=True)]


def _first_way(
    ways: Callable[[Tenancy, Sequence[AddAsk]], Iterator[Seats]],
    specs: Sequence[AddAsk],
    needs: Sequence[Resources],
    moments: Sequence[Moment],
    is_affordable: Callable[[Seats], bool] | None,
) -> Seats | None:
    for way in filter(is_affordable or (lambda way: True), ways(moments[0][0], specs)):
        if not any(way) and not any(kind in moments[0][0].spare for need in needs for kind in need):
            return way
        crowded = ((then.with_more(zip(needs, way, strict=True)), promised) for then, promised in moments if promised)
        if all(next(ways(then, promised), None) is not None for then, promised in crowded):
            return way
    return None


def _gpu_ways(tenancy: Tenancy, needs: Sequence[Resources], favoured: Amount | None) -> Iterator[Seats]:
    is_named = bool(tenancy.devices.gpus)
    counted = {kind: spare for kind, spare in tenancy.spare.items() if not (is_named and kind == GPU)}
    if counted and not within({kind: n for kind, n in total_of(needs).items() if n}, {}, counted):
        return
    amounts = [need.get(GPU, 0) if is_named else 0 for need in needs]
    free = tenancy.free_gpus() if any(amounts) else []
    if (to_spare := len(free) - sum(int(amount) for amount in amounts)) < 0:
        return
    sharers = sorted((n for n, amount in enumerate(amounts) if amount % 1), key=lambda n: -amounts[n])
    slots = [*tenancy.shared_gpus(), *((1, name) for name in free[: min(to_spare, len(sharers))])] if sharers else []
    slots.sort(key=lambda slot: slot[0] != favoured)
    for positions in _packings(tuple(amounts[n] for n in sharers), tuple(rest for rest, _ in slots)):
        way: Seats = [()] * len(needs)
        for n, position in zip(sharers, positions, strict=True):
            way[n] = (slots[position][1],)
        unopened = (name for name in free if (name,) not in way)
        for n, amount in enumerate(amounts):
            if amount >= 1:
                way[n] = tuple(next(unopened) for _ in range(int(amount)))
        yield way


def _packings(parts: tuple[Amount, ...], rests: tuple[Amount, ...]) -> Iterator[tuple[int, ...]]:
    """A slot for each part. The parts are largest first."""
    if (first := _first_packing(parts, rests)) is not None:
        yield first
        yield from islice(_search_packings(parts, rests), 1, None)


@lru_cache(maxsize=4096)  # Like nodes, and every retry, ask the same.
def _first_packing(parts: tuple[Amount, ...], rests: tuple[Amount, ...]) -> tuple[int, ...] | None:
    return next(_search_packings(parts, rests), None)


def _search_packings(parts: Sequence[Amount], at_first: tuple[Amount, ...]) -> Iterator[tuple[int, ...]]:
    still_to_seat = list(accumulate(reversed(parts)))[::-1]
    last_like = {part: position for position, part in enumerate(parts)}
    stack: list[tuple[tuple[int, ...], tuple[Amount, ...]]] = [((), at_first)]
    seen: set[object] = set()
    for _ in range(SEATING_STEPS if len(parts) <= COMPLETE_UP_TO_PARTS else 8 * len(parts)):
        if not stack:
            return
        chosen, rests = stack.pop()
        if len(chosen) == len(parts):
            yield chosen
            continue
        part = parts[len(chosen)]
        first = chosen[-1] if chosen and parts[len(chosen) - 1] == part else 0  # Like parts fill slots in order.
        has_places = sum(rest // part for rest in rests[first:]) > last_like[part] - len(chosen)
        if not has_places or sum(rest for rest in rests if rest >= parts[-1]) < still_to_seat[len(chosen)]:
            continue
        # GPUs that began free are all alike. Those that began shared differ in when their tenants leave.
        alike = [
            rest if was == 1 else (position, rest)
            for position, (was, rest) in enumerate(zip(at_first, rests, strict=True))
        ]
        key = (len(chosen), first, *(alike if first else sorted(alike, key=str)))
        if key not in seen:
            seen.add(key)
            options = {alike[n]: n for n in range(len(rests) - 1, first - 1, -1) if rests[n] >= part}
            for n in sorted(options.values(), reverse=True):
                stack.append(((*chosen, n), (*rests[:n], rests[n] - part, *rests[n + 1 :])))


def _claim_ways(tenancy: Tenancy, specs: Sequence[AddAsk]) -> Iterator[Seats]:
    requests = tuple((n, each) for n, spec in enumerate(specs) if spec.constraints for each in spec.constraints.devices)
    for found in _matches(requests, tenancy.devices.claimable.values(), tenancy.is_free) if requests else [[]]:
        way: Seats = [()] * len(specs)
        for (n, _), met in zip(requests, found, strict=True):
            way[n] += met.names
        yield way


def match(requests: Sequence[DeviceRequest], devices: Iterable[Device]) -> list[Met] | None:
    """How one ask's requests are met by these devices, for a manager that has to say which is for which."""
    return next(_matches(tuple((0, request) for request in requests), devices, lambda name: True), None)


def _matches(requests: _Requests, devices: Iterable[Device], is_free: Callable[[str], bool]) -> Iterator[list[Met]]:
    alike: dict[Device, list[str]] = {}
    for device in devices:
        alike.setdefault(Device("", "", True, device.tags, device.attributes), []).append(device.name)
    free = [list(filter(is_free, names)) for names in alike.values()]
    stock = _Stock(tuple(alike), tuple(map(len, alike.values())), tuple(map(len, free)))
    if (first := _first_match(requests, stock)) is not None:
        for found in chain([first], islice(_search_matches(requests, stock), 1, None)):
            unused = list(map(iter, free))
            yield [
                Met(choice, tuple(name for n, count in counts.items() for name in islice(unused[n], count)))
                for choice, counts in found
            ]


@lru_cache(maxsize=4096)  # Like nodes, and every retry, ask the same.
def _first_match(requests: _Requests, stock: _Stock) -> list[_Pick] | None:
    return next(_search_matches(requests, stock), None) if _may_match(requests, stock) else None


def _may_match(requests: _Requests, stock: _Stock) -> bool:
    """A quick test that is necessary: each could be met alone, and there are devices enough for all."""
    tags = {choice.tag for _, request in requests for choice in request}
    wanted = sum(min(choice.count or 1 for choice in request) for _, request in requests)
    if wanted > sum(n for n, kind in zip(stock.free, stock.kinds, strict=True) if not tags.isdisjoint(kind.tags)):
        return False
    return all(any(any(_picks(ask, each, stock, stock.free, ())) for each in request) for ask, request in requests)


def _search_matches(requests: _Requests, stock: _Stock) -> Iterator[list[_Pick]]:
    steps = MATCHING_WORK // (len(stock.kinds) + _WORK_OF_A_STEP) + 2 * sum(len(request) for _, request in requests)

    def options(left: tuple[int, ...], values: _Values, level: int) -> Iterator[tuple[_Pick, tuple[int, ...], _Values]]:
        nonlocal steps
        ask, request = requests[level]
        for number, choice in enumerate(request):
            steps -= 1
            for counts, shared in _picks(ask, choice, stock, left, values):
                yield (number, counts), tuple(had - counts.get(n, 0) for n, had in enumerate(left)), shared

    path: list[_Pick] = []
    stack, seen = [options(stock.free, (), 0)] if requests else [], set()
    if not requests:
        yield []
    while stack and (steps := steps - 1) >= 0:
        if (option := next(stack[-1], None)) is None:
            stack.pop()
            del path[-1:]
        elif len(stack) == len(requests):
            yield [*path, option[0]]
        elif (key := (len(stack), *option[1:])) not in seen:
            seen.add(key)
            path.append(option[0])
            stack.append(options(option[1], option[2], len(stack)))


def _picks(
    ask: int, choice: DeviceChoice, stock: _Stock, left: tuple[int, ...], values: _Values
) -> Iterator[tuple[dict[int, int], _Values]]:
    """How many to take of each kind, and the values that the ask's groups then have."""
    tagged = [n for n, kind in enumerate(stock.kinds) if choice.tag in kind.tags]
    by_values: dict[_Values, list[int]] = {}
    for n in tagged:
        attributes, shared = dict(stock.kinds[n].attributes), dict(values)
        if all(
            name in attributes and shared.setdefault((ask, group), attributes[name]) == attributes[name]
            for group, name in choice.same
        ):
            by_values.setdefault(tuple(sorted(shared.items())), []).append(n)
    for agreed, some in by_values.items():
        if choice.count != ALL_DEVICES:
            yield from ((counts, agreed) for counts in _splits(choice.count, [n for n in some if left[n]], left))
        elif some == tagged and all(left[n] == stock.sizes[n] for n in some):
            yield {n: left[n] for n in some}, agreed


def _splits(count: int, kinds: Sequence[int], left: tuple[int, ...]) -> Iterator[dict[int, int]]:
    if not count:
        yield {}
    for position, n in enumerate(kinds if count else ()):
        later = kinds[position + 1 :]
        for taken in range(min(count, left[n]), max(count - sum(left[each] for each in later), 1) - 1, -1):
            yield from ({n: taken, **rest} for rest in _splits(count - taken, later, left))


def guess_seats(spec: AddAsk, had: tuple[str, ...], others: Tenancy) -> tuple[str, ...]:
    """For work that runs already, and whose manager names no devices. It keeps what it `had`, and may get too few."""
    gpus, claimable = unclaimed_need(spec).get(GPU, 0), others.devices.claimable
    own, claimed = [name for name in had if name not in claimable], tuple(name for name in had if name in claimable)
    if gpus % 1:
        roomy = (name for rest, name in others.shared_gpus() if rest >= gpus)
        return (*[*own, *roomy, *others.free_gpus()][:1], *claimed)
    return (*[*own, *(name for name in others.free_gpus() if name not in own)][: int(gpus)], *claimed)
