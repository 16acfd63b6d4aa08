"""Registering again, reconnecting, and clients that are slow or wrong."""

import asyncio
import functools
import inspect

import grpc
import pytest
from grpc_rig import PATIENCE_SECONDS, RM, Bench, encode, merged, name_of, until
from muster.actors.application import ApplicationActor
from muster.events import commands as c
from muster.managers.grpc import gathering, outbox, reconciliation, si
from muster.replay.debugger import Debugger
from muster.simulate.scenario.player import START

CORE = {"vcore": 1000}
NODE = c.AddNode("n", {"vcore": 2000})
APP = c.AddApp("app", user="ann", tags={"namespace": "a"})


def on_a_bench(test):
    async def run(folder, **fixtures):
        bench = Bench(folder)
        await bench.start()
        try:
            await bench.register()
            await bench.fall_quiet()
            await bench.send(NODE, APP)
            await asyncio.wait_for(test(bench, **fixtures), PATIENCE_SECONDS)
        finally:
            await bench.stop()

    @functools.wraps(test)
    def wrapper(tmp_path, **fixtures):
        asyncio.run(run(tmp_path, **fixtures))

    first, *others = inspect.signature(test).parameters.values()
    wrapper.__signature__ = inspect.Signature([first.replace(name="tmp_path"), *others])
    return wrapper


def ask(key, **fields):
    return c.AddAsk(key, "app", CORE, **fields)


def names(heard, field):
    return [name_of(item) for each, item in heard if each == field]


