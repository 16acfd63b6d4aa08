"""What one of the three streams has yet to deliver."""

import asyncio
from collections import OrderedDict
from typing import Any

MAX_BACKLOG = 50_000  # With this many notices unsent, the stream's requests are no longer read.
MAX_DOUBTFUL = 100_000
BATCH_BYTES = 256 << 10


class Outbox:
    """Each notice is kept as an encoded response with one item, since joining such bytes merges them.

    A repeat replaces the unsent notice that it repeats, so the backlog grows only with new requests.
    """

    def __init__(self, response: Any) -> None:
        self._response = response
        self._unsent: OrderedDict[tuple[str, str, str], bytes] = OrderedDict()
        # The protocol has no receipts, so what was written to a stream that then breaks is in doubt.
        self._doubtful: OrderedDict[tuple[str, str], tuple[str, bytes]] = OrderedDict()
        self._fields = tuple(response.DESCRIPTOR.fields_by_name)
        self.filled = asyncio.Event()
        self.has_room = asyncio.Event()
        self.has_room.set()

    def __len__(self) -> int:
        return len(self._unsent)

    def put(self, field: str, name: str, item: dict[str, Any], variant: str = "") -> None:
        """`name` is what it is about. Notices in one field about one name are repeats unless `variant` differs."""
        key = (field, name, variant)
        self._unsent[key] = self._response(**{field: [item]}).SerializeToString()
        self._unsent.move_to_end(key)
        self._signal()

    def withdraw(self, field: str, name: str, variant: str = "") -> None:
        self._unsent.pop((field, name, variant), None)
        self._doubtful.pop((field, name), None)
        self._signal()

    def take(self) -> bytes:
        """One response. Its lists have no order among them, so it says one thing about each name."""
        parts: dict[str, bytes] = {}
        size = 0
        while self._unsent and size < BATCH_BYTES and next(iter(self._unsent))[1] not in parts:
            (field, name, variant), parts[name] = self._unsent.popitem(last=False)
            size += len(parts[name])
            self._doubtful[field, name] = variant, parts[name]
            self._doubtful.move_to_end((field, name))
        while len(self._doubtful) > MAX_DOUBTFUL:
            self._doubtful.popitem(last=False)
        self._signal()
        return b"".join(parts.values())

    def supersede(self, name: str) -> None:
        """The manager uses the name anew, so what it was told of the earlier use must not come again."""
        for field in self._fields:
            self._doubtful.pop((field, name), None)

    def stream_ended(self, delivered: bool) -> None:
        while self._doubtful and not delivered:
            (field, name), (variant, notice) = self._doubtful.popitem()
            if (key := (field, name, variant)) not in self._unsent:
                self._unsent[key] = notice
                self._unsent.move_to_end(key, last=False)
        self._doubtful.clear()
        self._signal()

    def _signal(self) -> None:
        (self.filled.set if self._unsent else self.filled.clear)()
        (self.has_room.set if len(self._unsent) < MAX_BACKLOG else self.has_room.clear)()
