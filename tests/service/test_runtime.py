"""The loop, in this process, on a real log and a clock that the test moves."""

import asyncio
import random
from contextlib import asynccontextmanager

import pytest
from muster.actors.scheduler import Scheduler
from muster.events.commands import AddApp, AddAsk, AddNode, LoadConfig, Release
from muster.events.events import Allocated, AppState
from muster.managers.port import Overloaded, Unavailable
from muster.service import runtime as runtime_module
from muster.service.configuration import DEFAULT_CONFIG
from muster.service.runtime import MAX_WAITING_COMMANDS, Runtime
from muster.store.log import Log
from store_helpers import file_size_limit

START = 1_700_000_000_000


class HandClock:
    def __init__(self):
        self.time = START
        self.readings = 0
        self.alarm = None

    def now(self):
        self.readings += 1
        return self.time

    def call_at(self, when, callback):
        self.alarm = when, callback
        return self

    def cancel(self):
        self.alarm = None

    def move_to(self, time):
        self.time = time
        if self.alarm and self.alarm[0] <= time:
            self.alarm[1]()


def ask(key):
    return AddAsk(key, "app", {"vcore": 1})


@asynccontextmanager
async def running(folder):
    with Log.open(folder) as log:
        clock = HandClock()
        runtime = Runtime(Scheduler(log, snapshots=False), clock)
        task = asyncio.create_task(runtime.run())
        async with asyncio.timeout(60):
            await runtime.submit([LoadConfig(DEFAULT_CONFIG), AddNode("n", {"vcore": 10**6}), AddApp("app", user="u")])
            yield runtime, log, clock
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


def test_requests_that_wait_together_share_a_commit_in_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime_module, "ROUND_SECONDS", 60)

    async def scenario():
        async with running(tmp_path) as (runtime, _, _):
            commits = []
            runtime.on_commit.append(commits.append)
            replies = await asyncio.gather(*(runtime.submit([ask(f"k{n}")]) for n in range(50)))
            assert [reply.seq for reply in replies] == list(range(2, 52))
            [commit] = commits
            assert [n.key for n in commit.notices if isinstance(n, Allocated)] == [f"k{n}" for n in range(50)]

    asyncio.run(scenario())


def test_requests_that_come_one_for_each_trip_round_the_loop_do_not_get_a_sync_each(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime_module, "ROUND_SECONDS", 60)

    async def scenario():
        async with running(tmp_path) as (runtime, _, _), asyncio.TaskGroup() as callers:
            commits = []
            runtime.on_commit.append(commits.append)
            for n in range(40):
                callers.create_task(runtime.submit([ask(f"k{n}")]))
                await asyncio.sleep(0)
        return commits

    commits = asyncio.run(scenario())
    assert sum(isinstance(notice, Allocated) for commit in commits for notice in commit.notices) == 40
    assert len(commits) <= 10


def test_no_task_ever_sees_a_turn_that_is_not_in_the_log(tmp_path):
    async def scenario():
        async with running(tmp_path) as (runtime, log, _):
            seen = set()
            runtime.on_commit.append(lambda commit: seen.add((commit.seq, log.head)))

            async def write():
                for batch in range(5):
                    reply = await runtime.submit([ask(f"k{batch}-{n}") for n in range(3000)])
                    assert reply.seq <= log.head

            writer = asyncio.create_task(write())
            while not writer.done():
                seen.add((runtime.state.seq, log.head))
                await asyncio.sleep(0)
            await writer
            assert len(seen) > 5
            assert all(visible == durable for visible, durable in seen)

    asyncio.run(scenario())


def test_a_timer_fires_at_its_deadline_and_nothing_runs_before(tmp_path):
    async def scenario():
        async with running(tmp_path) as (runtime, _, clock):
            await runtime.submit([ask("k")])
            await runtime.submit([Release("k")])
            await settle()
            clock.move_to(START + 29_999)
            await settle()

            readings = clock.readings
            await asyncio.sleep(0.3)
            assert clock.readings == readings
            assert runtime.state.apps["app"].state is AppState.COMPLETING

            clock.move_to(START + 30_000)
            await settle()
            assert runtime.state.apps["app"].state is AppState.COMPLETED

    asyncio.run(scenario())


def test_past_the_queues_limit_a_request_is_refused_unless_it_will_wait(tmp_path):
    async def scenario():
        async with running(tmp_path) as (runtime, _, _):
            filler = runtime.submit([Release("none")] * MAX_WAITING_COMMANDS)
            hasty, patient = runtime.submit([ask("hasty")]), runtime.submit([ask("patient")], wait=True)
            outcomes = await asyncio.gather(filler, hasty, patient, return_exceptions=True)
            assert [isinstance(outcome, Overloaded) for outcome in outcomes] == [False, True, False]
            assert list(runtime.state.asks) == ["patient"]
            assert runtime.waiting_commands == 0

    asyncio.run(scenario())


def test_requests_that_will_wait_outlast_a_failed_write_in_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime_module, "RETRY_SECONDS", 0.01)

    async def scenario():
        async with running(tmp_path) as (runtime, _, _):
            commits = []
            runtime.on_commit.append(commits.append)
            with file_size_limit(0):
                patient = [asyncio.create_task(runtime.submit([ask(key)], wait=True)) for key in "abc"]
                with pytest.raises(Unavailable, match="nothing was changed"):
                    await runtime.submit([ask("hasty")])
                await asyncio.sleep(0.1)
                assert (runtime.state.asks, commits) == ({}, [])
            await asyncio.gather(*patient)
            assert list(runtime.state.asks) == ["a", "b", "c"]
            assert runtime.write_failure == ""

    asyncio.run(scenario())


def test_writes_stay_refused_while_only_the_smallest_would_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime_module, "RETRY_SECONDS", 0.01)

    async def scenario():
        async with running(tmp_path) as (runtime, log, _):
            with file_size_limit(log.size_bytes + 100_000):
                with pytest.raises(Unavailable):
                    await runtime.submit([Release(random.Random(1).randbytes(400_000).hex())])
                await asyncio.sleep(0.5)
                assert runtime.write_failure
            while runtime.write_failure:
                await asyncio.sleep(0.01)

    asyncio.run(scenario())


def test_a_stopped_runtime_refuses_rather_than_hangs(tmp_path):
    async def scenario():
        async with running(tmp_path) as (runtime, _, _):
            pass
        with pytest.raises(Unavailable, match="stopping"):
            await runtime.submit([ask("k")], wait=True)

    asyncio.run(scenario())
