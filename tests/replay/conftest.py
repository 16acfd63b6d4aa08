import gc
from pathlib import Path

import pytest
from replay_rig import run

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(scope="session")
def night(tmp_path_factory):
    """The folder of the documentation's example. Tests only read it."""
    folder = tmp_path_factory.mktemp("night") / "data"
    run("simulate", EXAMPLES / "debugging.yaml", "--data", folder)
    return folder


@pytest.fixture(autouse=True)
def collector_as_it_was():
    """A command tunes the garbage collector for its own short life."""
    thresholds = gc.get_threshold()
    yield
    gc.set_threshold(*thresholds)
