"""A machine's clock that jumps: the rules on clocks that the test sets, then a real service under libfaketime."""

import glob
import os
import random
from datetime import datetime

import pytest
from local_rig import Box, until
from muster.service.clock_note import CLOCK_FILE, Host
from muster.service.timekeeper import FOLLOW_AFTER_MS, MOST_RUNS, Timekeeper
from muster.store.log import Log
from service_rig import wait_until

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
YEAR = 365 * DAY
START = 1_700_000_000_000


class Machine(Host):
    """Runs a timekeeper as the service does. `true` is the real time, and the wall clock is off by `error`."""

    def __init__(self, folder):
        self.folder = folder
        self.true = self.booted = START
        self.error = self.last_turn = 0
        self.start()

    def wall(self):
        return self.true + self.error

    def uptime(self):
        return self.true - self.booted

    def boot_id(self):
        return str(self.booted)

    def now(self):
        return self.keeper.clock.now()

    def start(self, has_work=False):
        self.keeper = Timekeeper(self.folder, self.last_turn, has_work=has_work, host=self)
        self.run(0)

    def run(self, span):
        """Ends with a turn."""
        self.keeper.check()
        self.true += span
        self.keeper.check()
        self.last_turn = self.now()

    def restart(self, down=SECOND, reboot=False, has_work=False):
        """After a kill."""
        self.true += down
        if reboot:
            self.booted = self.true
        self.start(has_work)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(("error", "word"), [(YEAR, "365d ahead"), (-YEAR, "365d behind")])
def test_a_blip_while_running_changes_no_span_and_leaves_no_trace(machine, error, word):
    machine.error = error
    machine.run(10 * MINUTE)
    assert machine.now() == machine.true
    assert word in machine.keeper.problem()
    machine.error = 0
    machine.run(DAY)
    assert (machine.now(), machine.keeper.problem()) == (machine.true, "")


def test_short_blips_do_not_add_up_to_one_that_is_followed(machine):
    for error in (YEAR, 0, YEAR, 0, YEAR):
        machine.error = error
        machine.run(FOLLOW_AFTER_MS - 1)
    assert machine.now() == machine.true


def test_a_clock_that_stays_ahead_is_followed_and_ages_no_history(machine):
    machine.run(8 * DAY)
    machine.error = YEAR
    machine.run(FOLLOW_AFTER_MS)
    assert (machine.now(), machine.keeper.problem()) == (machine.wall(), "")
    assert machine.keeper.cutoff(DAY) == machine.true - DAY


@pytest.mark.parametrize("sign", [1, -1])
def test_a_small_step_is_made_up_at_one_percent(machine, sign):
    machine.error = sign * 30 * SECOND
    machine.run(100 * SECOND)
    assert (machine.now(), machine.keeper.problem()) == (machine.true + sign * SECOND, "")
    machine.run(HOUR)
    assert machine.now() == machine.wall()


@pytest.mark.parametrize("error", [YEAR, -YEAR])
def test_restarts_with_a_wrong_clock_keep_the_time_of_running_work(machine, error):
    machine.error = error
    for _ in range(5):
        machine.restart(down=HOUR, has_work=True)
        machine.run(30 * MINUTE)
        assert machine.now() == machine.true
        assert machine.keeper.problem()


def test_after_a_start_a_year_ahead_time_goes_on_at_the_true_rate_with_a_warning(machine):
    machine.error = YEAR
    machine.restart(reboot=True, has_work=True)
    machine.error = 0
    machine.restart(down=0)
    machine.run(HOUR)
    assert machine.now() == machine.true + YEAR
    assert "365d behind" in machine.keeper.problem()


def test_retention_resumes_after_a_long_downtime(machine):
    machine.run(40 * DAY)
    stopped = machine.now()
    machine.restart(down=YEAR, reboot=True)
    assert machine.keeper.cutoff(30 * DAY) == stopped - 30 * DAY
    machine.run(10 * DAY)
    assert machine.keeper.cutoff(30 * DAY) == stopped - 20 * DAY
    machine.run(21 * DAY)
    assert machine.keeper.cutoff(30 * DAY) == machine.true - 30 * DAY


@pytest.mark.parametrize("seed", range(10))
def test_whatever_the_clock_does_time_never_goes_back_and_no_young_history_is_due(machine, seed):
    choice, turns = random.Random(seed), []
    for _ in range(60):
        machine.error = choice.choice([machine.error, 0, choice.randint(-YEAR, YEAR), choice.randint(-DAY, DAY)])
        if choice.random() < 0.5:
            machine.restart(choice.choice([SECOND, 50 * DAY]), choice.random() < 0.5, choice.random() < 0.5)
        machine.run(choice.choice([SECOND, HOUR, 5 * DAY]))
        turns.append((machine.last_turn, machine.true))
        due = [true for logged, true in turns if logged <= machine.keeper.cutoff(30 * DAY)]
        assert all(machine.true - true >= 0.99 * 30 * DAY for true in due)
    assert turns == sorted(turns)
    assert due


