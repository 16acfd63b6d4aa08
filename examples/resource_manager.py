"""A small resource manager: it brings two nodes and a gang, and pretends to run what Muster places.

    muster serve --grpc-port 3333 &
    python examples/resource_manager.py localhost:3333

Code generated from managers/grpc/si.proto, in any language, works as `si` does here.
"""

import asyncio
import sys

import grpc
from muster.managers.grpc import si

ID, JOB, WORKERS = "example", "train", 3
NODE, WORKER = {"vcore": 4000, "memory": 16 << 30}, {"vcore": 2000, "memory": 4 << 30}


def ask(key, placeholder):
    return {
        "allocationKey": key,
        "applicationID": JOB,
        "resourcePerAlloc": si.resource(WORKER),
        "taskGroupName": "workers",
        "placeholder": placeholder,
    }


async def wait_until_accepted(stream, count):
    """The streams are not ordered against each other, so an ask could overtake its application."""
    while count:
        response = await stream.read()
        for refusal in response.rejected:
            sys.exit(f"rejected: {refusal.reason}")
        count -= len(response.accepted)


async def run_gang(allocations):
    async def send(**fields):
        await allocations.write(si.AllocationRequest(rmID=ID, **fields))

    await send(allocations=[ask(f"placeholder-{n}", placeholder=True) for n in range(WORKERS)])
    held, running = set(), set()  # Sets, since a notice may come twice.
    while len(running) < WORKERS:
        response = await allocations.read()
        for refusal in response.rejectedAllocations:
            sys.exit(f"rejected: {refusal.reason}")
        for placed in response.new:
            print(f"{placed.allocationKey} is on {placed.nodeID}")
            (held if placed.placeholder else running).add(placed.allocationKey)
            if placed.placeholder and len(held) == WORKERS:
                await send(allocations=[ask(f"worker-{n}", placeholder=False) for n in range(WORKERS)])
        for release in response.released:
            if si.TERMINATION_TYPES[release.terminationType] != "STOPPED_BY_RM":
                # A real manager stops the work first. The same release, sent back, says that it has.
                await send(releases={"allocationsToRelease": [release]})
    await send(releases={"allocationsToRelease": [{"applicationID": JOB, "terminationType": "STOPPED_BY_RM"}]})


async def main(address="localhost:3333"):
    async with grpc.aio.insecure_channel(address) as channel:
        scheduler = si.SchedulerStub(channel)
        await scheduler.RegisterResourceManager(si.RegisterResourceManagerRequest(rmID=ID), wait_for_ready=True)
        nodes, apps, allocations = scheduler.UpdateNode(), scheduler.UpdateApplication(), scheduler.UpdateAllocation()

        machines = [{"nodeID": name, "action": "CREATE", "schedulableResource": si.resource(NODE)} for name in "ab"]
        await nodes.write(si.NodeRequest(rmID=ID, nodes=machines))
        await wait_until_accepted(nodes, len(machines))

        total = si.resource({kind: amount * WORKERS for kind, amount in WORKER.items()})
        job = {"applicationID": JOB, "ugi": {"user": "ann"}, "tags": {"namespace": "ml"}, "placeholderAsk": total}
        await apps.write(si.ApplicationRequest(rmID=ID, new=[job]))
        await wait_until_accepted(apps, 1)

        await run_gang(allocations)
        while "Completing" not in [update.state for update in (await apps.read()).updated]:
            pass
        await apps.write(si.ApplicationRequest(rmID=ID, remove=[{"applicationID": JOB}]))
        for stream in (nodes, apps, allocations):
            await stream.done_writing()
            while await stream.read() is not grpc.aio.EOF:
                pass
        print(f"{JOB} is done")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
