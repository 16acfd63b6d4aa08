"""Who holds the room or the quota that a job lacks."""

from collections.abc import Iterable
from typing import Any

from ...events.resources import Resources, add_to, nonzero, take_from
from ...policy.index.accounts import AppAccount, NodeAccount
from ..wording import amounts

MOST_LISTED = 10  # A count says how many there are in all.
_MOST_IN_TEXT = 2

Holding = tuple[AppAccount, Resources]


def largest_first(holdings: Iterable[Holding], kind: str) -> list[Holding]:
    return sorted((pair for pair in holdings if kind in pair[1]), key=lambda pair: (-pair[1][kind], pair[0].app.serial))


def holdings_on(nodes: Iterable[NodeAccount]) -> dict[AppAccount, Resources]:
    used: dict[AppAccount, Resources] = {}
    for node in nodes:
        for booking in node.bookings:
            add_to(used.setdefault(booking.account, {}), booking.spec.resources)
    return used


def named(holders: list[Holding], short: Resources) -> list[str]:
    names = [f"{account.app.spec.id} {amounts(used, short)}" for account, used in holders[:_MOST_IN_TEXT]]
    return names + [f"{len(holders) - _MOST_IN_TEXT:,} more"] * (len(holders) > _MOST_IN_TEXT)


def plain_holders(holders: list[Holding]) -> dict[str, Any]:
    used_by = [
        {"application": account.app.spec.id, "user": account.app.spec.user, "used": used}
        for account, used in holders[:MOST_LISTED]
    ]
    return {"used_by": used_by, "holders": len(holders)}


def who_holds(nodes: list[NodeAccount], short: Resources) -> tuple[str, dict[str, Any]]:
    """Words to follow a shortfall on these nodes, and their numbers."""
    holdings, kind = holdings_on(nodes), min(short)
    foreign: Resources = {}
    for node in nodes:
        add_to(foreign, node.spec.capacity)
        take_from(foreign, node.free)
    for used in holdings.values():
        take_from(foreign, used)
    holders = largest_first(holdings.items(), kind)
    names = named(holders, short) + [f"other schedulers {amounts(foreign, short)}"] * (kind in nonzero(foreign))
    return f" (in use: {'; '.join(names)})" if names else "", plain_holders(holders)
