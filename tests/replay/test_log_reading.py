"""Moments, the event filters, the index, verify and rerun, on real logs: whole, pruned and spoilt."""

import shutil

import msgspec
import pytest
from constrained_clusters import HOST
from core_rig import Rig, config, cores
from muster import Debugger, MusterError
from muster.actors import app_index, scheduler
from muster.actors.recovery import load_state, read_turns
from muster.events import commands as c
from muster.events import events as e
from muster.events.durations import format_time
from muster.events.turn import Timer, Turn, encode
from muster.policy.rules import reservations
from muster.policy.schedule.scheduling import SchedulingPass
from muster.replay import entries, lookup, stepping, verify
from muster.replay.moments import find_moment
from muster.state.snapshot import encode_state
from muster.store.log import Log, Record
from replay_rig import debugger, job, run, run_json

TWO_QUEUES = config([{"name": "a", "queues": [{"name": "x"}]}, {"name": "ab"}])


@pytest.mark.parametrize(
    ("text", "seq", "time"),
    [
        ("7", 7, "02:00:30"),
        (7, 7, "02:00:30"),
        ("2026-01-01T02:00:30Z", 7, "02:00:30"),
        ("2026-01-01t02:00:29.999z", 6, "02:00:29.999"),
        ("2026-01-01 03:00:31+01:00", 7, "02:00:31"),
        ("2026-01-01", 4, "00:00:00"),
        ("02:00:31", 7, "02:00:31"),
        ("2:00:31z", 7, "02:00:31"),
        ("21:00:31-05:00", 7, "02:00:31"),
        (" -3h59m29s ", 7, "02:00:31"),
    ],
)
def test_the_ways_to_name_a_moment(night, text, seq, time):
    with Log.read(night) as log:
        assert find_moment(log, text).plain() == {"seq": seq, "time": f"2026-01-01T{time}Z"}


@pytest.mark.parametrize("text", ["0", "999", "9" * 30, "-7h", "-100000d", "2025-12-31", "9999-12-31T23:59:59-23:00"])
def test_a_moment_outside_the_log_says_what_is_kept(night, text):
    kept = r"keeps turns 1 to \d+, from 2026-01-01T00:00:00Z to 2026-01-01T06:00:00Z"
    with Log.read(night) as log, pytest.raises(MusterError, match=kept):
        find_moment(log, text)


@pytest.mark.parametrize("text", ["yesterday", "10m", "-", "25:00", "2026-13-01", "\N{ARABIC-INDIC DIGIT THREE}"])
def test_what_is_not_a_moment(night, text):
    with Log.read(night) as log, pytest.raises(MusterError, match=r"is not a (moment|duration)"):
        find_moment(log, text)


def test_an_empty_log(tmp_path):
    with Log.open(tmp_path / "data") as log:
        assert Debugger(log).verify()["ok"]
        with pytest.raises(MusterError, match="the log is empty"):
            Debugger(log).state()


@pytest.fixture
def busy(rig_for, monkeypatch):
    """Thirty jobs come and go beside one that stays, with a snapshot every few."""
    monkeypatch.setattr(scheduler, "SNAPSHOT_EVERY", 25)
    rig = rig_for(TWO_QUEUES)
    rig.nodes(2, 2)
    job(rig, "stays", "root.ab", cores(2))
    for number in range(30):
        job(rig, f"j{number}", "root.a.x", cores(1))
        rig.wait(60)
        rig.send(c.Release(f"j{number}-0"), c.RemoveApp(f"j{number}"))
    rig.send(c.Release("stays-0"))
    rig.log.sync()
    return rig


def events(rig, **filters):
    return [(entry["event"]["type"], entry["event"].get("app")) for entry in debugger(rig).events(**filters)]


