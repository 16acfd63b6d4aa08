import pytest
from muster.store.log import Log
from testbed.rig import OPEN, Rig

# These need a control plane, and run when named: `make test-kubernetes`, `make test-kubelet`.
collect_ignore = ["cluster", "kubelet"]


@pytest.fixture
def rig(tmp_path):
    logs = []

    def make(config=OPEN):
        logs.append(Log.open(tmp_path / str(len(logs))))
        return Rig(logs[-1], config)

    yield make
    for log in logs:
        log.close()
