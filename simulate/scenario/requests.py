"""The commands that a step stands for."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ...events.commands import (
    NEVER,
    AddApp,
    AddAsk,
    AddForeign,
    AddNode,
    Command,
    Confirm,
    DrainDevice,
    DrainNode,
    EndDrain,
    ForceRelease,
    Gang,
    HoldApp,
    LoadConfig,
    PauseQueue,
    Release,
    ReleaseAll,
    RemoveApp,
    RemoveBudget,
    RemoveNode,
    ReturnAsk,
    SetBudget,
    SetShadow,
    TaskGroup,
    UpdateApp,
    UpdateNode,
)
from ...events.constraints import Constraints
from .devices import devices_from, requests_from
from .format import START, AppItem, AskItem, DrainItem, GangItem, Step, UndrainItem, amounts, milliseconds
from .jobs import job_commands
from .manager import RESTART_TAG, SimulatedManager
from .rules import constraints_of, taints_of


def load_config(config: dict[str, Any] | str) -> LoadConfig:
    return LoadConfig(config if isinstance(config, str) else json.dumps(config, ensure_ascii=False))


def commands_for(step: Step, manager: SimulatedManager, now: int = START) -> list[Command]:
    """`manager` supplies what only its notices could tell it, such as which releases were asked for."""
    return [*_commands(step, manager), *_controls(step, now), *job_commands(step, now)]


def _commands(step: Step, manager: SimulatedManager) -> Iterator[Command]:
    for node in step.nodes or ():
        capacity, taints, devices = amounts(node.capacity), taints_of(node.taints), devices_from(node.devices)
        for id in _names(node.id, node.count):
            yield AddNode(id, capacity, node.attributes, taints, node.drained, node.partition, devices=devices)
    if change := step.resize_node:
        resized = None if change.capacity is None else amounts(change.capacity)
        tainted = None if change.taints is None else taints_of(change.taints)
        yield UpdateNode(change.id, resized, change.attributes, tainted, devices=devices_from(change.devices))
    if isinstance(node_id := step.drain or step.undrain, str):
        yield UpdateNode(node_id, drained=bool(step.drain))
    if step.remove_node:
        yield RemoveNode(step.remove_node)
    for app in step.apps or ():
        yield from _apps(app)
    if step.remove_app:
        yield RemoveApp(step.remove_app)
    for ask in step.asks or ():
        yield from _asks(ask)
    yield from _budgets(step, manager)
    for other in step.foreign or ():
        rules = constraints_of(other.pod, {})
        for key in _names(other.key, other.count):
            yield AddForeign(key, other.node, amounts(other.resources), constraints=rules, devices=other.devices)
    yield from map(Release, step.release or ())
    if step.release_app:
        yield ReleaseAll(step.release_app)
    for key in manager.releasing() if step.confirm == "all" else step.confirm or ():
        if (task := manager.tasks.get(key)) and task.reason:
            yield Confirm(key, task.use, task.reason)
    for key in step.return_asks or ():
        if (task := manager.tasks.get(key)) and task.use and task.status == "allocated":
            yield ReturnAsk(key, task.use)
    for key in step.force or ():
        if (task := manager.tasks.get(key)) and task.reason:
            yield ForceRelease(key, "scenario")
    if step.config is not None:
        yield load_config(step.config)
    if step.shadow is not None:
        yield SetShadow(step.shadow)


def _controls(step: Step, now: int) -> Iterator[Command]:
    if hold := step.hold or step.unhold:
        yield HoldApp(hold.app, step.hold is not None, hold.by, hold.reason, hold.operator)
    if update := step.update:
        limit = None if update.time_limit is None else milliseconds(update.time_limit)
        yield UpdateApp(update.app, update.priority, limit, update.queue, update.by, update.reason, update.operator)
    if pause := step.pause or step.unpause:
        yield PauseQueue(pause.queue, step.pause is not None, pause.by, pause.reason, pause.partition)
    if isinstance(drain := step.drain or step.undrain, DrainItem | UndrainItem) and drain.device:
        yield DrainDevice(drain.node, drain.device, step.drain is not None, drain.by, drain.reason)
    elif isinstance(drain, DrainItem):
        start = now + milliseconds(drain.after)
        end = None if drain.lasts is None else start + milliseconds(drain.lasts)
        yield DrainNode(drain.node, start, end, drain.by, drain.reason)
    elif isinstance(drain, UndrainItem):
        yield EndDrain(drain.node, drain.by, drain.reason)


def _budgets(step: Step, manager: SimulatedManager) -> Iterator[Command]:
    """As a selector would, a budget covers each later use of its keys too."""
    for item in step.budgets or ():
        yield SetBudget(item.id, item.allowed, item.covers, whole=True, partition=item.partition)
    if step.remove_budget:
        yield RemoveBudget(step.remove_budget)
    for budget in manager.budgets.values():
        asked = (key for ask in step.asks or () for key in _names(ask.key, ask.count))
        if added := tuple(filter(set(budget.added).__contains__, asked)):
            yield SetBudget(budget.id, budget.allowed, added, partition=budget.partition)


def _names(name: str, count: int | None) -> list[str]:
    return [name] if count is None else [f"{name}-{number}" for number in range(1, count + 1)]


def _apps(item: AppItem) -> Iterator[AddApp]:
    gang = _gang(item.gang) if item.gang else None
    restart = item.gang and item.gang.on_member_loss
    tags = item.tags | {RESTART_TAG: restart.value} if restart else item.tags
    time_limit = milliseconds(item.time_limit)
    for id in _names(item.id, item.count):
        yield AddApp(id, item.queue, item.user, item.groups, tags, gang, time_limit, partition=item.partition)


def _gang(item: GangItem) -> Gang:
    return Gang(
        total=amounts(item.total),
        hard=item.style == "Hard",
        timeout_ms=NEVER if item.timeout == "never" else milliseconds(item.timeout),
        groups=tuple(TaskGroup(group.name, group.count, amounts(group.resources)) for group in item.groups),
        same_label=item.same_label,
        same_label_required=item.same_label_required,
        direct=item.direct,
        atomic=item.atomic,
        mixes_models=item.mixes_models,
    )


def _asks(item: AskItem) -> Iterator[AddAsk]:
    resources = amounts(item.resources)
    constraints = constraints_of(item.pod, item.node_selector)
    if item.claims:
        claimed = tuple(sorted(item.claimed.items()))
        constraints = replace(constraints or Constraints(), devices=requests_from(item.claims), claimed=claimed)
    for key in _names(item.key, item.count):
        yield AddAsk(
            key,
            item.app,
            resources,
            task_group=item.task_group,
            placeholder=item.placeholder,
            priority=item.priority,
            node=item.node,
            required_node=item.required_node,
            originator=item.originator,
            preempt_self=item.preempt_self,
            preempt_other=item.preempt_other,
            constraints=constraints,
            time_limit_ms=milliseconds(item.time_limit),
            devices=item.devices,
        )