def test_each_filter(busy):
    assert events(busy, ask="j1-0") == [("AskAdded", "j1"), ("Allocated", "j1"), ("AskEnded", "j1")]
    assert events(busy, node="n0") == [("NodeAdded", None), ("Allocated", "stays"), ("AskEnded", "stays")]
    assert events(busy, app="j2", types=["appadded", "AppRemoved"]) == [("AppAdded", "j2"), ("AppRemoved", "j2")]
    assert {app for _, app in events(busy, queue="ROOT.a")} == {None, *(f"j{number}" for number in range(30))}
    ending = ["AskEnded", "RunTimeRecorded", "StandingSet", "AppStateChanged"]
    assert events(busy, queue="root.ab", since=10) == [(kind, "stays") for kind in ending]
    assert events(busy, types=["Allocated"], since="-3m", until="-2m") == [("Allocated", "j27"), ("Allocated", "j28")]
    assert len(events(busy, since="-9d", until=10**6)) == sum(len(turn.events) for turn in read_turns(busy.log))
    assert next(debugger(busy).events(ask="j1-0", types=["AskEnded"]))["cause"] == "Release, RemoveApp"


def test_a_host_name_stands_for_the_one_node_that_has_it(rig_for):
    rig, hosts = rig_for(TWO_QUEUES), {"localhost": "desk", "left": "twin", "right": "twin"}
    rig.send(*(c.AddNode(node, cores(2 if host == "desk" else 1), {HOST: host}) for node, host in hosts.items()))
    job(rig, "big", "root.ab", cores(2))
    ended = rig.log.head + 1
    rig.send(c.Release("big-0"))
    assert events(rig, node="desk") == [("NodeAdded", None), ("Allocated", "big"), ("AskEnded", "big")]
    assert events(rig, node="desk", since=ended) == [("AskEnded", "big")]
    rig.send(c.RemoveApp("big"))
    assert events(rig, node="desk", since=ended + 1) == []
    assert debugger(rig).find("node=desk AskEnded", at=1)["seq"] == ended
    with pytest.raises(MusterError, match="twin"):
        events(rig, node="twin")


def test_a_nodes_events_are_shown_from_a_log_that_cannot_be_replayed(rig_for):
    rig = rig_for(TWO_QUEUES)
    rig.nodes(1, 1)
    wrong = Turn(rig.log.head + 1, rig.now, Timer(), [e.Allocated("ghost", "ghost-0", 2, "n0")])
    rig.log.append([Record(wrong.seq, rig.now, encode(wrong))])
    assert events(rig, node="n0") == [("NodeAdded", None), ("Allocated", "ghost")]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"types": ["Alocated"]}, "did you mean 'Allocated'"),
        ({"app": "stay"}, "did you mean 'stays'"),
        ({"queue": "root.abc"}, "did you mean 'root.ab'"),
        ({"since": 9, "until": 3}, "ends before it begins"),
    ],
)
def test_a_slip_in_a_filter_is_not_taken_for_no_events(busy, filters, message):
    with pytest.raises(MusterError, match=message):
        events(busy, **filters)


def stories(rig):
    moments = [None, rig.log.head - 20]
    return [debugger(rig).history(name, at) for name in ("stays", "j0", "j7-0", "j15") for at in moments]


def test_the_index_saves_reading_and_changes_no_story(busy, monkeypatch):
    read, records = [], Log.records
    with monkeypatch.context() as patch:
        patch.setattr(Log, "records", lambda *args: (read.append(1) or record for record in records(*args)))
        assert len(lookup.turns_of(busy.log, "j0", busy.log.head)) == 2
    assert len(read) < 10 < busy.log.head // 5
    indexed, parts = stories(busy), sorted((busy.log.folder / "index").iterdir())
    assert len(parts) > 5
    parts[1].write_bytes(b"spoilt")
    parts[3].unlink()
    assert stories(busy) == indexed
    shutil.rmtree(busy.log.folder / "index")
    monkeypatch.setattr(lookup, "_UNINDEXED_TURNS", 7)
    assert stories(busy) == indexed


def test_an_id_used_twice_means_the_one_of_that_moment(rig_for):
    rig = rig_for(TWO_QUEUES)
    job(rig, "again", "root.ab", cores(1))
    rig.send(c.RemoveApp("again"), c.AddApp("again", "root.a.x", "bob"))
    assert [line["text"][:16] for line in debugger(rig).history("again")["story"]] == ["Submitted by bob"]
    assert debugger(rig).history("again", at=2)["story"][0]["text"].startswith("Submitted by ann")


