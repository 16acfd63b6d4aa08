"""The entry point. A command's module is imported only when it runs, so that `--help` is quick."""

import faulthandler
import gc
import importlib
import io
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from ..events.errors import MusterError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# As a shell reports a program that SIGINT or SIGPIPE ended.
EXIT_INTERRUPTED, EXIT_READER_GONE = 130, 141

# name: (module in this folder, which defines a command of that name; summary)
COMMANDS: dict[str, tuple[str, str]] = {
    "serve": ("serve", "Run the scheduler."),
    "demo": ("demo", "Run a gang, kill the scheduler midway, and watch the gang finish."),
    "submit": ("submit", "Queue a command or a job file."),
    "run": ("run", "Wait for room, then run a command or a shell in this terminal."),
    "jobs": ("jobs", "List jobs, with why they wait and when they may start."),
    "show": ("show", "Show one job, with its attempts and what they used."),
    "logs": ("logs", "Print a job's output."),
    "wait": ("wait", "Wait for jobs to end, and exit with their status."),
    "cancel": ("cancel", "Take jobs out of their queues, or stop them."),
    "requeue": ("requeue", "Run jobs, or an array's failed elements, again."),
    "slurm": ("slurm", "Install sbatch, squeue and Slurm's other commands."),
    "hold": ("controls", "Keep jobs from starting."),
    "unhold": ("controls", "Let held jobs start."),
    "update": ("controls", "Change a job's priority, time limit or queue."),
    "pause": ("controls", "Let a queue accept jobs and start none."),
    "unpause": ("controls", "Let a paused queue start jobs again."),
    "drain": ("drain", "Start nothing on nodes, now or in a maintenance window."),
    "undrain": ("drain", "End a drain, or call off a maintenance window."),
    "queues": ("cluster", "Show each queue's use, demand and quota."),
    "nodes": ("cluster", "Show how much of each node is taken."),
    "release": ("cluster", "List the releases that await acknowledgement, or force some."),
    "resume": ("cluster", "Let an application that was set aside be scheduled again."),
    "config": ("config", "Check, show, preview and apply a queue configuration."),
    "simulate": ("simulate", "Play a scenario or a workload trace on a virtual clock."),
    "chaos": ("chaos", "Test the scheduler, or a configuration, with seeded faults."),
    "why": ("why", "Explain why a job waits, now or at any past moment."),
    "history": ("why", "Tell an application's story."),
    "state": ("state", "Show the queues, applications and nodes at any moment."),
    "diff": ("state", "Show what changed between two moments."),
    "replay": ("replay", "Step through the log, or rerun it on this release."),
    "usage": ("usage", "Add up resource-hours by queue or user."),
    "share": ("share", "Show each queue's and user's standing under fair share."),
    "ui": ("ui", "Show a log as a web page, with a slider to any moment."),
    "log": ("log", "Print the events, each with its cause."),
    "verify": ("log", "Check the log: checksums, invariants and snapshots."),
    "whatif": ("whatif", "Play the recorded jobs under another configuration or cluster size."),
    "lint": ("lint", "Check the gangs and annotations of Kubernetes manifests."),
    "webhook": ("webhook", "Run the Kubernetes admission webhook."),
    "backup": ("storage", "Copy a data folder, even while its service runs."),
    "restore": ("storage", "Put a backup back."),
    "repair": ("storage", "Rebuild a damaged log from its good records."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f".{COMMANDS[cmd_name][0]}", __package__), cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            import difflib

            near = " or ".join(map(repr, difflib.get_close_matches(args[0], COMMANDS, 2)))
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near}?" if near else ""))
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        found = [CompletionItem(name, help=text) for name, (_, text) in COMMANDS.items() if name.startswith(incomplete)]
        return found + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        """click would give status 1 for both of these, which a script could not tell from a job's failure."""
        try:
            try:
                return super().invoke(ctx)
            finally:
                if sys.stdout is not None:
                    sys.stdout.flush()
        except KeyboardInterrupt:
            sys.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            _drop_output()
            sys.exit(EXIT_READER_GONE)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="muster-scheduler")
def muster() -> None:
    """A batch and gang scheduler for shared clusters that remembers every decision.

    \b
    Examples:
      muster serve &
      muster submit --name hello -- echo hello
      eval "$(_MUSTER_COMPLETE=bash_source muster)"    # completion; zsh_source for zsh
    """
    gc.enable()  # The command's module has been imported.


def main() -> None:
    if sys.stderr is not None:
        faulthandler.enable()  # LMDB can crash on a page that the disk has spoilt.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' text may not fit the terminal's encoding.
    gc.disable()  # Importing makes many objects, and hardly any garbage.
    try:
        muster(prog_name="muster")
    except (MusterError, OSError) as error:
        from .output import print_note

        print_note(str(error))
        if isinstance(error, OSError):
            _drop_output()
        sys.exit(1)
    finally:
        gc.freeze()  # Or Python would spend its last moments taking a large state apart.


def _drop_output() -> None:
    """If it could not be written, Python would complain again as it flushes on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
