"""The harness proves itself: known bugs are put back, one at a time, and it must find each."""

import itertools
import logging
from functools import partial

import pytest
from msgspec.structs import replace
from muster.actors import saga
from muster.actors.app_editor import AppEditor
from muster.actors.application import ApplicationActor
from muster.actors.messages import NodeLost
from muster.actors.partition import PartitionActor
from muster.actors.queue import QueueActor
from muster.actors.scheduler import Scheduler
from muster.actors.surroundings import Surroundings
from muster.events.commands import Confirm, ReturnAsk
from muster.events.events import Allocated, AppState, GateKind
from muster.events.resources import add_to
from muster.harness.chaos import run_seed, runner
from muster.harness.chaos.broken import CheckedPromise
from muster.policy.constraints import neighbours, nodes
from muster.policy.index import asks as ask_books
from muster.policy.index import bookkeeping, order
from muster.policy.index.accounts import Allowance, GangAccount, NodeAccount
from muster.policy.index.devices import Tenancy
from muster.policy.index.ledger import Ledger
from muster.policy.index.nodes import NodeIndex
from muster.policy.index.sketch import Sketch, Window
from muster.policy.index.stranding import Stranding
from muster.policy.rules import attempt, controls, dependencies, gates, jobs, mix, models, placement, seating, swaps
from muster.policy.rules import scope as victims
from muster.policy.rules.budgets import Spending
from muster.policy.schedule import scheduling, usage, victim_search
from muster.policy.schedule.victims import Selection
from muster.state import apply
from muster.state.lifecycle import Trigger

MOST_SEEDS = 200
BUGS = {}


def bug(*promises, seeds=MOST_SEEDS, among=None):
    """Registers a function that plants a bug, and the promises that it may be seen to break."""
    return lambda plant: BUGS.setdefault(plant.__name__, (plant, promises, seeds, among))


device_bug = partial(bug, seeds=50, among=runner.SEEDS_WITH_A_GPU_CONTEST)
wider_job_bug = partial(bug, CheckedPromise.JOBS, seeds=50, among=runner.SEEDS_WITH_WIDER_JOBS)


def around(patch, owner, name):
    """The decorated function stands in for `owner.name`, and is given the original first."""
    original = getattr(owner, name)
    return lambda wrapper: patch.setattr(owner, name, lambda *args, **named: wrapper(original, *args, **named))


def ignore_blockers(patch, is_ignored):
    @around(patch, gates, "blockers_of")
    def _(original, account, *args):
        return (blocker for blocker in original(account, *args) if not is_ignored(account, blocker))


@bug(CheckedPromise.INVARIANTS, CheckedPromise.NO_ERRORS)
def founding_574_failed_before_its_placeholders_are_gone(patch):
    @around(patch, saga, "time_out_gang")
    def _(original, actor):
        original(actor)
        if actor.app.state is AppState.FAILING:
            actor.move(Trigger.RELEASED)


@bug(CheckedPromise.INVARIANTS)
def founding_402_emptied_by_a_withdrawn_ask_unnoticed(patch):
    @around(patch, saga, "advance_after_removal")
    def _(original, actor, gone):
        if gone.node or actor.app.state is not AppState.RUNNING:
            original(actor, gone)


@bug(CheckedPromise.INVARIANTS)
def founding_288_two_applications_starting(patch):
    ignore_blockers(patch, lambda account, blocker: blocker.code == gates.STATEAWARE)


@bug(CheckedPromise.PROGRESS)
def founding_1597_recovered_placeholders_do_not_count(patch):
    @around(patch, AppEditor, "note_if_gathered")
    def _(original, actor, *args):
        if not actor.surroundings.reconciling:
            original(actor, *args)


@bug(CheckedPromise.RUNNING_WORK)
def founding_1793_running_work_rejected_at_start_up(patch):
    patch.setattr(placement, "is_forced", lambda spec: False)


@bug(CheckedPromise.LIMITS, CheckedPromise.EVICTIONS)
def any_toleration_does_for_any_taint(patch):
    patch.setattr(nodes, "_tolerates", lambda toleration, taint: True)


