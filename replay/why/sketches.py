"""Pictures of the cluster that only `why` needs. What fits in them is for the scheduler's attempt to say."""

from collections.abc import Callable

from ...events.resources import fits
from ...policy.index import Ledger
from ...policy.index.accounts import Hold
from ...policy.index.sketch import Emptied, Sketch
from ...policy.rules import gates
from ...policy.rules.attempt import place
from ...policy.rules.choices import choices
from ...policy.rules.models import variants
from ...policy.rules.racks import pack_tightly
from ...policy.rules.units import Miss, Unit

NONE_FOUND = "no placement was found before the search gave up"


def can_never_fit(ledger: Ledger, unit: Unit) -> bool:
    """On any model that it may have, whatever their quotas."""
    return all(is_proven_too_large(ledger, variant) for variant in variants(ledger, unit))


def is_proven_too_large(ledger: Ledger, unit: Unit) -> bool:
    """A search that was cut short proves nothing."""
    if not fits(unit.total, ledger.nodes.capacity):
        return True
    if any(member.spec.constraints and member.spec.constraints.affinity for member in unit.members):
        return False  # It may need the very work that would be imagined gone.
    if ledger.checks_devices:  # An attempt would mind the quota that is in use now.
        return pack_tightly(unit, Emptied(ledger, unit.account)) is Miss.NO_PLACE
    found = place(unit, Emptied(ledger, unit.account))
    return isinstance(found, gates.Blocker) and not found.cut_short


def other_members_may_fit(ledger: Ledger, unit: Unit) -> bool:
    """Whether its gang might ever start with another choice of members."""
    others = choices(unit, Emptied(ledger, unit.account))
    return any(not isinstance(each, Unit) or not can_never_fit(ledger, each) for each in others)


def bound_by(sketch: Sketch, binds: Callable[[Hold], bool] | None) -> Sketch:
    """The same nodes, with only these promises, or with none."""
    return Sketch(sketch.ledger, sketch.window if binds else None, binds, sketch.first, sketch.only_first)
