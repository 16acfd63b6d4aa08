"""What a reload replaces is freed, however seldom the collector runs by itself."""

import asyncio
import gc

from muster.actors.recovery import collector_paused
from muster.actors.scheduler import Scheduler
from muster.events.commands import AddApp, AddNode, LoadConfig
from muster.policy.index.accounts import QueueAccount
from muster.service import garbage
from muster.service.clock import WallClock
from muster.service.runtime import Runtime
from muster.store.log import Log

CONFIG = "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: garbage%d}]}]}]"


def test_replaced_books_are_freed_and_other_turns_cost_no_collection(tmp_path, monkeypatch):
    monkeypatch.setattr(garbage, "DELAY_SECONDS", 0)

    async def play(scheduler):
        def books():
            return sum(type(each) is QueueAccount and each.path.startswith("root.garbage") for each in gc.get_objects())

        async def send(*commands):
            await runtime.submit(commands)
            await asyncio.sleep(0.01)  # Timers run in order, so the collection's has.

        runtime = Runtime(scheduler, WallClock(0))
        running = asyncio.create_task(runtime.run())
        await send(LoadConfig(CONFIG % 0))
        await send(LoadConfig(CONFIG % 1))
        assert books() > 1
        runtime.on_commit.append(garbage.Collector(runtime))
        await send(LoadConfig(CONFIG % 2))
        assert books() == 1
        collections = gc.get_stats()[-1]["collections"]
        await send(AddNode("n", {"vcore": 1}), AddApp("app", "root.garbage2", "ann"))
        assert gc.get_stats()[-1]["collections"] == collections
        running.cancel()

    with Log.open(tmp_path, sync=False) as log, collector_paused():
        asyncio.run(play(Scheduler(log)))