def test_a_pruned_log_answers_for_what_it_keeps(busy):
    base = busy.log.snapshots.seqs()[3]
    before = debugger(busy).usage(since=base + 1), debugger(busy).state(base)
    busy.log.prune(base)
    pruned = debugger(busy)
    assert (pruned.usage(since=base + 1), pruned.state(base)) == before
    assert pruned.usage()["from"] == format_time(busy.log.time_at(base))
    assert pruned.verify()["ok"] and pruned.rerun()["same"]
    assert [next(pruned.events(**wanted))["seq"] for wanted in ({}, {"queue": "root.ab"})] == [base, busy.log.head]
    assert not pruned.history("stays")["complete"] and pruned.history("j29")["complete"]
    assert pruned.history("stays", at=base)["story"] == []
    assert pruned.find("app=stays", backwards=True) is None
    with pytest.raises(MusterError, match=f"keeps turns {base} to"):
        pruned.why("stays", at=base - 1)


def test_searching_backwards_crosses_stretches(busy, monkeypatch):
    monkeypatch.setattr(stepping, "_TURNS_BACK", 4)
    assert debugger(busy).find("Allocated queue=root.ab", backwards=True)["seq"] == 3


@pytest.mark.parametrize("workers", [1, 2])
def test_verify_finds_a_snapshot_that_the_events_do_not_give(busy, workers):
    assert debugger(busy).verify(workers)["events"] == len(events(busy))
    seq = busy.log.snapshots.seqs()[-1]
    state = load_state(busy.log, seq)
    state.apps["stays"].submitted -= 1
    busy.log.snapshots.write(seq, encode_state(state))
    assert [fault["seq"] for fault in debugger(busy).verify(workers)["faults"]] == [seq]


def test_verify_reports_a_damaged_snapshot_and_checks_the_rest(busy):
    seq = busy.log.snapshots.seqs()[2]
    busy.log.snapshots.path(seq).write_bytes(b"spoilt")
    report = run_json("verify", "--data", busy.log.folder, status=1)
    assert ([fault["seq"] for fault in report["faults"]], report["events"]) == ([seq], len(events(busy)))


@pytest.mark.parametrize("upkeep", ["prune", "thin"])
def test_verify_does_not_take_a_live_services_upkeep_for_damage(busy, monkeypatch, upkeep):
    check, seq = verify._check_stretch, busy.log.snapshots.seqs()[2]

    def overtaken(*arguments):
        (busy.log.prune if upkeep == "prune" else busy.log.snapshots.remove)(seq)
        return check(*arguments)

    monkeypatch.setattr(verify, "_check_stretch", overtaken)
    report = verify.verify(busy.log)
    assert (report["faults"], report["first"]) == ([], seq if upkeep == "prune" else 1)


def test_verify_finds_a_flipped_byte(busy, tmp_path):
    sound = debugger(busy).verify()
    busy.log.close()
    copy = shutil.copytree(busy.log.folder, tmp_path / "copy")
    file = copy / "log" / "data.mdb"
    with Log.read(copy) as log:
        ((_, _, value),) = log.stored_values(37, 37)
    file.write_bytes(file.read_bytes().replace(value, value[:-1] + bytes([value[-1] ^ 1])))
    report = run_json("verify", "--data", copy, status=1)
    assert ("damaged" in report["faults"][0]["message"], report.keys()) == (True, sound.keys())


@pytest.mark.parametrize(("key", "finding"), [("big-0", "no decision exceeds a limit"), ("ghost", "one fate each")])
def test_verify_and_replay_find_a_decision_that_breaks_an_invariant(rig_for, key, finding):
    rig = rig_for(TWO_QUEUES)
    rig.nodes(1, 1)
    job(rig, "big", "root.ab", cores(2))
    wrong = Turn(4, rig.now, Timer(), [e.Allocated("big", key, 2, "n0")])
    rig.log.append([Record(4, rig.now, encode(wrong))])
    (fault,) = debugger(rig).verify()["faults"]
    stop = debugger(rig).find("broken", at=1)
    assert (fault["seq"], stop["seq"]) == (4, 4)
    assert finding in fault["message"] and finding in stop["broken"]


