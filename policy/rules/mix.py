"""Learning the mix of asks that `muster.placement: pack` goes by, and what is stranded for it."""

import math
from collections import Counter
from decimal import Decimal
from typing import NamedTuple

from ...events.constraints import Constraints
from ...events.events import AskShape, Mix
from ...events.resources import GPU, MAX_AMOUNT, Amount, tidy
from ..index.accounts import NodeAccount
from ..index.ledger import Ledger
from ..index.stranding import Stranding

_Shape = tuple[tuple[tuple[str, Amount], ...], Constraints | None]

MOST_SHAPES, EXACT_SHAPES = 112, 64
MOST_COUNTED = 20_000  # Beyond this many asks, all counts are halved, so that old habits fade.


class GpuRoom(NamedTuple):
    """The free GPUs of some open nodes."""

    free: float  # Parts too, but not drained devices.
    stranded: float  # What the next ask could not use of that, on average.
    whole: int  # The largest gang of whole GPUs that they could take, were GPUs all that it needed,
    on_one_node: int  # and the largest member.


def with_later_asks(mix: Mix, ledger: Ledger) -> Mix:
    """Only live ones are counted: what comes and goes between two counts strands little."""
    counts = Counter[_Shape]({(tuple(shape.resources.items()), shape.nodes): shape.count for shape in mix.shapes})
    asks = sorted(
        (each.ask for each in ledger.bookings.values() if each.ask.use > mix.last_use), key=lambda ask: ask.use
    )
    for ask in asks:
        if GPU in ask.spec.resources:
            counts[tuple(sorted(ask.spec.resources.items())), _of_a_node(ask.spec.constraints)] += 1
    counts = _with_few_shapes(counts)
    fading = counts.total() // MOST_COUNTED + 1
    shapes = (AskShape(dict(need), nodes, n // fading) for (need, nodes), n in counts.most_common())
    return Mix(tuple(shape for shape in shapes if shape.count), asks[-1].use if asks else mix.last_use)


def _with_few_shapes(counts: Counter[_Shape]) -> Counter[_Shape]:
    """The commonest stay exact. The rest are rounded until few enough differ, so that every ask still counts."""
    common = Counter(dict(counts.most_common(EXACT_SHAPES)))
    rare = counts - common
    for bits in (4, 3, 2, 1, 0):
        if len(counts) > MOST_SHAPES:
            counts = Counter(common)
            for shape, count in rare.items():
                counts[_rounded(shape, bits)] += count
    return counts


def _rounded(shape: _Shape, bits: int) -> _Shape:
    """Up, to so many significant bits. With none, only its GPUs are left."""

    def up(amount: int) -> int:
        grain = 1 << max(amount.bit_length() - max(bits, 1), 0)
        return -(-amount // grain) * grain

    need = dict(shape[0])
    gpus = tidy(math.ceil(need[GPU] * 10) / Decimal(10)) if need[GPU] < 1 else up(int(need[GPU]))
    rounded = {kind: min(up(int(amount)), MAX_AMOUNT) for kind, amount in need.items() if bits} | {GPU: gpus}
    return tuple(sorted(rounded.items())), shape[1] if bits else None


def _of_a_node(rules: Constraints | None) -> Constraints | None:
    if rules is None or not (rules.node_selector or rules.tolerations or rules.node_affinity is not None):
        return None
    return Constraints("", (), rules.node_selector, rules.tolerations, rules.node_affinity)


def gpu_room(ledger: Ledger) -> dict[str, GpuRoom]:
    """By model, with "" for GPUs of none. Where no queue packs, the mix is that of the live asks."""
    mix = ledger.mix if ledger.stranding is not None else with_later_asks(Mix(), ledger)
    stranding = Stranding(mix)
    by_model: dict[str, list[NodeAccount]] = {}
    for node in ledger.nodes.in_id_order():
        if GPU in node.spec.capacity and not node.spec.drained:
            by_model.setdefault(node.model, []).append(node)
    rooms = {}
    for model, nodes in sorted(by_model.items()):
        each = [stranding.room_of(node) for node in nodes]
        free, whole = sum(room.gpus for room in each), [room.whole for room in each]
        rooms[model] = GpuRoom(round(free, 3), round(sum(map(stranding.stranded_in, each)), 3), sum(whole), max(whole))
    return rooms
