"""A backlog that gRPC yields a message at a time does not meet a sync after every few."""

import asyncio
from types import SimpleNamespace

import pytest
from muster.managers.grpc import gathering


def batches_of_a_backlog(monkeypatch, read_seconds, round_seconds):
    """Forty messages wait. The clock is the test's: it moves as a message is read, and as a round blocks the loop."""
    clock, batches = SimpleNamespace(now=0.0), []
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(gathering, "time", clock)

    async def run(messages):
        await asyncio.sleep(0)  # The runtime lets the loop go round first.
        await asyncio.sleep(0)
        batches.append(list(messages))
        clock.now += round_seconds

    async def play():
        asyncio.get_running_loop().time = clock.monotonic
        gatherer = gathering.Gatherer(run, asyncio.create_task)
        for number in range(40):
            last = gatherer.add(number)
            for _ in range(3):  # The library's thread, the read's future, and the reading task.
                clock.now += read_seconds / 3
                await asyncio.sleep(0)
        while not last.done():
            clock.now += read_seconds
            await asyncio.sleep(0)

    asyncio.run(play())
    assert [number for batch in batches for number in batch] == list(range(40))
    return batches


@pytest.mark.parametrize(("read_seconds", "turns"), [(0.0001, 1), (0.001, 4)])
def test_a_backlog_takes_few_turns_however_slowly_it_is_read(monkeypatch, read_seconds, turns):
    assert len(batches_of_a_backlog(monkeypatch, read_seconds, round_seconds=0.03)) <= turns