@bug(CheckedPromise.LIMITS, CheckedPromise.EVICTIONS)
def first_term_of_a_node_affinity_is_ignored(patch):
    @around(patch, nodes, "node_matches")
    def _(original, terms, node):
        return len(terms) == 1 or original(terms[1:], node)


@bug(CheckedPromise.LIMITS, CheckedPromise.EVICTIONS)
def anti_affinity_binds_one_way_only(patch):
    patch.setattr(neighbours, "repelled_check", lambda *args: lambda node: None)


@bug(CheckedPromise.LIMITS, CheckedPromise.EVICTIONS)
def spread_allows_one_more(patch):
    @around(patch, neighbours, "spread_check")
    def _(original, spread, *args):
        return original(replace(spread, max_skew=spread.max_skew + 1), *args)


@bug(CheckedPromise.PROGRESS, CheckedPromise.WHAT_FITS_STARTS)
def first_of_a_group_waits_for_a_neighbour(patch):
    @around(patch, neighbours, "affinity_check")
    def _(original, constraints, *args):
        return original(replace(constraints, labels=()), *args)


@bug(CheckedPromise.LIMITS)
def member_takes_its_placeholders_node_whatever_its_rules(patch):
    patch.setattr(
        swaps, "_may_take_its_node", lambda ledger, real, other: real.spec.required_node in ("", other.ask.node)
    )


@bug(CheckedPromise.RELOAD, CheckedPromise.INVARIANTS)
def removed_partition_lives_on(patch):
    patch.setattr(PartitionActor, "_abandon", lambda actor: None)


@bug(CheckedPromise.LIMITS)
def yunikorn_982_swap_assumes_equal_sizes(patch):
    patch.setattr(swaps, "fits", lambda need, room: True)


@bug(CheckedPromise.PROGRESS, CheckedPromise.RESTART)
def yunikorn_1242_member_waits_for_another_groups_placeholders(patch):
    @around(patch, ask_books, "_count_pending")
    def _(original, ledger, booking, sign):
        original(ledger, booking, sign)
        if sign > 0 and booking.spec.task_group and not booking.spec.placeholder and booking.account.placeholders:
            booking.account.awaiting[booking] = None


@bug(CheckedPromise.NO_ERRORS)
def yunikorn_528_repeated_acknowledgement_crashes(patch):
    @around(patch, Scheduler, "submit")
    def _(original, scheduler, commands, *args):
        for command in commands:
            if isinstance(command, Confirm):
                scheduler.state.asks[command.key]
        return original(scheduler, commands, *args)


@bug(CheckedPromise.INVARIANTS)
def yunikorn_1900_completing_in_the_middle_of_a_swap(patch):
    @around(patch, AppEditor, "allocate")
    def _(original, actor, ask, *args, **named):
        if ask.swap_placeholder and actor.app.state is AppState.RUNNING and len(actor.app.asks) == 1:
            actor.move(Trigger.EMPTIED)
        original(actor, ask, *args, **named)


@bug(CheckedPromise.INVARIANTS, CheckedPromise.STATES)
def yunikorn_1337_accepted_for_ever_once_its_placeholders_go(patch):
    @around(patch, AppEditor, "move")
    def _(original, actor, trigger, *args):
        if not (trigger is Trigger.EMPTIED and actor.app.state is AppState.ACCEPTED and actor.touched):
            original(actor, trigger, *args)


@bug(CheckedPromise.RESTART)
def yunikorn_2772_submission_times_lost_in_a_restart(patch):
    @around(patch, Scheduler, "__init__")
    def _(original, scheduler, *args, **named):
        original(scheduler, *args, **named)
        for app in scheduler.state.apps.values():
            app.submitted = scheduler.state.time


@bug(CheckedPromise.RELOAD)
def yunikorn_2527_queue_put_back_goes_on_draining(patch):
    @around(patch, QueueActor, "_take_settings")
    def _(original, actor, settings):
        if actor.path not in actor.queues or not actor.queues[actor.path].draining:
            original(actor, settings)


@bug(CheckedPromise.RELOAD)
def yunikorn_2169_omitted_max_stays_in_force(patch):
    @around(patch, QueueActor, "_take_settings")
    def _(original, actor, settings):
        before = actor.queues.get(actor.path)
        original(actor, replace(settings, max=before.settings.max) if before and not settings.max else settings)


