"""The choice of devices on one node, against trying every assignment."""

import random
from collections import Counter
from decimal import Decimal
from itertools import combinations, product

import pytest
from muster.events.commands import AddAsk, AddNode
from muster.events.constraints import Constraints
from muster.events.devices import ALL_DEVICES, Device, DeviceChoice
from muster.events.resources import GPU
from muster.policy.index.devices import Tenancy, devices_of
from muster.policy.rules import seating
from muster.policy.rules.seating import seat

AMOUNTS = [*(Decimal(n) / 10 for n in (2, 3, 4, 5, 6, 7)), 1, 2]


def loads(tenants):
    total = Counter()
    for amount, names in tenants:
        total.update(dict.fromkeys(names, min(amount, 1)))
    return total


def gpus_could_take(amounts, names, tenants):
    ways = product(*(combinations(names, max(int(amount), 1)) for amount in amounts))
    return any(max(loads([*tenants, *zip(amounts, way, strict=True)]).values(), default=0) <= 1 for way in ways)


@pytest.mark.parametrize("seed", range(8))
def test_parts_and_whole_gpus_are_seated_whenever_they_could_be_beside_what_is_promised(seed):
    dice, answers = random.Random(seed), Counter()
    devices = devices_of(AddNode("n", {GPU: 3}))
    for _ in range(100):
        now = [(dice.choice(AMOUNTS[:7]), (name,)) for name in devices.gpus if dice.random() < 0.6]
        later = [each for each in now if dice.random() < 0.5]
        asked, promised = (dice.choices(AMOUNTS, k=k) for k in (dice.randint(1, 4), dice.randint(0, 2)))
        moments = [
            (Tenancy(devices, (), [({GPU: n}, names) for n, names in there]), [AddAsk("", "", {GPU: n}) for n in held])
            for there, held in ((now, []), (later, promised))
        ]

        def works(way, asked=asked, now=now, later=later, promised=promised):
            new = list(zip(asked, way, strict=True))
            return max(loads(now + new).values()) <= 1 and gpus_could_take(promised, devices.gpus, later + new)

        found = seat([AddAsk("", "", {GPU: amount}) for amount in asked], moments)
        assert (found is not None) == any(map(works, product(*(combinations("012", max(int(n), 1)) for n in asked))))
        assert found is None or (works(found) and [len(each) for each in found] == [max(int(n), 1) for n in asked])
        answers[found is None] += 1
    assert min(answers[True], answers[False]) > 5


def claims_are_met(requests, picks, devices):
    """`requests` are (ask, choices), and `picks` are (choice, devices)."""
    values = {}
    for (ask, _), (choice, picked) in zip(requests, picks, strict=True):
        for (group, attribute), device in product(choice.same, picked):
            values.setdefault((ask, group), set()).add(dict(device.attributes).get(attribute))
    names = [device.name for _, picked in picks for device in picked]
    is_free = len(set(names)) == len(names) and set(names) <= devices
    return is_free and all(len(each) == 1 and None not in each for each in values.values())


@pytest.mark.parametrize("seed", range(8))
def test_claims_are_met_whenever_they_could_be(seed):
    dice, answers = random.Random(seed), Counter()
    for _ in range(100):
        devices = [
            Device(
                f"d{n}",
                "",
                True,
                tuple(sorted(dice.sample("abc", 2))),
                dice.choice([(), *[(("numa", v),) for v in "001"]]),
            )
            for n in range(5)
        ]
        free = {device.name for device in devices if dice.random() < 0.9}

        def choice():
            return DeviceChoice(
                dice.choice("abc"), dice.choice([1, 1, 1, 2, ALL_DEVICES]), dice.choice([(), (), (("g", "numa"),)])
            )

        asks = [
            tuple(tuple(choice() for _ in range(dice.randint(1, 2))) for _ in range(dice.randint(1, 2))) for _ in "12"
        ]
        requests = [(n, request) for n, ask in enumerate(asks) for request in ask]

        def picks(request, devices=devices):
            for each in request:
                tagged = [device for device in devices if each.tag in device.tags]
                yield from ((each, picked) for picked in combinations(tagged, each.count or len(tagged)) if picked)

        ways = [way for way in product(*(picks(each) for _, each in requests)) if claims_are_met(requests, way, free)]
        tenancy = Tenancy(devices_of(AddNode("n", {}, devices=tuple(devices))), {d.name for d in devices} - free)
        found = seat([AddAsk("", "", {}, constraints=Constraints(devices=ask)) for ask in asks], [(tenancy, ())])
        by_ask = [
            [
                {d.name for (n, _), (_, picked) in zip(requests, way, strict=True) if n == ask for d in picked}
                for ask in (0, 1)
            ]
            for way in ways
        ]
        assert [set(names) for names in found] in by_ask if found else not ways
        answers[found is None] += 1
    assert min(answers[True], answers[False]) > 5


def test_a_hopeless_claim_on_many_unlike_devices_is_given_up_early_and_not_searched_again(monkeypatch):
    devices = tuple(Device(f"d{n}", "", True, ("any", f"t{n}"), (("numa", str(n % 2)),)) for n in range(60))
    requests = ((DeviceChoice("any", 2, (("g", "numa"),)),),) * 16  # 32 on one side, which has 30.
    spec, steps, picks = AddAsk("", "", {}, constraints=Constraints(devices=requests)), [], seating._picks
    monkeypatch.setattr(seating, "_picks", lambda *args: steps.append(1) or picks(*args))
    tenancy = Tenancy(devices_of(AddNode("n", {}, devices=devices)))
    assert seat([spec], [(tenancy, ())]) is None
    at_first = len(steps)
    assert seat([spec], [(tenancy, ())]) is None
    assert 16 < at_first == len(steps) < 1000