async def code_of(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return raised.value.code().name


@on_a_bench
async def test_responses_have_yunikorns_fields(bench):
    heard = await bench.send(ask("k", task_group="g", originator=True, priority=7))
    [placed] = [item for field, item in heard if field == "new"]
    assert (placed.applicationID, placed.nodeID, placed.taskGroupName, placed.originator) == ("app", "n", "g", True)
    assert (si.amounts(placed.resourcePerAlloc), placed.priority, placed.partitionName) == (CORE, 0, "")
    updates = [(item.state, item.stateTransitionTimestamp, item.message) for f, item in heard if f == "updated"]
    assert updates == [("Accepted", START * 10**6, "runApplication"), ("Running", START * 10**6, "runApplication")]
    [echo] = [item for field, item in await bench.send(c.Release("k")) if field == "released"]
    assert (echo.partitionName, echo.applicationID, echo.terminationType) == ("[rm]default", "app", 1)


@on_a_bench
async def test_registering_again_keeps_what_is_reported_and_releases_the_rest(bench):
    await bench.send(ask("kept"), ask("lost"), ask("waiting"))
    bench.clock.time += 60_000
    await bench.register()
    heard = await bench.send(NODE, APP, ask("kept", node="n"), ask("waiting"))
    assert (names(heard, "accepted"), names(heard, "new")) == (["n", "app"], ["kept"])
    assert [item.state for field, item in heard if field == "updated"] == ["Running"]
    assert set(bench.state.asks) == {"kept", "lost", "waiting"}
    heard = await bench.fall_quiet()
    assert (names(heard, "released"), names(heard, "new")) == (["lost"], ["waiting"])
    assert bench.state.asks["waiting"].created == START


@on_a_bench
async def test_a_manager_that_has_gone_silent_by_disconnecting_loses_nothing(bench):
    await bench.send(ask("k"))
    await bench.stub.RegisterResourceManager(si.RegisterResourceManagerRequest(rmID=RM))
    assert not bench.quiet.ring()
    stream = bench.streams["UpdateNode"] = bench.stub.UpdateNode()
    await stream.write(encode(NODE)[1])
    await bench.hear_on("UpdateNode")
    stream.cancel()
    await until(lambda: not bench.manager._streams)
    assert not bench.quiet.ring()
    assert bench.state.reconciling and bench.state.asks["k"].node == "n"


@on_a_bench
async def test_a_manager_that_is_never_quiet_cannot_hold_up_scheduling(bench, monkeypatch):
    monkeypatch.setattr(reconciliation, "PERIODS_OF_PATIENCE", 0)
    await bench.register()
    await bench.send(NODE, APP)
    [alarm] = [alarm for alarm in bench.quiet._set if not alarm.cancelled()]
    await bench.send(ask("news"))
    assert not alarm.cancelled()


@on_a_bench
async def test_what_was_missed_comes_after_a_reconnect(bench):
    await bench.send(ask("first"), ask("ended"), ask("third"), ask("fourth"))
    await bench.send(c.Release("ended"), c.Release("third"), c.Release("fourth"))
    await bench.send(ask("ended"), ask("late"))
    bench.streams["UpdateAllocation"].cancel()
    await until(lambda: "UpdateAllocation" not in bench.manager._streams)
    await bench.streams["UpdateNode"].write(encode(c.UpdateNode("n", {"vcore": 3000}))[1])
    await bench.hear_on("UpdateNode")
    bench.streams["UpdateAllocation"] = bench.stub.UpdateAllocation()
    heard = await bench.hear()
    assert names(heard, "new") == ["first", "ended", "late"]  # The first two may never have arrived.
    assert "ended" not in names(heard, "released")  # That was an earlier use of the key.


@on_a_bench
async def test_a_newer_stream_takes_over_and_a_closed_one_repeats_nothing(bench):
    await bench.send(ask("k"))
    old, new = bench.streams["UpdateAllocation"], bench.stub.UpdateAllocation()
    bench.streams["UpdateAllocation"] = new
    assert names(await bench.hear(), "new") == ["k"]
    assert await code_of(old.read()) == "ABORTED"
    await new.write(encode(ask("last"))[1])
    await new.done_writing()
    assert [placed.allocationKey async for response in _rest_of(new) for placed in response.new] == ["last"]
    bench.streams["UpdateAllocation"] = bench.stub.UpdateAllocation()
    assert await bench.hear() == []


async def _rest_of(stream):
    while (response := await stream.read()) is not grpc.aio.EOF:
        yield response


@on_a_bench
async def test_what_was_missed_comes_after_a_restart(bench):
    gang = c.AddApp("gang", user="ann", tags=APP.tags, gang=c.Gang({"vcore": 5000}, True, 1000))
    member = c.AddAsk("member", "gang", CORE, "g", placeholder=True)
    done = c.AddApp("done", user="ann", tags=APP.tags)
    await bench.send(gang, done, c.AddAsk("short", "done", CORE), c.Release("short"), member, ask("k"))
    await bench.pass_time(START + 31_000)
    await bench.stop()
    await bench.start()
    assert await code_of(bench.stub.UpdateNode().read()) == "FAILED_PRECONDITION"
    await bench.register()
    heard = await bench.send(NODE, APP, gang, done, ask("k"), c.AddAsk("member", "gang", CORE, "g", True, node="n"))
    heard += await bench.fall_quiet()
    assert "k" in names(heard, "new")
    assert [(item.allocationKey, item.terminationType) for f, item in heard if f == "released"] == [("member", 2)]
    states = {item.applicationID: item.state for field, item in heard if field == "updated"}
    assert states == {"app": "Running", "gang": "Failing", "done": "Completed"}
    assert bench.state.apps["done"].state == "Completed"


@on_a_bench
async def test_a_finished_application_that_is_reported_with_work_runs_again(bench):
    await bench.send(ask("k"))
    await bench.send(c.Release("k"))
    await bench.pass_time(START + 31_000)
    await bench.register()
    heard = await bench.send(NODE, APP, ask("again", node="n")) + await bench.fall_quiet()
    assert [item.state for field, item in heard if field == "updated"] == ["Accepted", "Running"]


@on_a_bench
async def test_a_client_that_never_reads_is_held_back_and_the_scheduler_goes_on(bench, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_BACKLOG", 200)
    await bench.send(c.UpdateNode("n", {"vcore": 1000}), ask("first"), ask("second"))
    deaf, backlog = bench.streams["UpdateApplication"], bench.manager._registration.notices.applications
    sent = 0

    async def flood():
        nonlocal sent
        while True:
            apps = [c.AddApp(f"{sent + n:01000}", partition="p" * 4000) for n in range(100)]
            await deaf.write(merged(encode(app)[1] for app in apps))
            sent += len(apps)

    flooding = asyncio.create_task(flood())
    before = -1
    while before != sent or backlog.has_room.is_set():
        before = sent
        await asyncio.sleep(0.3)
    assert len(backlog) <= 1000
    await bench.streams["UpdateAllocation"].write(encode(c.Release("first"))[1])
    assert names(await bench.hear_on("UpdateAllocation"), "new") == ["second"]
    rejected = set()
    while len(rejected) < before:
        rejected |= {refusal.applicationID for refusal in (await deaf.read()).rejected}
    flooding.cancel()


async def send_as_a_burst(bench, monkeypatch, commands):
    monkeypatch.setattr(gathering, "LOOK_EVERY_SECONDS", 1)
    for command in commands:
        await bench.streams["UpdateAllocation"].write(encode(command)[1])
    return await bench.hear_on("UpdateAllocation")


@on_a_bench
async def test_messages_that_come_together_share_a_turn_in_their_order(bench, monkeypatch):
    before = bench.state.seq
    heard = await send_as_a_burst(bench, monkeypatch, [ask("a"), ask("b"), c.Release("a"), ask("c")])
    assert (names(heard, "new"), bench.state.seq) == (["b", "c"], before + 1)


@on_a_bench
async def test_a_message_that_makes_the_scheduler_raise_costs_its_neighbours_nothing(bench, monkeypatch):
    add_ask = ApplicationActor._add_ask
    monkeypatch.setattr(ApplicationActor, "_add_ask", lambda self, spec: add_ask(self, spec.key != "bad" and spec))
    bad = c.AddAsk("bad", "app", {"vcore": 1})  # An ask like the one before it is not looked at again.
    heard = await send_as_a_burst(bench, monkeypatch, [ask("a"), bad, ask("b")])
    assert (names(heard, "new"), names(heard, "rejectedAllocations")) == (["a", "b"], ["bad"])


@on_a_bench
async def test_reminders_do_not_pile_up(bench):
    gang = c.AddApp("gang", user="ann", tags=APP.tags, gang=c.Gang({"vcore": 5000}, True, 1000))
    await bench.send(gang, c.AddAsk("member", "gang", CORE, "g", placeholder=True))
    await bench.streams["UpdateAllocation"].done_writing()
    await until(lambda: "UpdateAllocation" not in bench.manager._streams)
    await bench.pass_time(START + 3_600_000)
    bench.streams["UpdateAllocation"] = bench.stub.UpdateAllocation()
    assert names(await bench.hear(), "released") == ["member"]


@on_a_bench
async def test_the_warnings_of_the_configuration_that_it_sends_are_logged(bench, caplog):
    await bench.register(config="partitions: [{queues: [{name: root, properties: {muster.backfill: eazy}}]}]")
    assert ["eazy" in record.reason for record in caplog.records if record.msg == "doubtful configuration"] == [True]


@on_a_bench
async def test_refusals(bench):
    def register(**fields):
        return bench.stub.RegisterResourceManager(si.RegisterResourceManagerRequest(**fields))

    seq = bench.state.seq
    assert await code_of(register(rmID="other")) == "ALREADY_EXISTS"
    assert await code_of(register()) == "INVALID_ARGUMENT"
    assert await code_of(register(rmID=RM, config="partitions: [{password: x}]")) == "INVALID_ARGUMENT"
    assert bench.state.seq == seq
    stray = encode(ask("stray"))[1]
    stray.allocations[0].partitionName = "elsewhere"
    await bench.streams["UpdateAllocation"].write(stray)
    heard = await bench.send(c.AddAsk("nothing", "app", {}), c.AddForeign("foreign", "", CORE), NODE)
    assert names(heard, "rejectedAllocations") == ["stray", "nothing", "foreign"]
    assert names(heard, "rejected") == ["n"]
    await bench.streams["UpdateNode"].write(si.NodeRequest(rmID="other"))
    assert await code_of(bench.streams["UpdateNode"].read()) == "FAILED_PRECONDITION"


@on_a_bench
async def test_an_allocation_that_could_not_start_is_placed_again(bench):
    await bench.send(ask("k"))
    use = bench.state.asks["k"].use
    assert names(await bench.send(c.ReturnAsk("k")), "new") == ["k"]
    assert bench.state.asks["k"].use > use


@on_a_bench
async def test_messages_that_are_corrupt_or_of_an_older_interface_are_refused(bench):
    async def to_the_end(stream):
        return [response async for response in stream]

    seq, rm = bench.state.seq, si.AllocationRequest(rmID=RM).SerializeToString()
    async with grpc.aio.insecure_channel(bench.manager.address) as channel:
        register = channel.unary_unary(f"/{si.SERVICE}/RegisterResourceManager")
        assert await code_of(register(b"\xff")) == "INVALID_ARGUMENT"
        for data, complaint in (b"\xff", "not a valid si.v1.AllocationRequest"), (rm + b"\n\x03\n\x01k", "has asks"):
            stream = channel.stream_stream(f"/{si.SERVICE}/UpdateAllocation")()
            await stream.write(data)
            assert await code_of(to_the_end(stream)) == "INVALID_ARGUMENT"
            assert complaint in await stream.details()
    assert bench.state.seq == seq
    old = encode(c.AddNode("old", CORE))[1]
    old.nodes[0].MergeFromString(b"\x2a\x00")  # Field 5, occupiedResource.
    await bench.streams["UpdateNode"].write(old)
    assert names(await bench.hear_on("UpdateNode"), "rejected") == ["old"]


@on_a_bench
async def test_times_beyond_yunikorns_range_can_still_be_explained(bench):
    gang = c.AddApp("gang", user="ann", tags=APP.tags, gang=c.Gang({"vcore": 3000}, timeout_ms=2**63 - 1))
    holders = (c.AddAsk(f"p{n}", "gang", CORE, "w", placeholder=True, created=10**14) for n in range(3))
    await bench.send(gang, *holders)
    why = Debugger(bench.scheduler.log).why("gang")
    assert (why["waiting"], why["gang_deadline"], bench.state.asks["p2"].created) == (True, None, START)


@on_a_bench
async def test_a_clients_keepalive_does_not_end_its_idle_stream(bench):
    options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    async with grpc.aio.insecure_channel(bench.manager.address, options) as channel:
        bench.streams["UpdateNode"] = si.SchedulerStub(channel).UpdateNode()
        await bench.hear()
        await asyncio.sleep(4)  # gRPC pings once a second at most, and by default hangs up at the third.
        assert names(await bench.send(c.AddNode("later", CORE)), "accepted") == ["later"]
