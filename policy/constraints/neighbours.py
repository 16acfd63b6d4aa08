"""The checks that depend on other work. Each is prepared once for an ask, then asked about many nodes.

Those nodes have no static mismatch. `gone` is the work to leave out of the count, with its nodes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from ...events.commands import AddNode
from ...events.constraints import Constraints, HostPort, PodSelector, PodTerm, Spread, Volume
from .census import Census, Question, Scope
from .mismatch import Code, Mismatch, describe_pods
from .selectors import Identity

Check = Callable[[AddNode], Mismatch | None]
Gone = Sequence[tuple[AddNode, Constraints]]
Residents = Callable[[AddNode], Iterable[Constraints]]

_NOBODY = PodSelector(())


def is_drawn_to(constraints: Constraints | None, other: Constraints | None) -> bool:
    """Whether the other work is a neighbour of the kind that its affinity asks for."""
    if constraints is None or other is None or not constraints.affinity:
        return False
    return all(Identity.of(other).selected_by(term.pods) for term in constraints.affinity)


def may_open_a_node(constraints: Constraints | None, arrival: Constraints) -> bool:
    """Work that starts can only rule nodes out, unless it is a wanted neighbour or evens a spread."""
    if constraints is None or not (constraints.affinity or constraints.spread):
        return False
    return is_drawn_to(constraints, arrival) or any(
        Identity.of(arrival).selected_by(spread.pods) for spread in constraints.spread
    )


def host_ports_check(wanted: tuple[HostPort, ...], residents: Residents) -> Check:
    def check(node: AddNode) -> Mismatch | None:
        for resident in residents(node):
            for taken in resident.host_ports:
                for port in wanted:
                    same_address = not port.address or taken.address in ("", port.address)
                    if port.port == taken.port and port.protocol == taken.protocol and same_address:
                        return Mismatch(Code.HOST_PORT, f"host port {port.port}/{port.protocol} is taken")
        return None

    return check


def attach_limits_check(wanted: tuple[Volume, ...], residents: Residents) -> Check:
    drivers = list(dict.fromkeys(volume.driver for volume in wanted))

    def check(node: AddNode) -> Mismatch | None:
        for driver in drivers:
            limit = node.attach_limits.get(driver)
            if limit is None:
                continue
            attached = [volume for resident in residents(node) for volume in resident.volumes]
            after = _attachments([*attached, *wanted], driver)
            if after > limit and after > _attachments(attached, driver):
                return Mismatch(Code.ATTACH_LIMIT, f"the node cannot attach more than {limit} volumes of {driver}")
        return None

    return check


def _attachments(volumes: list[Volume], driver: str) -> int:
    names = [volume.shared_as for volume in volumes if volume.driver == driver]
    return names.count("") + len({name for name in names if name})


def anti_affinity_check(term: PodTerm, census: Census, gone: Gone) -> Check:
    tally = census.tally(Question((term.pods,), term.topology_key))
    detail = f"anti-affinity: a {describe_pods(term.pods)} is in the same {term.topology_key}"
    return _avoid(term.topology_key, tally.pods, tally.share_of(gone), Mismatch(Code.POD_ANTI_AFFINITY, detail))


def repelled_check(term: PodTerm, holders: Mapping[str, int], gone: Gone) -> Check:
    """Anti-affinity binds both ways: `holders` counts, by domain, the running pods whose `term` selects the ask."""
    key = term.topology_key
    leaving = Counter(
        node.labels[key] for node, each in gone if key in node.labels for held in each.anti_affinity if held == term
    )
    detail = f"a pod in the same {key} has anti-affinity to any {describe_pods(term.pods)}"
    return _avoid(key, holders, leaving, Mismatch(Code.OTHERS_ANTI_AFFINITY, detail))


def _avoid(key: str, pods: Mapping[str, int], leaving: Mapping[str, int], mismatch: Mismatch) -> Check:
    def check(node: AddNode) -> Mismatch | None:
        domain = node.labels.get(key)
        return mismatch if domain is not None and pods.get(domain, 0) > leaving.get(domain, 0) else None

    return check


def affinity_check(constraints: Constraints, census: Census, gone: Gone) -> Check:
    """As in kube-scheduler, a neighbour counts only if every term selects it."""
    selectors = tuple(term.pods for term in constraints.affinity)
    needs = []
    for term in constraints.affinity:
        tally = census.tally(Question(selectors, term.topology_key))
        detail = f"affinity: no {describe_pods(term.pods)} is in the same {term.topology_key}"
        needs.append((term.topology_key, tally.pods, tally.share_of(gone), Mismatch(Code.POD_AFFINITY, detail)))
    # The first of a group that wants to be together could otherwise never start.
    goes_first = all(map(Identity.of(constraints).selected_by, selectors)) and not any(
        count > leaving.get(domain, 0) for _, pods, leaving, _ in needs for domain, count in pods.items()
    )

    def check(node: AddNode) -> Mismatch | None:
        for key, pods, leaving, mismatch in needs:
            domain = node.labels[key]
            if not goes_first and pods.get(domain, 0) <= leaving.get(domain, 0):
                return mismatch
        return None

    return check


def spread_check(spread: Spread, constraints: Constraints, census: Census, gone: Gone) -> Check:
    key = spread.topology_key
    rules = Constraints(
        node_selector=constraints.node_selector if spread.honour_affinity else (),
        node_affinity=constraints.node_affinity if spread.honour_affinity else None,
        tolerations=constraints.tolerations if spread.honour_taints else (),
    )
    scope = Scope(tuple(each.topology_key for each in constraints.spread), rules, spread.honour_taints)
    # In kube-scheduler a spread with an empty selector counts no pods.
    tally = census.tally(Question((spread.pods if spread.pods.labels else _NOBODY,), key, scope))
    pods, leaving = tally.pods, tally.share_of(gone)
    too_few = tally.domains < spread.min_domains
    least = 0 if too_few else tally.least(leaving)
    most = least + spread.max_skew - Identity.of(constraints).selected_by(spread.pods)
    detail = f"spread: the skew over {key} would be more than {spread.max_skew}"
    if too_few:
        detail += f" (it needs {spread.min_domains} domains and has {tally.domains})"
    skewed = Mismatch(Code.TOPOLOGY_SPREAD, detail)

    def check(node: AddNode) -> Mismatch | None:
        domain = node.labels[key]
        return skewed if pods.get(domain, 0) - leaving.get(domain, 0) > most else None

    return check
