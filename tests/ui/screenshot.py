"""Makes docs/screenshot.png from a made-up day on a GPU cluster, which the real scheduler decides.

python tests/ui/screenshot.py FOLDER docs/screenshot.png
"""

import heapq
import random
import sys
from itertools import count
from pathlib import Path

from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.events import events as e
from muster.store.log import Log

CONFIG = """
partitions:
- name: default
  queues:
  - name: root
    submitacl: "*"
    queues:
    - name: research
      resources: {guaranteed: {nvidia.com/gpu: 640}, max: {nvidia.com/gpu: 1024}}
      queues:
      - name: language
        resources: {guaranteed: {nvidia.com/gpu: 384}, max: {nvidia.com/gpu: 640}}
        properties: {muster.gang.admission: atomic, muster.backfill: easy}
      - name: vision
        resources: {guaranteed: {nvidia.com/gpu: 160}, max: {nvidia.com/gpu: 320}}
      - name: robotics
        resources: {guaranteed: {nvidia.com/gpu: 64}, max: {nvidia.com/gpu: 128}}
    - name: product
      resources: {guaranteed: {nvidia.com/gpu: 320}, max: {nvidia.com/gpu: 512}}
      queues:
      - name: ranking
        resources: {guaranteed: {nvidia.com/gpu: 192}, max: {nvidia.com/gpu: 384}}
      - name: speech
        resources: {guaranteed: {nvidia.com/gpu: 96}, max: {nvidia.com/gpu: 192}}
    - name: notebooks
      resources: {max: {nvidia.com/gpu: 96}}
"""
MINUTE = 60_000
START = 1_772_431_200_000
# queue: (share of arrivals, names, member counts, GPUs a member, minutes)
TEAMS = {
    "root.research.language": (2.2, ("pretrain", "finetune", "distill"), (2, 4, 8, 16), (8,), (60, 240)),
    "root.research.vision": (4, ("segment", "diffusion", "detect"), (2, 4, 6), (4, 8), (30, 150)),
    "root.research.robotics": (3, ("grasp", "rollout"), (1, 2, 4), (2, 4), (20, 120)),
    "root.product.ranking": (5, ("rerank", "embed", "clicks"), (1, 2, 4, 8), (2, 4), (20, 150)),
    "root.product.speech": (3, ("transcribe", "voice"), (1, 2, 4), (2, 4, 8), (20, 120)),
    "root.notebooks": (7, ("notebook",), (1,), (1, 1, 2), (30, 240)),
}


NODE = {"nvidia.com/gpu": 8, "vcore": 96_000, "memory": 1 << 40}


def shape(gpus):
    return {"nvidia.com/gpu": gpus, "vcore": 8_000 * gpus, "memory": gpus * 64 << 30}


class Day:
    """Plays the resource manager: starts a gang's members once it has room, acknowledges releases, ends work."""

    def __init__(self, log):
        self.scheduler = Scheduler(log)
        self.chance = random.Random(3)
        self.agenda, self.order = [], count()
        self.members, self.minutes, self.acknowledged = {}, {}, set()

    def later(self, time, *commands):
        heapq.heappush(self.agenda, (time, next(self.order), commands))

    def plan(self, hours):
        labels = [{"rack": f"rack-{n // 16 + 1}", "zone": "ab"[n // 80]} for n in range(160)]
        self.later(START, c.LoadConfig(CONFIG), *(c.AddNode(f"gpu-{n:03}", NODE, labels[n]) for n in range(160)))
        self.later(START + 200 * MINUTE, *(c.UpdateNode(f"gpu-{n}", drained=True) for n in (140, 141, 142)))
        time = START
        for number in count(101):
            time += int(self.chance.expovariate(1.3 if time // (50 * MINUTE) % 3 else 0.5) * MINUTE)
            if time > START + hours * 60 * MINUTE:
                return
            self.submit(time, number)

    def submit(self, time, number):
        pick = self.chance.choice
        [queue] = self.chance.choices(list(TEAMS), [team[0] for team in TEAMS.values()])
        _, names, sizes, gpus, minutes = TEAMS[queue]
        name, size, each = f"{pick(names)}-{number}", pick(sizes), pick(gpus)
        self.minutes[name] = self.chance.randint(*minutes)
        gang = c.Gang(shape(size * each), timeout_ms=c.NEVER, groups=(c.TaskGroup("worker", size, shape(each)),))
        user, limit = f"{queue.rpartition('.')[2]}-{pick('1234')}", (self.minutes[name] + 10) * MINUTE
        app = c.AddApp(name, queue, user, gang=gang if size > 1 else None, time_limit_ms=limit)
        if size == 1:
            return self.later(time, app, c.AddAsk(f"{name}-0", name, shape(each)))
        self.members[name] = [c.AddAsk(f"{name}-{n}", name, shape(each), "worker") for n in range(size)]
        self.later(time, app, *(c.AddAsk(f"{name}-ph{n}", name, shape(each), "worker", True) for n in range(size)))

    def play(self, hours):
        self.plan(hours)
        while self.agenda[0][0] < START + hours * 60 * MINUTE:
            now, _, commands = heapq.heappop(self.agenda)
            self.scheduler.submit(commands, now)
            self.scheduler.advance(now)
            for notice in self.scheduler.commit():
                self.react(notice, now)

    def react(self, notice, now):
        if isinstance(notice, e.ReleaseRequested) and notice.use not in self.acknowledged:
            self.acknowledged.add(notice.use)
            self.later(now + 5_000, c.Confirm(notice.key, notice.use))
        elif isinstance(notice, e.Allocated) and "-ph" not in notice.key:
            self.later(now + self.minutes[notice.app] * MINUTE, c.Release(notice.key))
        elif isinstance(notice, e.Allocated) and self.scheduler.state.apps[notice.app].gang_complete:
            if members := self.members.pop(notice.app, None):
                self.later(now + 2 * MINUTE, *members)


def main(folder, picture):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from browser_rig import Viewer, chromium

    with Log.open(folder, sync=False) as log:
        Day(log).play(hours=8)
    with Viewer(folder) as viewer, chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 992})
        page.goto(viewer.link)
        page.goto(f"{viewer.url}/#/overview?at=2026-03-02T10:56:10Z")
        page.wait_for_selector('.past main[aria-busy="false"] canvas')
        page.screenshot(path=picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
