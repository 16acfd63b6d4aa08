import itertools

import pytest
from testbed.control_plane import ControlPlane
from testbed.proxy import Proxy
from testbed.scheduler import Account, Muster

_namespaces = (f"test-{number}" for number in itertools.count(1))


@pytest.fixture(scope="session")
def bed(tmp_path_factory):
    """The one control plane that all these tests share."""
    flags = ["--delete-collection-workers=8"]
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), api_server_flags=flags) as control_plane:
        yield control_plane


@pytest.fixture
def api(bed):
    """An administrator's client for a new namespace, in a cluster with no nodes, pods or volumes."""
    yield bed.api.create_namespace(next(_namespaces))
    bed.api.clear()


@pytest.fixture(scope="session")
def account(bed):
    return Account(bed)


@pytest.fixture
def muster(api, account, tmp_path):
    """Not yet started. Afterwards its log must be sound."""
    scheduler = Muster(tmp_path / "muster", account.kubeconfig())
    yield scheduler
    scheduler.kill()
    print(scheduler.output)
    account.api.delete("ConfigMap")
    scheduler.check()


@pytest.fixture
def proxy(bed, account, muster):
    """Puts a proxy in front of `muster`."""
    with Proxy(bed) as running:
        muster.kubeconfig = account.kubeconfig(server=running.url)
        yield running
        muster.kill()