def test_verify_follows_foreign_work_as_it_comes_and_goes(rig_for):
    rig = rig_for(TWO_QUEUES)
    rig.nodes(1, 3)
    job(rig, "one", "root.ab", cores(1))
    rig.send(c.AddForeign("f", "n0", cores(2)), c.AddForeign("g", "n0", cores(1)), c.Release("g"))
    job(rig, "two", "root.ab", cores(1))
    rig.send(c.AddForeign("f", "n0", cores(1)))
    job(rig, "three", "root.ab", cores(1))
    assert rig.placed("two") and debugger(rig).verify()["ok"]
    wrong = Turn(rig.log.head + 1, rig.now, Timer(), [e.Allocated("three", "three-0", 6, "n0")])
    rig.log.append([Record(wrong.seq, rig.now, encode(wrong))])
    assert "takes node n0 past" in debugger(rig).verify()["faults"][0]["message"]


def test_rerun_shows_a_decision_that_was_planted_in_the_log(busy, tmp_path):
    with Log.open(tmp_path / "planted", sync=False) as log:
        for turn in read_turns(busy.log, 1, 3):
            moved = [msgspec.structs.replace(x, node="n1") if type(x) is e.Allocated else x for x in turn.events]
            log.append([Record(turn.seq, turn.time, encode(msgspec.structs.replace(turn, events=moved)))])
    shown = run("replay", "--rerun", "--data", tmp_path / "planted", status=1)
    assert "Turn 3 is the first to differ" in shown
    assert shown.index("node=n1") < shown.index("This release") < shown.index("node=n0")


def reserving(rig_for):
    rig = rig_for(TWO_QUEUES)
    rig.nodes(2, 2)
    for name, size in ("one", 1), ("two", 1), ("big", 2):
        job(rig, name, "root.ab", cores(size))
    rig.wait(10)
    rig.send(c.Release("one-0"))
    return rig


@pytest.mark.parametrize("delay_ms", [1_000, 3_000])
def test_rerun_finds_a_timer_that_has_moved(rig_for, monkeypatch, delay_ms):
    rig = reserving(rig_for)
    assert debugger(rig).rerun()["same"]
    monkeypatch.setattr(reservations, "DELAY_MS", delay_ms)
    difference = debugger(rig).rerun()["difference"]
    assert (difference["seq"], difference["logged"]["cause"]) == (6, "timer")