def test_a_jump_that_was_followed_but_never_logged_is_forgotten_at_a_restart(machine):
    machine.run(8 * DAY)
    last_turn, machine.error = machine.last_turn, YEAR
    machine.run(FOLLOW_AFTER_MS)
    machine.run(2 * DAY)
    machine.last_turn, machine.error = last_turn, 0
    machine.restart()
    assert machine.now() == machine.true
    assert machine.keeper.cutoff(DAY) < last_turn


def test_a_jump_whose_note_was_never_written_ages_no_history(machine):
    machine.run(8 * DAY)
    machine.last_turn += YEAR
    machine.error = YEAR
    machine.restart()
    assert machine.keeper.cutoff(30 * DAY) < START


def test_a_log_with_no_note_has_its_own_times_believed_but_not_the_downtime(machine):
    machine.run(40 * DAY)
    (machine.folder / CLOCK_FILE).unlink()
    machine.restart(down=YEAR)
    assert machine.keeper.cutoff(30 * DAY) == START + 10 * DAY


def test_a_damaged_note_holds_retention_for_one_span(machine):
    machine.run(40 * DAY)
    (machine.folder / CLOCK_FILE).write_bytes(b"damaged")
    machine.restart(has_work=True)
    assert machine.keeper.cutoff(30 * DAY) == 0
    machine.run(31 * DAY)
    assert machine.keeper.cutoff(30 * DAY) == machine.true - 30 * DAY


def test_the_note_does_not_grow_with_restarts_for_ever(machine, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for _ in range(2 * MOST_RUNS):
        machine.restart()
    assert (machine.folder / CLOCK_FILE).stat().st_size < 20 * MOST_RUNS


@pytest.fixture
def set_clock(tmp_path, monkeypatch):
    """Sets the wall clock of every process that the test starts, such as to `+365d`."""
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        pytest.skip("needs Debian's faketime")

    def set_to(offset):
        (tmp_path / "offset.new").write_text(f"{offset}\n")
        (tmp_path / "offset.new").replace(tmp_path / "offset")

    set_to("+0")
    monkeypatch.setenv("LD_PRELOAD", libraries[0])
    monkeypatch.setenv("FAKETIME_TIMESTAMP_FILE", str(tmp_path / "offset"))
    monkeypatch.setenv("FAKETIME_NO_CACHE", "1")
    monkeypatch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    return set_to


def seconds_between(job, first, second):
    return (datetime.fromisoformat(job[second]) - datetime.fromisoformat(job[first])).total_seconds()


def test_a_job_has_its_true_length_after_one_start_a_year_ahead(tmp_path, set_clock):
    set_clock("+365d")
    with Box(tmp_path) as box:
        set_clock("+0")
        box.restart()
        box.submit("nap", "sleep 0.5")
        job = box.wait("nap")
        assert 0.5 <= job["run_seconds"] == seconds_between(job, "started_at", "ended_at") < 3600
        [problem] = box.service.health()["problems"]
        assert "behind the service's time" in problem


@pytest.mark.parametrize("offset", ["+365d", "-365d"])
def test_jobs_keep_their_spans_through_a_jump_and_a_restart(tmp_path, set_clock, offset):
    with Box(tmp_path) as box:
        box.submit("long", f"echo > began; sleep 0.5; {until('done')}", gpus=4, time_limit_seconds=7200)
        box.submit("next", "true", gpus=4)
        box.lines("began")
        set_clock(offset)
        assert not box.service.health()["healthy"]
        box.restart()
        assert 0 < box.job("long")["run_seconds"] < 3600
        assert "365d" not in box.cli("why", "next").stdout
        box.touch("done")
        long, following = box.wait("long"), box.wait("next")
        assert (long["status"], 0.5 <= long["run_seconds"] < 3600) == ("succeeded", True)
        assert 0.5 <= seconds_between(following, "submitted_at", "started_at") + long["run_seconds"] < 3600
        set_clock("+0")
        assert box.service.health()["problems"] == []


def test_starts_that_are_years_ahead_prune_nothing_and_retention_then_goes_on(tmp_path, set_clock):
    with Box(tmp_path, "--retain", "30d") as box, Log.read(box.data) as log:
        for years in range(1, 4):
            set_clock(f"+{years}y")
            box.restart()
            box.submit("tick", "true")
            box.wait("tick")
            box.used()  # Reads are answered in order, so retention has had its answer.
        assert (log.first, box.service.logged("history pruned")) == (1, [])
    with Box(tmp_path, "--retain", "1s") as box:

        def churn():
            box.submit("tick", "true")
            box.wait("tick")
            return box.service.logged("history pruned")

        wait_until(churn, "history to be dropped")
