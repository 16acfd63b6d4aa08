import itertools

import pytest
from testbed.control_plane import ControlPlane

_namespaces = (f"test-{number}" for number in itertools.count(1))


@pytest.fixture(scope="session")
def bed(tmp_path_factory):
    """The one control plane that all these tests share."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as control_plane:
        yield control_plane


@pytest.fixture
def api(bed):
    """An administrator's client for a new namespace, in a cluster with no nodes, pods or volumes."""
    yield bed.api.create_namespace(next(_namespaces))
    bed.api.clear()
