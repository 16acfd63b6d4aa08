"""Every set of victims that would make room for a job."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from ....events.resources import LEAST_PART, Resources, fits, ratio, total_of, within
from ....state.model import App, Ask, Cluster
from ..charges import capacity_of, charged
from ..tally import caps_of, is_under, leaf_property, path_of
from .budgets import overdraft
from .jobs import Candidate, has_priority_rules, is_choosy, on_each_model, only_room_is_lacking, starts_whole, staying
from .promises import fits_without

MOST_ALLOCATIONS = 12  # With more than this, the scheduler does not claim to find the best set.
_PROPERTIES = ("muster.preemption.victims", "muster.preemption.within", "muster.preemption.minruntime")


def cheaper_victims(state: Cluster, job: Candidate, taken: list[Ask]) -> list[str]:
    """A set that plainly costs less than the one taken, from the same queues, or none."""
    if not any(leaf_property(state, job.app, name) for name in _PROPERTIES) or not _is_simple(state, job):
        return []
    for victims in _victim_sets(state, job, _open_queues(state, job, taken)):
        if _costs_less(state, victims, taken) and _makes_room(state, job, victims):
            return [victim.spec.key for victim in victims]
    return []


def harmless_victim(state: Cluster, job: Candidate, taken: list[Ask]) -> str:
    """In any order of victims: one allocation that would have made room, where those taken break a budget."""
    if not overdraft(state, taken) or job.app.spec.gang is not None or not _is_simple(state, job):
        return ""
    if any(cap.max_resources for cap in caps_of(state, job.app)):
        return ""
    for victims in _victim_sets(state, job, _open_queues(state, job, taken)):
        if len(victims) == 1 and _app(state, victims[0]).spec.gang is None and not overdraft(state, victims):
            if _makes_room(state, job, victims):
                return victims[0].spec.key
    return ""


def _open_queues(state: Cluster, job: Candidate, taken: list[Ask]) -> dict[str, int]:
    """Those that it has shown that it may take from, each with the highest priority taken."""
    highest: dict[str, int] = {}
    for victim in taken:
        queue = _app(state, victim).queue
        highest[queue] = max(highest.get(queue, victim.spec.priority), victim.spec.priority)
    return highest if job.app.queue in highest or path_of(state, job.app)[job.app.queue].guaranteed else {}


def missed_eviction(state: Cluster, job: Candidate) -> list[str]:
    app, partition = job.app, state.partitions[job.app.spec.partition]
    guarantee = path_of(state, app)[app.queue].guaranteed
    if not (partition.settings.preemption and guarantee and leaf_property(state, app, _PROPERTIES[0]) == "gang"):
        return []
    if not _is_simple(state, job) or not only_room_is_lacking(state, job) or fits_without(state, job, [], state.time):
        return []
    if leaf_property(state, app, "preemption.delay") not in ("", "5s", "20s"):
        return []
    if not all(spec.preempt_other for spec in job.specs) or any(cap.max_resources for cap in caps_of(state, app)):
        return []
    if app.spec.gang is not None and not (starts_whole(state, app) and len(job.asks) == len(app.asks)):
        return []
    capacity = capacity_of(state, app.spec.partition)
    below_root = _usage(state, app, ".".join(app.queue.split(".")[:2]))
    if not within(job.total, _usage(state, app, app.queue), guarantee) or not within(job.total, below_root, capacity):
        return []
    rivals = [other for other in state.apps.values() if other.asks and other.spec.partition == app.spec.partition]
    for other in rivals:
        policies = [
            settings.properties.get("preemption.policy", "default") for settings in path_of(state, other).values()
        ]
        if has_priority_rules(state, other) or set(policies) != {"default"}:
            return []
    lowest = min(spec.priority for spec in job.specs)
    guarded = (other.queue for other in rivals if path_of(state, other)[other.queue].guaranteed)
    for victims in _victim_sets(state, job, {queue: lowest for queue in guarded if queue != app.queue}):
        if _makes_room(state, job, victims):
            return [victim.spec.key for victim in victims]
    return []


def _is_simple(state: Cluster, job: Candidate) -> bool:
    asks = [ask for ask in state.asks.values() if _app(state, ask).spec.partition == job.app.spec.partition]
    placed = [ask for ask in asks if ask.node]
    entangled = any(ask.reserved or ask.release or ask.swap_placeholder for ask in asks)
    choosy = any(is_choosy(ask.spec) for ask in (*placed, *job.asks)) or any(spec.required_node for spec in job.specs)
    return len(placed) <= MOST_ALLOCATIONS and not entangled and not choosy


def _victim_sets(state: Cluster, job: Candidate, highest: dict[str, int]) -> Iterator[list[Ask]]:
    """`highest` has the queues to take from, and the highest priority that may be taken from each."""
    whole_gangs = leaf_property(state, job.app, _PROPERTIES[0]) == "gang"
    choices: list[list[Ask]] = []
    for app in state.apps.values():
        if app.spec.partition == job.app.spec.partition and app.queue in highest and app is not job.app and app.asks:
            held = staying(app)
            free = [ask for ask in held if ask.spec.priority <= highest[app.queue] and not ask.spec.required_node]
            if leaf_property(state, app, _PROPERTIES[2]):
                continue
            if app.spec.gang is None or not whole_gangs:
                choices += [[ask] for ask in free]
            elif held and len(free) == len(held):
                choices.append(held)
    for size in range(1, len(choices) + 1):
        for chosen in combinations(choices, size):
            yield [ask for choice in chosen for ask in choice]


def _makes_room(state: Cluster, job: Candidate, victims: list[Ask]) -> bool:
    if overdraft(state, victims, only_enforced=True):
        return False
    keys = [ask.spec.key for ask in victims]
    entitled = (each for each in on_each_model(state, job) if _has_title_to_model(state, each, victims))
    return any(_keeps_guarantees(state, each, victims) and fits_without(state, each, keys) for each in entitled)


def _has_title_to_model(state: Cluster, job: Candidate, victims: list[Ask]) -> bool:
    """To evict for GPUs of a model, its guarantees and limits must leave room for those, and not just for some."""
    app = job.app
    models = {model for model, _ in state.partitions[app.spec.partition].settings.gpu_models}
    need = {kind: amount for kind, amount in job.total.items() if kind in models}
    if any(cap.excess(need) for cap in caps_of(state, app)):
        return False
    if all(_app(state, victim).queue == app.queue for victim in victims):
        return True
    for path, settings in path_of(state, app).items():
        used, guarantee = _usage(state, app, path), settings.guaranteed
        if guarantee and guarantee.keys() <= models - need.keys():
            return False
        if not within(need, used, guarantee) or (
            "." in path and not within(need, used, capacity_of(state, app.spec.partition))
        ):
            return False
    return True


def _keeps_guarantees(state: Cluster, job: Candidate, victims: list[Ask]) -> bool:
    """A queue keeps its guarantee, unless all that it loses is one gang that took it over."""
    for victim in victims:
        for path, settings in path_of(state, _app(state, victim)).items():
            if is_under(job.app, path) or not settings.guaranteed:
                continue
            kinds = [kind for kind in settings.guaranteed if kind in job.total]
            if not kinds or not all(kind in charged(state, victim) for kind in kinds):
                return False
            lost = [ask for ask in victims if is_under(_app(state, ask), path)]
            used, gone = _usage(state, job.app, path), total_of(charged(state, ask) for ask in lost)
            app = _app(state, victim)
            one_gang = app.spec.gang is not None and all(ask.spec.app == app.spec.id for ask in lost)
            if one_gang and leaf_property(state, job.app, _PROPERTIES[0]) == "gang":
                gone = dict.fromkeys(kinds, LEAST_PART)
            if any(used[kind] - gone[kind] < settings.guaranteed[kind] for kind in kinds):
                return False
    return True


def _costs_less(state: Cluster, some: Sequence[Ask], others: Sequence[Ask]) -> bool:
    """In a way that does not turn on which members of a gang are surplus."""
    if overdraft(state, some) != overdraft(state, others):
        return overdraft(state, some) < overdraft(state, others)
    dearest = max(_standing(_stops_with(state, victim)) for victim in some)
    cheapest = max(_standing([victim]) for victim in others)
    if dearest != cheapest:
        return dearest < cheapest
    if any(_standing([victim]) != cheapest or _standing(_stops_with(state, victim)) != cheapest for victim in others):
        return False
    if any(_may_be_surplus(_app(state, victim), victim) for victim in others):
        return False
    upper = sum(_work_lost(state, _stops_with(state, victim)) for victim in some)
    if all(
        len(staying(_app(state, victim))) == sum(each.spec.app == victim.spec.app for each in some) for victim in some
    ):
        upper = _work_lost(state, some)
    return upper < 0.9 * _work_lost(state, others) - 1


def _stops_with(state: Cluster, victim: Ask) -> list[Ask]:
    app = _app(state, victim)
    return [victim] if app.spec.gang is None else staying(app)


def _may_be_surplus(app: App, victim: Ask) -> bool:
    gang = app.spec.gang
    if gang is None:
        return False
    rest = [ask.spec for ask in staying(app) if ask is not victim]
    if not gang.groups:
        return not victim.spec.task_group or fits(gang.total, total_of(spec.resources for spec in rest))
    needed = sum(group.count for group in gang.groups if group.name == victim.spec.task_group)
    return sum(spec.task_group == victim.spec.task_group for spec in rest) >= needed


def _standing(asks: Sequence[Ask]) -> tuple[bool, bool, int]:
    specs = [ask.spec for ask in asks]
    opted_out, originator = not all(spec.preempt_self for spec in specs), any(spec.originator for spec in specs)
    return opted_out, originator, max(spec.priority for spec in specs)


def _work_lost(state: Cluster, asks: Sequence[Ask]) -> float:
    """Each one's largest share of the cluster, times how long it has run."""
    lost = 0.0
    for ask in asks:
        capacity = capacity_of(state, (app := _app(state, ask)).spec.partition)
        share = max(ratio(amount, capacity.get(kind) or amount) for kind, amount in charged(state, ask).items())
        lost += 0 if app.only_holds_room(ask) else share * (state.time - app.start_of(ask))
    return lost


def _usage(state: Cluster, app: App, path: str) -> Resources:
    below = (other for other in state.apps.values() if other.spec.partition == app.spec.partition)
    asks = (ask for other in below if is_under(other, path) for ask in other.asks.values())
    return total_of(charged(state, ask) for ask in asks if ask.node)


def _app(state: Cluster, ask: Ask) -> App:
    return state.apps[ask.spec.app]
