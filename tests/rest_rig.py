"""A service on a log whose history is known to the millisecond, and a plain HTTP client for it."""

import http.client
import json
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.store.log import Log
from service_rig import PATIENCE_SECONDS, Service

GI = 1 << 30
ONE = {"vcore": 1000, "memory": GI}
ODD = 'a"b\\c\n{<script>}'
POD = {"kubernetes.io/meta/namespace": "ml", "kubernetes.io/meta/podName": "driver"}

CONFIG = """\
partitions:
  - name: default
    preemption: {enabled: false}
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2}}
    placementrules:
      - name: provided
      - name: tag
        value: namespace
        create: true
        filter: {type: deny, users: [eve, mallory], groups: ["^bad.*"]}
        parent: {name: fixed, value: root.teams}
    queues:
      - name: a
        submitacl: "*"
        maxapplications: 5
        resources: {max: {vcore: 4, memory: 8Gi}, guaranteed: {vcore: 500m}}
        properties: {preemption.delay: 90s, priority.offset: "3"}
        limits:
          - {limit: ann, users: [ann], maxresources: {vcore: 3}, maxapplications: 2}
          - {limit: ml, groups: [ml], maxresources: {vcore: 4}}
      - {name: b/c, submitacl: "*"}
      - name: teams
        parent: true
        submitacl: "*"
        childtemplate: {maxapplications: 7, resources: {max: {vcore: 2}}}
"""


def write_history(folder):
    """Returns when it began: on a minute, about ten minutes ago."""
    start = (int(time.time()) // 60 - 10) * 60_000
    labels = {"si/hostname": "host-1", "si/rackname": "rack-1", "si/instance-type": "large"}
    steps = {
        0: [
            c.LoadConfig(CONFIG),
            c.AddNode("n1", {"vcore": 10_000, "memory": 16 * GI}, labels),
            c.AddNode("n2", {"vcore": 4000, "memory": 4 * GI, ODD: 1}, drained=True),
            c.AddNode("gone", {"vcore": 1}),
            c.RemoveNode("gone"),
            c.AddForeign("daemon", "n1", {"vcore": 500}, priority=9, tags={"foreign": "default"}),
        ],
        1000: [
            c.AddApp("spark", "root.a", "ann", ("ml",)),
            c.AddAsk("driver", "spark", ONE, priority=5, originator=True, tags=POD),
            c.AddAsk("executor", "spark", ONE),
            c.AddApp("done", "root.b/c", "bob"),
            c.AddAsk("once", "done", ONE),
            c.AddApp("refused", "root.nowhere", "eve"),
        ],
        11_000: [c.Release("executor"), c.Release("once"), c.AddAsk("big", "spark", {"vcore": 2500}, priority=2)],
        70_000: [
            c.AddApp(ODD, "", "bob", tags={"namespace": "ml"}, gang=c.Gang({"vcore": 2000}, timeout_ms=c.NEVER)),
            *(c.AddAsk(f"hold-{n}", ODD, {"vcore": 1000}, "workers", placeholder=True) for n in (1, 2)),
        ],
        90_000: [c.AddAsk("worker", ODD, {"vcore": 1000}, "workers")],
        100_000: [c.Confirm("hold-1")],
    }
    with Log.open(folder) as log:
        scheduler = Scheduler(log)
        for offset, commands in steps.items():
            scheduler.submit(commands, start + offset)
            scheduler.advance(start + offset)
        scheduler.commit()
    return start


class Rest:
    def __init__(self, service):
        self.service = service
        self.url = service.health()["url"]
        self.token = (service.folder / "read-token").read_text().strip()

    @contextmanager
    def open(self, path, body=None, **headers):
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE_SECONDS)
        headers = {"Authorization": f"Bearer {self.token}", **{k.replace("_", "-"): v for k, v in headers.items()}}
        try:
            target = path if path.startswith("/") else f"/ws/v1/{path}"
            connection.request("GET" if body is None else "POST", target, body, headers)
            with connection.getresponse() as response:
                yield response
        finally:
            connection.close()

    def text(self, path, body=None, **headers):
        with self.open(path, body, **headers) as response:
            assert response.status == 200, response.read()
            return response.read().decode()

    def get(self, path, body=None, **headers):
        return json.loads(self.text(path, body, **headers))


@contextmanager
def serving(folder):
    with Service.raw(folder, port=0) as service:
        yield Rest(service)
