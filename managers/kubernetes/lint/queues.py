"""Would a gang fit the queue that the placement rules give it?"""

from collections.abc import Mapping
from itertools import takewhile

from msgspec.structs import replace

from ....config.rules import DEFAULT_RULES
from ....events.commands import AddApp
from ....events.config import ROOT, PartitionConfig, Rule
from ....events.resources import Resources
from ....policy.rules.admission import bad_gang
from ....policy.rules.placement import Placed, place, with_quota_tags
from ....state.model import Queue
from ..annotations import NOBODY, read_identity
from .workloads import LintedPods


def queue_problem(
    pods: LintedPods, total: Resources, partition: PartitionConfig, namespaces: Mapping[str, dict[str, str]]
) -> str | None:
    """`namespaces` has the tags of those that were given. None too if the manifests do not settle the queue."""
    namespace, identity = pods.workload.source.namespace, read_identity(pods.template.meta)[0]
    tags = {"namespace": namespace, **namespaces.get(namespace, {})}

    def is_settled(rule: Rule | None) -> bool:
        if rule is None:
            return True
        lacks_user = (rule.name == "user" or rule.filter is not None) and identity.user == NOBODY
        lacks_tag = rule.name == "tag" and namespace not in namespaces and not tags.get(rule.value)
        return not (lacks_user or lacks_tag) and is_settled(rule.parent)

    every_rule = partition.settings.rules or DEFAULT_RULES
    if not (rules := tuple(takewhile(is_settled, every_rule))):
        return None
    queues = {path: Queue(settings, 0) for path, settings in partition.queues.items()}
    if identity.user == NOBODY:  # A webhook may name one, who is taken to have access.
        queues[ROOT] = Queue(replace(queues[ROOT].settings, submit_acl="*"), 0)
    queue = identity.queue or (pods.gang.queue if pods.gang else "")
    placed = place(AddApp(identity.app, queue, identity.user, identity.groups, tags), rules, queues)
    if not isinstance(placed, Placed) or (placed.rule == "default" and len(rules) < len(every_rule)):
        return None
    queues |= {path: Queue(with_quota_tags(settings, tags), 0) for path, settings in placed.create.items()}
    if pods.gang:  # A native gang may use a queue of any sort policy.
        queues[placed.path] = Queue(replace(queues[placed.path].settings, properties={}), 0)
    return bad_gang(total, placed.path, queues)
