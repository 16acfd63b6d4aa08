import configparser
import shlex
import sys
from pathlib import Path

import pytest
from muster.managers.extras import missing_extra

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")


@pytest.mark.parametrize("extra", ["grpc", "kubernetes"])
def test_a_missing_extra_names_a_command_that_needs_no_checkout(extra):
    command = shlex.split(str(missing_extra(extra, "this")).split("`")[1])
    assert sys.executable in command
    libraries = SETUP["options.extras_require"][extra].split()
    assert command[-len(libraries) :] == libraries


def test_the_wheel_lists_every_package():
    """An editable install finds a folder that is not listed, so no other test would notice."""
    folders = [path.parent for path in ROOT.glob("[a-z]*/__init__.py")]
    found = {path.parent.relative_to(ROOT).parts for folder in folders for path in folder.rglob("*.py")}
    assert {"muster", *(".".join(("muster", *parts)) for parts in found)} == set(SETUP["options"]["packages"].split())