@bug(CheckedPromise.ONE_FATE, CheckedPromise.INVARIANTS)
def yunikorn_3003_victim_chosen_while_it_is_leaving(patch):
    patch.setattr(victims, "may_be_victim", lambda booking: booking.node and not booking.spec.required_node)


@bug(CheckedPromise.EVICTIONS)
def volcano_5011_failed_plan_evicts_anyway(patch):
    patch.setattr(victim_search, "place", lambda unit, sketch, homes=None: list((homes or {}).items()))

    @around(patch, Selection, "cover")
    def _(original, *args):
        return original(*args) or True


@bug(CheckedPromise.INVARIANTS)
def yunikorn_1993_queue_not_credited_while_completing(patch):
    @around(patch, ask_books, "_uncharge")
    def _(original, ledger, booking, *args):
        account = booking.account
        original(ledger, booking, *args)
        if account.app.state is AppState.COMPLETED:
            add_to(account.queue.used, booking.spec.resources)


@bug(CheckedPromise.INVARIANTS, CheckedPromise.LIMITS)
def yunikorn_1920_user_limit_on_a_parent_ignored(patch):
    def is_above_the_leaf(account, blocker):
        return isinstance(blocker.meter, Allowance) and blocker.meter.queue is not account.queue

    ignore_blockers(patch, is_above_the_leaf)


@bug(CheckedPromise.INVARIANTS, CheckedPromise.NO_ERRORS)
def yunikorn_854_swap_outlives_its_node(patch):
    def lose_node(actor, message):
        with pytest.MonkeyPatch.context() as meanwhile:
            meanwhile.setattr(AppEditor, "cancel_swap", lambda edit, ask: None)
            actor._lose_node(message)

    patch.setitem(ApplicationActor.handlers, NodeLost, lose_node)


@bug(CheckedPromise.INVARIANTS)
def yunikorn_2978_reservation_kept_after_placement_elsewhere(patch):
    original = apply.APPLY[Allocated]

    def keep_reservation(state, event):
        reserved = state.asks[event.key].reserved
        original(state, event)
        state.asks[event.key].reserved = reserved if reserved != event.node else ""

    patch.setitem(apply.APPLY, Allocated, keep_reservation)


@bug(CheckedPromise.INVARIANTS)
def volcano_1818_changed_node_forgets_its_usage(patch):
    @around(patch, NodeIndex, "change")
    def _(original, index, node, spec):
        original(index, node, spec)
        node.free.update(spec.capacity)


@bug(CheckedPromise.AGREEMENT)
def yunikorn_2884_failed_bind_is_not_rolled_back(patch):
    patch.setitem(ApplicationActor.handlers, ReturnAsk, lambda actor, command: None)


@bug(CheckedPromise.WHAT_FITS_STARTS, CheckedPromise.PROGRESS, seeds=50)
def gangs_never_placed(patch):
    @around(patch, attempt, "place")
    def _(original, unit, *args):
        is_planned = unit.account.gang is not None or unit.account.queue.rules.backfill
        return gates.Blocker(gates.NO_NODE) if is_planned else original(unit, *args)


@bug(CheckedPromise.NOBODY_STARVES, seeds=50)
def promise_that_binds_nobody(patch):
    patch.setattr(Sketch, "binding", lambda sketch, holds: [])


