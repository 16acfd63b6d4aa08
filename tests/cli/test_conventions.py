"""What holds for every command."""

import os
import re
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner
from muster.cli import client, main, options, output
from muster.service import address
from service_rig import MUSTER, muster


def leaves(group=main.muster, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from leaves(command, f"{name} ")
        else:
            yield prefix + name, command


def test_every_command_has_examples_and_json_and_describes_its_options():
    for name, command in leaves():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert f"muster {name}" in command.help.partition("Example")[2], name
        assert "--json" in flags or name in ("serve", "demo", "webhook", "run"), name
        assert ("--all" in flags) == ("-a" in flags), name
        assert all(each.help for each in command.params if isinstance(each, click.Option)), name


def modules_after(*arguments, **env):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
    script += "from muster.cli.main import main; main()"
    command = [sys.executable, "-P", "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, check=True)
    return set(done.stderr.split())


@pytest.mark.parametrize(
    ("arguments", "env"),
    [(["--help"], {}), ([], {"_MUSTER_COMPLETE": "bash_complete", "COMP_WORDS": "muster ", "COMP_CWORD": "1"})],
)
def test_listing_the_commands_imports_none_of_them(arguments, env):
    loaded = modules_after(*arguments, **env)
    ours = {name for name in loaded if name.startswith("muster.")}
    assert ours == {"muster.cli", "muster.cli.main", "muster.events", "muster.events.errors"}
    assert not loaded & {"aiohttp", "asyncio", "lmdb", "msgspec", "pykka", "ssl", "yaml"}


@pytest.mark.parametrize("command", ["submit", "jobs", "show", "logs", "wait", "cancel", "requeue", "queues"])
def test_everyday_commands_do_not_import_the_scheduler(command):
    assert not modules_after(command, "--help") & {"aiohttp", "lmdb", "pykka", "yaml"}


def test_a_misspelt_command_gets_a_suggestion():
    done = muster("job")
    assert done.returncode == 2
    assert "Did you mean 'jobs'?" in done.stderr


def test_output_that_cannot_be_written_gets_no_traceback(tmp_path):
    (tmp_path / "queues.yaml").write_text("partitions: [{name: default, queues: [{name: root}]}]")
    command = [MUSTER, "config", "check", tmp_path / "queues.yaml"]
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe, open("/dev/full", "wb") as full:
        gone, no_room = (subprocess.run(command, stdout=to, stderr=subprocess.PIPE, text=True) for to in (pipe, full))
    assert (gone.returncode, gone.stderr) == (141, "")
    assert (no_room.returncode, no_room.stderr) == (1, "muster: [Errno 28] No space left on device\n")


def test_a_terminal_gets_tables_that_fit_and_a_pipe_gets_a_row_a_line(capsys, monkeypatch):
    amounts = output.resources_cell({"vcore": 128_000, "memory": 1000 << 30, "nvidia.com/gpu": 16})
    assert amounts == "vcore=128,memory=1000Gi,gpu=16"
    table = ["QUEUE", *"ABCDE"], [["root.research", "1,000,000", *[amounts] * 4]], {0: "reason " * 30}
    monkeypatch.setenv("COLUMNS", "120")
    output.print_table(*table)
    assert len(capsys.readouterr().out.splitlines()) == 3
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.print_table(*table)
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 120
    assert [text.count(part) for part in ("1,000,000", "memory=1000Gi", "gpu=16", "reason")] == [1, 4, 4, 30]


def test_colleagues_find_the_shared_folder_unless_they_have_their_own(tmp_path, monkeypatch):
    own, shared = tmp_path / "muster", tmp_path / "shared"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(address, "SHARED_FOLDER", shared)
    assert options.nearest_data_dir() == own
    shared.mkdir()
    (shared / "muster.sock").touch()
    assert (options.nearest_data_dir(), options.own_data_dir()) == (shared, own)
    own.mkdir()
    assert options.nearest_data_dir() == own
    with pytest.raises(client.Unreachable, match=re.escape(f"export MUSTER_DATA={shared}")):
        client.Client(own).get("/jobs")


MOMENTS = ["yesterday", "-10x", "25:00"]
MALFORMED = {
    "--at": MOMENTS,
    "--from": MOMENTS,
    "--to": MOMENTS,
    "--until": MOMENTS,
    "--url": ["127.0.0.1:9", "http://127.0.0.1:port", "http://127.0.0.1:9/\N{SNOWMAN}", "http://[::1"],
    "--capacity": ["8", "vcore=lots", "cpu=1,vcore=2", "memory=64"],
    "--nodes": ["0", "-3", "2.5", "9" * 30, ""],
    "--columns": ["nonsense", "submit=a"],
    "--type": ["Alocated", "Allocated,"],
    "--name": ["a b"],
    "--image": ["", "a b"],
    "--gang": ["0", "100000"],
    "--priority": ["high", "9" * 12],
    "--grace": ["10", "1d"],
    "--trusted-user": ["("],
    "--trusted-group": ["("],
    **{flag: ["x"] for flag in ("--cpu", "--memory", "--gpu", "--rank", "--port", "--by", "--log-format")},
    **{flag: ["x"] for flag in ("--seeds", "--seed", "--first", "--minutes", "--workers", "--grpc-port")},
    "--owners-port": ["x"],
    "--shared-log": [""],
    **{flag: ["", "a b"] for flag in ("--after", "--after-any", "--after-failure")},
    "--array": ["", "5-1", "0-3%0", "0-100000"],
    "--begin": ["", *MOMENTS],
    "--since": ["", "yesterday", "+2h"],
    "--retries": ["x", "-1"],
    "--signal": ["", "@90s", "USR9", "KILL", "USR1@soon"],
    **{flag: ["", "%q.out", "logs/"] for flag in ("--output", "--error")},
    "--status": ["", "done"],
    "--user": [""],
    **{flag: ["10"] for flag in ("--time-limit", "--timeout", "--retain", "--grpc-quiet", "--audit-every")},
}
# What these name is known only to the log, the service or the network.
FREE_TEXT = {"--app", "--ask", "--queue", "--node", "--request-id", "--command", "--cgroup"}
FREE_TEXT |= {"--host", "--grpc-host", "--allow-host", "--scheduler-name", "--namespace", "--reason", "--partition"}
DEVICE_NAMES = {("drain", "--gpu"), ("undrain", "--gpu")}  # Likewise. Elsewhere it is an amount.


def valued_options():
    for name, command in leaves():
        for option in command.params:
            if isinstance(option, click.Option) and not option.is_flag and not isinstance(option.type, click.Path):
                if option.opts[0] not in FREE_TEXT and (name, option.opts[0]) not in DEVICE_NAMES:
                    yield name, command, option.opts[0]


def test_a_malformed_value_of_any_option_is_a_usage_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUSTER_DATA", str(tmp_path / "data"))
    wrong = []
    for name, command, flag in valued_options():
        needed = ["1" for each in command.params if isinstance(each, click.Argument) and each.required]
        for value in MALFORMED[flag]:
            rest = ["--", "true"] if name == "submit" else []
            named = ["--name", "job"] if name == "submit" else []
            done = CliRunner().invoke(main.muster, [*name.split(), *needed, *named, flag, value, *rest])
            if done.exit_code != 2 or flag.lstrip("-") not in done.stderr.rpartition("Error")[2]:
                wrong.append((name, flag, value, done.exit_code))
    assert wrong == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("diff 1 -2x", 2, "'2x' is not a duration"),
        ("diff soon", 2, "'soon' is not a moment"),
        ("diff 1 --jsno", 2, "No such option"),
        ("diff -h", 0, "Show what differs"),
        ("whatif --nodes nodes.csv --capacity vcore=1", 2, "cannot be used with a file of nodes"),
        ("simulate a.swf --nodes nodes.csv --capacity vcore=1", 2, "cannot be used with a file of nodes"),
    ],
)
def test_arguments_and_clashing_options_are_judged_alike(line, status, message):
    done = CliRunner().invoke(main.muster, line.split())
    assert (done.exit_code, message in done.output) == (status, True)


def test_a_malformed_address_in_the_environment_is_named_and_a_typed_folder_wins_over_it(tmp_path):
    env = {"MUSTER_URL": "nowhere"}
    done = CliRunner().invoke(main.muster, ["queues"], env=env)
    assert (done.exit_code, "$MUSTER_URL: 'nowhere' is not an address" in done.stderr) == (2, True)
    done = CliRunner().invoke(main.muster, ["queues", "--data", str(tmp_path)], env=env)
    assert "no service is running" in str(done.exception)


def test_a_scenario_that_expects_nothing_is_told_of_its_refusals(tmp_path):
    steps = "[{apps: [{id: a, queue: root.missing, user: ann}]}]"
    (tmp_path / "a.yaml").write_text(
        f"config: {{partitions: [{{name: default, queues: [{{name: root}}]}}]}}\nsteps: {steps}"
    )
    done = muster("simulate", tmp_path / "a.yaml")
    assert done.returncode == 0
    assert done.stderr.startswith("muster: warning: 1 refusal; the first was in step 1: no placement rule")
