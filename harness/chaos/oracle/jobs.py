"""Which pending asks start together, and what besides room may hold them back."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

from ....events.commands import AddAsk, Gang, Reason
from ....events.events import AppState
from ....events.resources import GPU, Resources, fits, total_of
from ....state.model import App, Ask, Cluster
from ..tally import caps_of, is_halted, leaf_property, may_claim_too_much, path_of

_ACTIVE = (AppState.ACCEPTED, AppState.STARTING, AppState.RUNNING)
_FEW_MEMBERS = 7


class Candidate(NamedTuple):
    app: App
    asks: list[Ask]
    replaces_lost_members: bool = False
    model: str | None = None  # Its GPUs must all be of this.

    @property
    def specs(self) -> list[AddAsk]:
        return [ask.spec for ask in self.asks]

    @property
    def total(self) -> Resources:
        total = total_of(spec.resources for spec in self.specs)
        return {**total, self.model: total[GPU]} if self.model else total

    @property
    def name(self) -> str:
        first = self.asks[0].spec.key
        return first if len(self.asks) == 1 else f"the gang {self.app.spec.id}"

    @property
    def priority(self) -> int:
        return max(spec.priority for spec in self.specs)


def starts_whole(state: Cluster, app: App) -> bool:
    gang = app.spec.gang
    by_its_queue = leaf_property(state, app, "muster.gang.admission") == "atomic"
    return gang is not None and bool(gang.atomic or gang.same_label or by_its_queue)


def is_member(gang: Gang, spec: AddAsk) -> bool:
    return spec.task_group in [group.name for group in gang.groups] if gang.groups else bool(spec.task_group)


def is_whole(gang: Gang, specs: Collection[AddAsk]) -> bool:
    """By count and by amount, so that there can be no doubt."""
    counts = Counter(spec.task_group for spec in specs)
    enough = all(counts[group.name] >= group.count for group in gang.groups)
    return enough and fits(gang.total, total_of(spec.resources for spec in specs))


def staying(app: App) -> list[Ask]:
    """Its allocations that are not on their way out. A placeholder that is being replaced stands for its member."""
    return [ask for ask in app.asks.values() if ask.node and (not ask.release or ask.release.reason is Reason.REPLACED)]


def waiting_jobs(state: Cluster) -> Iterator[Candidate]:
    """Those about whose members there is no doubt."""
    for app in state.apps.values():
        if app.pending and app.state in _ACTIVE and not app.set_aside:
            yield from _jobs_of(state, app)


def _jobs_of(state: Cluster, app: App) -> Iterator[Candidate]:
    asks = list(app.asks.values())
    if starts_whole(state, app):  # Its members do not wait for a placeholder that is going without them.
        asks = [*staying(app), *(ask for ask in asks if not ask.node)]
    grouped = {ask.spec.task_group for ask in asks if ask.spec.placeholder}
    pending = [ask for ask in app.asks.values() if not ask.node and not ask.swap_placeholder]
    pending = [ask for ask in pending if ask.spec.placeholder or ask.spec.task_group not in grouped]
    pending.sort(key=lambda ask: (-ask.spec.priority, ask.created, ask.use))
    gang = app.spec.gang
    if gang is None or not starts_whole(state, app):
        yield from (Candidate(app, [ask]) for ask in pending)
        return
    members = [ask for ask in pending if ask.spec.placeholder or is_member(gang, ask.spec)]
    yield from (Candidate(app, [ask]) for ask in pending if ask not in members)
    if not members or any(ask.spec.required_node or ask.reserved for ask in members):
        return
    held = [ask.spec for ask in staying(app) if ask.spec.placeholder or is_member(gang, ask.spec)]
    if gang.atomic and gang.direct and not gang.groups:
        yield from _by_total(app, gang, held, members)
        return
    if len({ask.spec.placeholder for ask in members}) > 1:
        return
    specs = [*held, *(ask.spec for ask in members)]
    counts = Counter(spec.task_group for spec in specs)
    none_spare = bool(gang.groups) and all(counts[group.name] <= group.count for group in gang.groups)
    if held and app.gang_complete:
        if none_spare:
            yield Candidate(app, members, replaces_lost_members=True)
    elif is_whole(gang, specs) and (none_spare or members[0].spec.placeholder):
        yield Candidate(app, members, replaces_lost_members=gang.atomic and bool(held))


def _by_total(app: App, gang: Gang, held: list[AddAsk], pending: list[Ask]) -> Iterator[Candidate]:
    """Its placeholders start with as many members as its total still needs."""
    needed = [ask for ask in pending if ask.spec.placeholder]
    for ask in pending:
        if not ask.spec.placeholder and not is_whole(gang, [*held, *(each.spec for each in needed)]):
            needed.append(ask)
    if not needed:
        yield from (Candidate(app, [ask]) for ask in pending)
    elif (held and app.gang_complete) or is_whole(gang, [*held, *(each.spec for each in needed)]):
        yield Candidate(app, [ask for ask in pending if ask in needed], replaces_lost_members=bool(held))


def other_choices(state: Cluster) -> Iterator[Candidate]:
    """Every least set of members that would make a gang whole, where a few more than that are pending."""
    for app in state.apps.values():
        gang = app.spec.gang
        if gang is None or app.state not in _ACTIVE or app.set_aside or not starts_whole(state, app):
            continue
        members = [ask for ask in app.asks.values() if is_member(gang, ask.spec) or ask.spec.placeholder]
        if any(ask.spec.placeholder or ask.spec.required_node or ask.reserved or ask.release for ask in members):
            continue
        held, pending = [ask.spec for ask in members if ask.node], [ask for ask in members if not ask.node]
        if len(pending) > _FEW_MEMBERS or (app.gang_size and not gang.groups) or _is_enough(gang, held):
            continue
        found: list[set[str]] = []
        for size in range(1, len(pending)):
            for some in combinations(pending, size):
                keys = {ask.spec.key for ask in some}
                if not any(keys > other for other in found) and _is_enough(gang, [*held, *(a.spec for a in some)]):
                    found.append(keys)
                    yield Candidate(app, list(some))


def _is_enough(gang: Gang, specs: list[AddAsk]) -> bool:
    groups = [spec.task_group for spec in specs]
    return all(groups.count(each.name) >= each.count for each in gang.groups) if gang.groups else is_whole(gang, specs)


def only_room_is_lacking(state: Cluster, job: Candidate, or_any_limit: bool = False) -> bool:
    """Nothing holds it back but, perhaps, nodes and the max of its queues."""
    app = job.app
    if app.backoff_until is not None or is_halted(state, app):
        return False
    if app.state is AppState.ACCEPTED and leaf_property(state, app, "application.sort.policy") == "stateaware":
        return False
    for cap in caps_of(state, app):
        slots = sum(other.queue_slot or other.user_slot for other in cap.apps if other is not app)
        if cap.max_apps and not (app.queue_slot and app.user_slot) and slots >= cap.max_apps:
            return False
        if cap.is_personal and not or_any_limit and any(cap.excess(each.total) for each in on_each_model(state, job)):
            return False
    return True


def on_each_model(state: Cluster, job: Candidate) -> list[Candidate]:
    models = [model for model, _ in state.partitions[job.app.spec.partition].settings.gpu_models]
    if not models or job.model is not None or GPU not in job.total:
        return [job]
    return [job._replace(model=model) for model in (*models, "")]


def within_caps(state: Cluster, job: Candidate, without: Collection[str] = ()) -> bool:
    is_over = any(cap.excess(job.total, without) for cap in caps_of(state, job.app))
    return not is_over and not may_claim_too_much(state, job.app, job.specs)


def backfill_of(state: Cluster, app: App) -> str:
    kind = leaf_property(state, app, "muster.backfill")
    return kind if kind in ("easy", "shortest", "predicted", "smallest") else ""


def has_priority_rules(state: Cluster, app: App) -> bool:
    names = ("priority.offset", "priority.policy", "application.sort.priority")
    values = (settings.properties.get(name) for settings in path_of(state, app).values() for name in names)
    return any(value not in (None, "0", "default") for value in values)


def is_choosy(spec: AddAsk) -> bool:
    """Whether it has rules about its neighbours."""
    rules = spec.constraints
    return rules is not None and bool(
        rules.affinity or rules.anti_affinity or rules.spread or rules.host_ports or rules.volumes
    )
