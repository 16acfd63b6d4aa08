"""Clusters with parts of GPUs, models, claims and drained devices: one made up, and random ones."""

import random
from decimal import Decimal

from core_rig import Rig, config
from muster.events import commands as c
from muster.events.constraints import Constraints
from muster.events.devices import ALL_DEVICES, Device, DeviceChoice
from muster.events.resources import GPU, total_of

HOUR = 3_600_000
PRODUCT, H100, A100 = "nvidia.com/gpu.product", "nvidia.com/h100", "nvidia.com/a100"
MODELS = {"muster.gpu.models": f"{H100}=H100*, {A100}=A100*"}
BACKFILL = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}


def gpus(amount):
    return {GPU: amount if isinstance(amount, int) else Decimal(str(amount))}


def node(name, count, claimable=False):
    """Its name starts with its model's. Of claimable GPUs, the first two are big."""
    devices = tuple(Device(f"d{n}", GPU, True, ("any", "big" if n < 2 else "small")) for n in range(count))
    labels = {PRODUCT: name[:4].upper()}
    return c.AddNode(name, {GPU: count, "vcore": 16_000}, labels, devices=devices if claimable else None)


def only(model):
    return Constraints(node_selector=((PRODUCT, model),))


def claim(tag, count=1):
    return Constraints(devices=((DeviceChoice(tag, count),),), claimed=((GPU, count or 1),))


def ask(name, amount, queue="a", limit=HOUR, user="ann", **more):
    return c.AddApp(name, f"root.{queue}", user, time_limit_ms=limit), c.AddAsk(name, name, gpus(amount), **more)


def gang(name, *amounts, queue="a", **options):
    groups = tuple(c.TaskGroup(str(n), 1, gpus(amount)) for n, amount in enumerate(amounts))
    whole = c.Gang(total_of(group.resources for group in groups), groups=groups, direct=True, **options)
    asks = (c.AddAsk(f"{name}{group.name}", name, group.resources, group.name) for group in groups)
    return c.AddApp(name, f"root.{queue}", "ann", gang=whole, time_limit_ms=HOUR), *asks


def write_made_up_log(folder, start=0):
    """Queue `a` holds 2 A100s, as parts that add up, and 0.46 of an H100. Queue `b` has claimed 2 H100s."""
    queues = [{"name": "a", "resources": {"max": {H100: 2, GPU: "9.5"}}}, {"name": "b"}]
    properties = MODELS | BACKFILL | {"muster.fairshare.halflife": "7d", "muster.placement": "pack"}
    rig = Rig(folder, config(queues, properties=properties))
    rig.now = start or rig.now
    rig.send(node("a100", 3), node("h100", 4), node("h100-dra", 4, claimable=True))
    rig.send(c.DrainDevice("a100", "2", by="ops", reason="ECC <b>errors</b>"))
    rig.send(*ask("gone", 0.25, constraints=only("H100")))
    rig.wait(60)
    rig.send(c.Release("gone"))
    for name, amount in ("p", 0.54), ("q", 0.5), ("r", 0.46), ("s", 0.5):
        rig.send(c.AddApp(name, "root.a", "ann"), c.AddAsk(name, name, gpus(amount), node="a100"))
    rig.send(*ask("notebook", 0.46, constraints=only("H100")))
    rig.send(*ask("claimer", 1, "b", user="bob", constraints=claim("big", ALL_DEVICES)))
    rig.send(*ask("over", 2, constraints=only("H100")), *ask("small", 0.1, constraints=only("A100")))
    rig.wait(600)
    rig.send(*gang("halves", 0.5, 0.5, queue="b"), c.HoldApp("halves", True, "ops"))
    return rig


def random_steps(seed):
    """A configuration, and then requests."""
    rng = random.Random(seed)
    properties = rng.choice([{}, MODELS, MODELS]) | rng.choice([{}, BACKFILL, {"muster.gang.admission": "atomic"}])
    properties |= rng.choice([{}, {"muster.placement": "pack"}])
    most = {kind: rng.randint(1, 5) for kind in (H100, A100) if rng.random() < 0.6} or {GPU: "4.5"}
    limits = [{"limit": "ann", "users": ["ann"], "maxresources": {H100: 1}}] * (rng.random() < 0.3)
    guaranteed = rng.choice([{}, {}, {GPU: 2}, {H100: 2}])
    queues = [{"name": "a", "resources": {"max": most}}, {"name": "b", "limits": limits}]
    queues.append({"name": "c", "resources": {"guaranteed": guaranteed}})
    yield config(queues, properties=properties)
    names = [f"{rng.choice(['h100', 'a100', 'v100'])}-{n}" for n in range(rng.randint(1, 4))]
    nodes = [node(name, rng.choice([2, 2, 4]), rng.random() < 0.2) for name in names]
    yield nodes
    amounts, keys = [0.3, 0.46, 0.5, 0.7, 1, 1, 2], []
    for number in range(25):
        name, queue, dice, some = f"j{number}-", rng.choice("abc"), rng.random(), rng.choice(nodes)
        if dice < 0.1:
            yield [c.DrainDevice(some.id, "d" * bool(some.devices) + rng.choice("01"), rng.random() < 0.7)]
        elif dice < 0.13:
            yield [c.UpdateNode(some.id, labels={PRODUCT: rng.choice(["H100", "A100"])})]
        elif dice < 0.3 and keys:
            yield [c.ReleaseAll(keys.pop(rng.randrange(len(keys))))]
        elif dice < 0.5:
            keys.append(name)
            sizes = rng.choices(amounts, k=rng.randint(2, 3))
            yield gang(name, *sizes, queue=queue, mixes_models=rng.random() < 0.3, atomic=True)
        elif dice < 0.62:
            keys.append(name)
            rules = claim(rng.choice(["any", "big", "none"]), rng.choice([1, 2, ALL_DEVICES]))
            yield ask(name, dict(rules.claimed)[GPU], queue, constraints=rules)
        else:
            keys.append(name)
            terms = rng.choice([{}, {}, {}, {"constraints": only("H100")}, {"required_node": some.id}])
            yield ask(name, rng.choice(amounts), queue, rng.choice([1, 2, 5]) * HOUR, **terms)
