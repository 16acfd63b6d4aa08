"""What needs no service: reading options and values, installing, and the page that lists the options."""

import importlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from muster.events import resources
from muster.slurm import launchers, shape
from muster.slurm.hostlists import expand_hosts, fold_hosts
from muster.slurm.job_options import syntax_of, variables_of
from muster.slurm.main import COMMANDS
from muster.slurm.messages import SlurmError
from muster.slurm.moments import format_moment, parse_moment
from service_rig import muster
from slurm_rig import environment, install
from user_rig import public_folder

PAGE = Path(__file__).parents[2] / "docs" / "slurm.md"
SUBMITTERS = ("sbatch", "srun", "salloc")


def syntax(command):
    return syntax_of(command) if command in SUBMITTERS else importlib.import_module(f"muster.slurm.{command}").SYNTAX


@pytest.mark.parametrize("use", ["supported", "ignored", "refused"])
def test_the_page_lists_each_option_under_its_use(use):
    section = re.search(rf"^### {use.capitalize()}\n(.*?)^#", PAGE.read_text(), re.MULTILINE | re.DOTALL)[1]
    listed = {
        (command, *option)
        for commands, options in re.findall(r"^\| (`.*?) \| (.*) \|$", section, re.MULTILINE)
        for command in re.findall(r"\w+", commands)
        for option in re.findall(r"(?:`-(\w)`/)?`--([\w-]+)`", options)
    }
    flags = [(command, flag) for command in COMMANDS for flag in syntax(command).flags if flag.use == use]
    assert listed == {
        (command, flag.letter, flag.name) for command, flag in flags if flag.name not in ("help", "usage", "version")
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_no_spelling_has_two_meanings_and_each_refusal_names_its_option(command):
    table = syntax(command)
    spellings = [name for flag in table.flags for name in (flag.letter, *flag.names) if name]
    assert len(spellings) == len(set(spellings))
    for flag in (flag for flag in table.flags if flag.use == "refused"):
        with pytest.raises(SlurmError, match=f"--{flag.name} is not supported: .+"):
            table.parse([f"--{flag.name}" + "=x" * bool(flag.takes)])


def test_each_of_sbatchs_variables_stands_for_an_option():
    assert set(variables_of("sbatch").values()) <= syntax("sbatch").by_name.keys()


def test_resources_have_the_schedulers_names():
    assert (shape.VCORE, shape.MEMORY, shape.GPU) == (resources.VCORE, resources.MEMORY, resources.GPU)


@pytest.fixture
def in_berlin(monkeypatch):
    """At 14:00 on the day before the clocks go forward."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        patch.delenv("SLURM_TIME_FORMAT", raising=False)
        time.tzset()
        patch.setattr(time, "time", lambda: time.mktime((2030, 3, 30, 14, 0, 0, 0, 0, -1)))
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "ahead", "meant"),
    [
        ("noon", True, "2030-03-31T12:00:00"),
        ("noon", False, "2030-03-30T12:00:00"),
        ("4:30 PM", True, "2030-03-30T16:30:00"),
        ("12:00am", True, "2030-03-31T00:00:00"),
        ("now+1day", True, "2030-03-31T15:00:00"),
        ("now-90", False, "2030-03-30T13:58:30"),
        ("01/02", True, "2031-01-02T00:00:00"),
        ("12/24-18:00", False, "2029-12-24T18:00:00"),
        ("tomorrowT10:00", True, "2030-03-31T10:00:00"),
    ],
)
def test_times_are_local(in_berlin, text, ahead, meant):
    assert format_moment(parse_moment("--begin", text, ahead)) == meant


@pytest.mark.parametrize("text", ["", "2030-02-30", "13:00pm", "now+", "60", "noon noon"])
def test_a_bad_time_is_not_taken_for_another(text):
    with pytest.raises(SlurmError, match="--begin"):
        parse_moment("--begin", text, ahead=True)


def test_lists_of_hosts_fold_as_they_were_written_and_are_bounded():
    assert fold_hosts(expand_hosts("n[08-11,20],m,k7")) == "n[08-11,20],m,k7"
    for text in ("n[3-1]", "n[1-", "n[1-999][1-999]", "n[0-99999999999]"):
        with pytest.raises(SlurmError):
            expand_hosts(text)


def test_install_replaces_its_own_files_and_no_others(tmp_path):
    install(install(tmp_path))
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(COMMANDS)
    (tmp_path / "sbatch").unlink()
    (tmp_path / "srun").write_text("#!/bin/sh\n")
    (tmp_path / "sinfo").unlink()
    (tmp_path / "sinfo").symlink_to("absent")
    done = muster("slurm", "install", tmp_path)
    assert done.returncode == 1 and "sinfo, srun" in done.stderr
    assert (tmp_path / "srun").read_text() == "#!/bin/sh\n" and not (tmp_path / "sbatch").exists()


def test_a_python_that_others_cannot_reach_matters_only_for_commands_that_they_can(monkeypatch):
    with public_folder() as folder:
        (closed := folder / "closed").mkdir(0o700)
        (closed / "python").touch(0o755)
        (folder / "python").symlink_to(closed / "python")
        monkeypatch.setattr(sys, "executable", str(folder / "python"))
        assert (launchers.closed_to_others(folder), launchers.closed_to_others(closed)) == (closed, None)


def test_the_commands_run_from_a_path_with_spaces_in_a_spoilt_environment(tmp_path, monkeypatch):
    (tmp_path / "my env").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "my env" / os.path.relpath(sys.executable, sys.prefix)))
    launchers.install_commands(tmp_path / "bin")
    (tmp_path / "json.py").write_text("raise SystemExit('the wrong json')")
    env = {**environment(tmp_path / "bin", tmp_path / "data"), "PYTHONPATH": str(tmp_path), "PYTHONHOME": "/absent"}
    done = subprocess.run(["squeue"], env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith(f"squeue: error: no service is running on {tmp_path}/data")