@bug(CheckedPromise.WHOLE_GANGS, CheckedPromise.WHOLE_OR_NOTHING, seeds=50)
def half_a_gang(patch):
    @around(patch, scheduling, "placing")
    def _(original, ledger, unit, placements):
        return original(ledger, unit, placements[: (len(placements) + 1) // 2])


@bug(CheckedPromise.WHOLE_OR_NOTHING)
def gang_found_running_in_part_has_no_first_claim(patch):
    patch.setattr(GangAccount, "has_first_claim", property(lambda gang: gang.is_under_way))


@bug(CheckedPromise.LEAST_EVICTIONS)
def enforced_budget_is_only_preferred(patch):
    patch.setattr(Spending, "forbidden", [])


@bug(CheckedPromise.LEAST_EVICTIONS)
def budget_forgets_evictions_under_way(patch):
    patch.setattr(Spending, "left", lambda spending, name: spending._state.budgets[name].allowed)


@bug(CheckedPromise.LEAST_EVICTIONS)
def budget_that_is_not_enforced_is_ignored(patch):
    @around(patch, Spending, "after")
    def _(original, spending, victims):
        return original(spending, [victim for victim in victims if victim.account.queue.rules.enforce_budgets])

    patch.setattr(Spending, "remark", lambda spending, victim: "")


@bug(CheckedPromise.RESTART, CheckedPromise.PROGRESS)
def changed_budget_wakes_nobody(patch):
    patch.setattr(Ledger, "note_budgets", lambda ledger: None)


@bug(CheckedPromise.WHAT_FITS_STARTS)
def only_the_oldest_members_are_tried(patch):
    patch.setattr(attempt, "choices", lambda unit, sketch: iter(()))


@bug(CheckedPromise.INVARIANTS)
def pause_of_a_parent_spares_its_children(patch):
    ignore_blockers(patch, lambda account, blocker: blocker.code == gates.PAUSED and not account.queue.queue.paused)


@bug(CheckedPromise.INVARIANTS)
def held_job_is_placed(patch):
    ignore_blockers(patch, lambda account, blocker: blocker.code == gates.HELD)


@bug(CheckedPromise.CONTROLS)
def halted_gang_fails_at_its_timeout(patch):
    patch.setattr(Surroundings, "is_halted", lambda surroundings, app: False)


@bug(CheckedPromise.INVARIANTS)
def time_limit_may_reach_into_maintenance(patch):
    @around(patch, Window, "crosses")
    def _(original, window, maintenance):
        return original(window._replace(has_limit=False), maintenance)


@bug(CheckedPromise.PROGRESS, CheckedPromise.WHAT_FITS_STARTS)
def nothing_is_backfilled_before_maintenance(patch):
    patch.setattr(Window, "crosses", lambda window, maintenance: window.minds_maintenance)


@bug(CheckedPromise.CONTROLS)
def owner_raises_its_own_priority(patch):
    patch.setattr(controls, "_bad_priority", lambda *args: None)


@bug(CheckedPromise.FAIR_SHARE)
def usage_does_not_fade(patch):
    patch.setattr(usage, "amount_at", lambda last, time: last.amount + last.rate * (time - last.at) // 1000)


@bug(CheckedPromise.FAIR_SHARE)
def weights_divide_the_wrong_way(patch):
    @around(patch, bookkeeping, "standing_of")
    def _(original, counted, weight):
        return original(counted, 1 / weight)


@bug(CheckedPromise.NOBODY_STARVES)
def largest_job_goes_first(patch):
    @around(patch, order, "_area")
    def _(original, *args):
        return -original(*args)


@bug(CheckedPromise.NOBODY_STARVES)
def patience_never_runs_out(patch):
    patch.setattr(bookkeeping, "_book_patience", lambda *args: None)


@bug(CheckedPromise.JOBS)
def array_passes_its_throttle(patch):
    @around(patch, jobs, "gate_of")
    def _(original, *args):
        return None if (gate := original(*args)) is GateKind.ARRAY_LIMIT else gate


@bug(CheckedPromise.JOBS)
def any_end_meets_a_dependency(patch):
    patch.setattr(dependencies, "satisfies", lambda status, kind: True)


@bug(CheckedPromise.JOBS)
def preemption_uses_up_a_retry(patch):
    @around(patch, jobs, "next_attempt")
    def _(original, job, ended, *args):
        following = original(job, ended, *args)
        return following and replace(following, failures=ended.failures + 1)


@wider_job_bug()
def singleton_is_ignored(patch):
    patch.setattr(dependencies, "namesakes_in_the_way", lambda job, others: iter(()))


@wider_job_bug()
def delay_after_a_start_is_ignored(patch):
    patch.setattr(dependencies, "begin_after", lambda *args: 0)


@wider_job_bug()
def element_waits_for_the_whole_of_the_other_array(patch):
    patch.setattr(dependencies, "_counterpart", lambda dependency, index, awaited: dependency.index)


@device_bug(CheckedPromise.INVARIANTS, CheckedPromise.DEVICES)
def two_half_free_gpus_count_as_a_whole_one(patch):
    @around(patch, Tenancy, "free_gpus")
    def _(original, tenancy):
        shared = tenancy.shared_gpus()
        return original(tenancy) + [name for _, name in shared][: int(sum(rest for rest, _ in shared))]


@device_bug(CheckedPromise.PROGRESS, CheckedPromise.WHAT_FITS_STARTS)
def parts_never_share_a_gpu(patch):
    patch.setattr(Tenancy, "shared_gpus", lambda tenancy: [])


@device_bug(CheckedPromise.INVARIANTS, CheckedPromise.DEVICES, among=runner.SEEDS_WITH_DEVICES)
def drained_device_is_given(patch):
    patch.setattr(Tenancy, "is_free", lambda tenancy, name: name not in tenancy.taken and name not in tenancy.parts)


@device_bug(CheckedPromise.DEVICES)
def claimed_devices_need_not_be_alike(patch):
    patch.setattr(seating, "_first_match", seating._first_match.__wrapped__)  # Its answers would outlast the bug.

    @around(patch, seating, "_picks")
    def _(original, ask, choice, *args):
        return original(ask, replace(choice, same=()), *args)


@device_bug(CheckedPromise.NOBODY_STARVES)
def promise_keeps_sums_but_no_devices(patch):
    @around(patch, Sketch, "tenancies")
    def _(original, *args):
        return [(original(*args)[0][0], [])]


@device_bug(CheckedPromise.INVARIANTS, CheckedPromise.LIMITS)
def model_is_not_charged(patch):
    patch.setattr(NodeAccount, "charge_for", lambda node, need: need)


@device_bug(CheckedPromise.INVARIANTS, CheckedPromise.LIMITS)
def limit_on_a_model_is_ignored(patch):
    patch.setattr(models, "limits_passed", lambda *args: iter(()))


@device_bug(CheckedPromise.WHOLE_GANGS)
def gang_mixes_models_unasked(patch):
    patch.setattr(models, "_must_share_a_model", lambda unit: False)


@device_bug(CheckedPromise.PACKING, among=runner.SEEDS_WITH_DEVICES)
def pack_is_only_best_fit(patch):
    patch.setattr(Stranding, "_worth", lambda stranding, room: 0)


@device_bug(CheckedPromise.PACKING)
def mix_forgets_what_it_has_counted(patch):
    @around(patch, mix, "with_later_asks")
    def _(original, before, ledger):
        return original(replace(before, shapes=()), ledger)


@pytest.mark.chaos
@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name, monkeypatch):
    plant, promises, most, among = BUGS[name]
    seeds = (among or range(1, most + 1))[:most]
    if among is None:  # It needs none of these, which would only crowd out the moves that find it.
        for share in "SEEDS_WITH_DEVICES", "SEEDS_WITH_A_GPU_CONTEST", "SEEDS_WITH_WIDER_JOBS":
            monkeypatch.setattr(runner, share, ())
    with monkeypatch.context() as patch:
        plant(patch)
        failures = (found for seed in seeds for found in run_seed(seed).failures)
        failure = next((found for found in failures if found.promise in promises), None)  # Others may see it first.
    assert failure is not None
    print(failure)
    assert run_seed(failure.seed).failures == [], "the seed must fail because of the bug"


def test_a_loop_inside_a_turn_is_a_failure_not_a_hang(monkeypatch):
    monkeypatch.setattr(runner, "MOST_CPU_SECONDS", 0.5)
    monkeypatch.setattr(AppEditor, "move", lambda *_: any(False for _ in itertools.count()))
    assert [failure.promise for failure in run_seed(1).failures] == [CheckedPromise.NO_HANG]


def test_an_error_inside_a_turn_is_a_failure_even_with_logging_off(monkeypatch):
    monkeypatch.setattr(logging.getLogger("muster"), "disabled", True)
    planted = iter([ZeroDivisionError()])

    @around(monkeypatch, AppEditor, "move")
    def _(original, *args):
        for error in planted:
            raise error
        return original(*args)

    assert [failure.promise for failure in run_seed(1).failures] == [CheckedPromise.NO_ERRORS]
