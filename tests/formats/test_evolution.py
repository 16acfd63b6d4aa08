"""Makes the next release, by editing a copy of the source as a maintainer would, and runs it beside this one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from formats.test_samples import SAMPLES
from muster.actors.scheduler import Scheduler
from muster.events.format import FORMAT, RELEASE
from muster.replay.verify import verify
from muster.store.errors import NewerFormat
from muster.store.log import Log

ROOT = Path(__file__).parents[2]

NEW_FIELDS = [
    ("class AddAsk(", "devices: tuple", "ports: tuple[str, ...] = ()"),
    ("class Constraints(", "claimed: tuple", "claims: dict[str, int] | None = None"),
    ("class Allocated(", "devices: tuple", "ports: tuple[str, ...] = ()"),
    ("class App(", "begin: int | None", "starred: bool = False"),
]
STORED_FIELD = ("class StoredApp(", "begin: int | None", "starred: bool")
LIFT = f"""
def _lift_for_starred(cluster):
    for app in cluster[9].values():
        app.insert(StoredApp.__struct_fields__.index("starred"), False)
    return cluster

LIFTS[{FORMAT}] = _lift_for_starred
"""
WRITES_A_LOG = """
import sys
from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.store.log import Log

with Log.open(sys.argv[1]) as log:
    scheduler = Scheduler(log)
    scheduler.submit([c.AddApp("later", "root.a", "ann"), c.AddAsk("later", "later", {"vcore": 1}, ports=("0",))], 0)
    scheduler.commit()
    if sys.argv[2] == "snapshot":
        scheduler.snapshot()
"""


class NextRelease:
    def __init__(self, folder):
        self.folder = folder
        self.source = folder / "muster"
        shutil.copytree(ROOT, self.source, ignore=_not_source)

    def edit(self, pattern, replacement):
        edited = 0
        for file in self.source.rglob("*.py"):
            text, count = re.subn(pattern, replacement, file.read_text(), flags=re.DOTALL)
            if count:
                file.write_text(text)
                edited += count
        assert edited == 1, pattern

    def add_fields(self, fields):
        for struct, last, field in fields:
            self.edit(rf"(\n{re.escape(struct)}.*?\n    {re.escape(last)}[^\n]*\n)", rf"\1    {field}\n")

    def python(self, *arguments):
        environment = os.environ | {"PYTHONPATH": str(self.folder)}
        done = subprocess.run([sys.executable, "-P", *arguments], env=environment, cwd=ROOT, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    def passes_the_tests_of_samples(self):
        assert self.python("-c", "import muster; print(muster.__file__)").startswith(str(self.source))
        tests = ROOT / "tests" / "formats" / "test_samples.py"
        options = ["-q", "-p", "no:cacheprovider", f"--basetemp={self.folder / 'scratch'}", "-k", "test_it or answered"]
        return f"{2 * len(SAMPLES) - 1} passed" in self.python("-m", "pytest", tests, *options)


def _not_source(folder, names):
    return [name for name in names if name.startswith(".") or name in ("tests", "docs", "build", "__pycache__")]


@pytest.fixture
def release(tmp_path):
    return NextRelease(tmp_path / "next")


def test_with_a_new_field_in_a_command_an_event_and_the_state_old_samples_open_verify_and_answer_again(release):
    release.add_fields([*NEW_FIELDS, STORED_FIELD])
    release.edit(r"\nFORMAT = \d+", f"\nFORMAT = {FORMAT + 1}")
    release.edit(r"\n_envelope_decoder = ", LIFT + "\n_envelope_decoder = ")
    assert release.passes_the_tests_of_samples()


def test_with_other_limits_on_memory_old_samples_open_and_verify(release):
    release.edit(r"\nHISTORY_LENGTH = 16", "\nHISTORY_LENGTH = 32")
    release.edit(r"(\nMEMORY_LIMITS = e.MemoryLimits\()answers=20_000, users=10_000", r"\1answers=1, users=1")
    assert release.passes_the_tests_of_samples()


@pytest.mark.parametrize("holder", ["record", "snapshot"])
@pytest.mark.parametrize("format_raised", [True, False])
def test_this_release_stops_at_what_a_later_one_wrote_and_names_it(release, tmp_path, holder, format_raised):
    release.add_fields(NEW_FIELDS)
    release.edit(f'RELEASE = "{RELEASE}"', 'RELEASE = "10.0.1"')
    if format_raised:
        release.edit(r"\nFORMAT = \d+", f"\nFORMAT = {FORMAT + 1}")
        release.edit(r"\n_envelope_decoder = ", f"\nLIFTS[{FORMAT}] = list\n_envelope_decoder = ")
    folder = shutil.copytree(SAMPLES[0].parent / f"format-{FORMAT}-log" / "data", tmp_path / "data")
    release.python("-c", WRITES_A_LOG, folder, holder)
    for opened, use in (Log.open, Scheduler), (Log.read, verify):
        with pytest.raises(NewerFormat, match=r"upgrade Muster to 10\.0\.1 or later"), opened(folder) as log:
            use(log)