def test_rerun_reports_what_todays_code_raises(rig_for, monkeypatch):
    rig = reserving(rig_for)
    monkeypatch.setattr(reservations, "node_to_reserve", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in debugger(rig).rerun()["difference"]["error"]


def test_rerun_follows_a_pause_after_a_fault(rig_for, monkeypatch):
    rig = rig_for(TWO_QUEUES)
    with monkeypatch.context() as patch:
        patch.setattr(SchedulingPass, "begin", lambda *_: 1 / 0)
        rig.nodes(1, 2)
    job(rig, "one", "root.ab", cores(1))
    assert not rig.placed("one")
    rig.wait(60)
    assert rig.placed("one")
    assert "ZeroDivisionError" in debugger(rig).turn(2)["cause"]
    assert debugger(rig).rerun() == {"same": True, "turns": 4, "faults_passed_over": 1, "difference": None}


@pytest.mark.parametrize("indexed", [True, False])
def test_an_ask_that_comes_later_is_not_taken_for_one_that_has_gone(rig_for, indexed):
    rig = rig_for(TWO_QUEUES)
    job(rig, "spark", "root.ab", cores(1))
    rig.wait(60)
    rig.send(c.AddAsk("executor", "spark", cores(1)))
    if indexed:
        app_index.write_part(rig.log, rig.log.head)
    for question in debugger(rig).why, debugger(rig).history:
        with pytest.raises(MusterError, match="'executor' had not arrived by turn 2: it shows in turn 3"):
            question("executor", at=2)


@pytest.mark.parametrize("indexed", [True, False])
def test_an_ask_belongs_to_its_own_application_though_the_id_or_the_key_is_used_again(rig_for, indexed):
    rig = rig_for(TWO_QUEUES)
    job(rig, "auto", "root.ab", cores(1))
    rig.wait(60)
    rig.send(c.RemoveApp("auto"), c.AddApp("auto", "root.ab", "bob"), c.AddAsk("later", "auto", cores(1)))
    gone = format_time(rig.now)
    rig.wait(60)
    rig.send(c.Release("later"))
    before = rig.log.head
    rig.send(c.AddApp("other", "root.ab", "cy"), c.AddAsk("auto-0", "other", cores(1)))
    if indexed:
        app_index.write_part(rig.log, rig.log.head)
    assert f"auto-0 is gone since {gone}" in debugger(rig).why("auto-0", before)["summary"]
    story = [line["text"] for line in debugger(rig).history("auto-0", before)["story"]]
    assert (story[0][:16], story[-1]) == ("Submitted by ann", "Removed by the resource manager.")
    assert debugger(rig).history("auto-0")["application"] == "other"


def test_what_retention_has_dropped_is_said_to_be_unknown(busy):
    base = busy.log.snapshots.seqs()[3]
    last_gone = [app for _, app in events(busy, types=["AppRemoved"], until=base - 1)][-1]  # The index still has it.
    busy.log.prune(base)
    for name in "j0", last_gone, f"{last_gone}-0":
        for question in debugger(busy).why, debugger(busy).history:
            with pytest.raises(MusterError, match=f"no application, ask or pod '{name}' since turn {base}"):
                question(name)


def test_one_applications_events_are_found_through_the_index(busy, monkeypatch):
    periods = [{}, {"since": 4}, {"until": 30}, {"since": 20, "until": 60}]
    expected = [[pair for pair in events(busy, **period) if pair[1] == "j7"] for period in periods[:2]]
    monkeypatch.setattr(entries, "_FEW_TURNS", 0)
    assert [events(busy, app="j7", **period) for period in periods[:2]] == expected
    for period in periods:
        assert events(busy, app="stays", **period) == [pair for pair in events(busy, **period) if pair[1] == "stays"]
    read, records = [], Log.records
    monkeypatch.setattr(Log, "records", lambda *args: (read.append(1) or record for record in records(*args)))
    assert events(busy, app="j7") == expected[0]
    assert len(read) < busy.log.head // 4


def test_every_time_and_amount_in_an_event_is_written_as_people_read_it():
    assert entries.describe_event(e.BackOffSet("a", 60_000)) == "BackOffSet app=a until=1970-01-01T00:01:00Z"
    assert entries.describe_event(e.QuotaEnforced("p", "root", cores(2))).endswith("left={vcore=2}")


@pytest.mark.parametrize("question", ["usage", "rerun", "history"])
def test_an_answer_that_retention_overtakes_is_read_again(busy, monkeypatch, question):
    base, records = busy.log.snapshots.seqs()[3], Log.records

    def overtaken(log, start=None, stop=None):
        if log.first == 1 and start < base:
            log.prune(base)
        return records(log, start, stop)

    def ask():
        return getattr(debugger(busy), question)(*["stays"] * (question == "history"))

    monkeypatch.setattr(Log, "records", overtaken)
    assert (ask(), busy.log.first) == (ask(), base)


def test_a_log_of_small_turns_is_snapshotted_sooner_than_one_of_bursts(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "SNAPSHOT_EVERY", 100)
    nodes, snapshots = [c.AddNode(f"n{number}", cores(1)) for number in range(60)], []
    for name, requests in ("burst", [nodes]), ("small", [[node] for node in nodes]):
        rig = Rig(tmp_path / name, config([{"name": "a"}]))
        for commands in requests:
            rig.send(*commands)
        snapshots.append(len(rig.log.snapshots.seqs()))
        rig.log.close()
    assert snapshots == [0, 2]
