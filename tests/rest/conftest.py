import pytest
from rest_rig import serving, write_history


@pytest.fixture(scope="session")
def rest(tmp_path_factory):
    """Read only. `rest.at(ms)` is the time, in nanoseconds, that far into its history."""
    folder = tmp_path_factory.mktemp("rest")
    start = write_history(folder)
    with serving(folder) as rest:
        rest.at = lambda ms: (start + ms) * 10**6
        yield rest
