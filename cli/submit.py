"""`muster submit`."""

import os
import sys
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from ..client.calls import Description, JobCalls
from ..client.specs import with_surroundings, working_directory
from ..events.errors import MusterError
from ..managers.local.spec import JobSpec, check_job
from ..replay.wording import counted
from .client import Client, client_options
from .job_doubts import doubts, sbatch_directives, script_hint
from .job_options import MEMBER_OPTIONS, batch_options, command_spec, job_fields, resource_options
from .job_wording import fate, label, queue_limit_note
from .options import json_option
from .output import print_json, print_note, printable, time_cell
from .submit_kubernetes import cluster_options, is_for_cluster, submit_to_cluster

_FILE_SUFFIXES = (".yaml", ".yml", ".json")
_SCRIPT_SUFFIXES = (".sh", ".py", ".sbatch", ".slurm")


class _Submit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """All that follows `--` is the command, so that it is never taken for a job file."""
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.NoSuchOption as error:
            if cut < len(args):
                raise
            hint = "If it is your command's, put -- before the command."
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None
        ctx.params["command"] = tuple(args[cut + 1 :])
        return rest


@click.command(cls=_Submit)
@click.argument("files", nargs=-1, metavar="FILE | -- COMMAND...")
@resource_options
@batch_options
@click.option("--request-id", metavar="TEXT", help="Submitting again with the same text has no second effect.")
@click.option("--dry-run", is_flag=True, help="Say where it would be queued and when it might start; submit nothing.")
@click.option("--parsable", is_flag=True, help="Print only the job's number.")
@cluster_options
@client_options
@json_option
def submit(
    client: Client, request_id: str | None, dry_run: bool, parsable: bool, as_json: bool, **options: Any
) -> None:
    """Queue a command, or the job in a YAML file, to run on the service's machine.

    It runs as you, in this directory and with this environment. Each member also gets RANK, WORLD_SIZE,
    MASTER_ADDR, MASTER_PORT and its own CUDA_VISIBLE_DEVICES. If one fails, the rest are stopped. Each element of an
    array gets MUSTER_ARRAY_INDEX, and each attempt MUSTER_ATTEMPT.

    \b
    Examples:
      muster submit -- echo hello
      muster submit --name train --gang 4 --gpu 1 --memory 8Gi --time-limit 2h -- python train.py
      sweep=$(muster submit --parsable --array 0-199%8 --retries 2 -- python trial.py)
      muster submit --after $sweep -- python report.py
      muster submit job.yaml --queue research --dry-run
      muster submit job.yaml --kubernetes --image example.com/train:1.2
    """
    if parsable and (dry_run or as_json):
        raise click.UsageError(f"--parsable cannot be used with {'--dry-run' if dry_run else '--json'}")
    if is_for_cluster(options):
        submit_to_cluster(_asked_for(options), options, dry_run, as_json)
        return
    spec = with_surroundings(_asked_for(options), print_note)
    job = JobCalls(client).submit(spec, request_id, dry_run)
    if spec.queue and not f".{job['queue']}".lower().endswith(f".{spec.queue}".lower()):
        hint = "; a path must start with root." if "." in spec.queue and not spec.queue.startswith("root.") else ""
        print_note(f"warning: the placement rules chose {job['queue']}, not {spec.queue}{hint}")
    for doubt in doubts(spec, runs_here=client.data is not None):
        print_note(f"warning: {doubt}")
    if not spec.time_limit_seconds and (note := queue_limit_note(job)):
        print_note(note)
    if paused := job.get("paused_queue"):
        print_note(f"{paused} is paused, so it will wait: `muster why {job['name']}` says by whom")
    if job.get("status") == "cancelled":
        print_note(f"warning: {label(job)} {fate(job)}")
    if as_json:
        print_json(job)
    elif parsable:
        click.echo(job["number"])
    else:
        click.echo(printable(_forecast(job, spec.name or "It") if dry_run else _receipt(job, spec)))


def _receipt(job: Description, spec: JobSpec) -> str:
    """A script that names a plain job reads the line that it always did."""
    number = f" as job {job['number']}" if spec.name and (spec.array or sys.stdout.isatty()) else ""
    array = f", an array of {counted(job['array']['size'], 'element')}" if spec.array else ""
    return f"Submitted {job['name']} to {job['queue']}{number}{array}."


def _forecast(job: Description, subject: str) -> str:
    if job["starts_at_once"]:
        return f"{subject} would start at once in {job['queue']}."
    if job.get("never"):
        return str(job["reason"]["text"])
    place = f"at position {job['position']} " if job["position"] else ""
    start = time_cell(job["estimated_start"]) if job["estimated_start"] else "unknown"
    reason = f" Reason: {job['reason']['text']}" if job["reason"] else ""
    return f"{subject} would wait {place}in {job['queue']}. Estimated start: {start}.{reason}"


def _asked_for(options: dict[str, Any]) -> JobSpec:
    files, command = options["files"], options["command"]
    if command and not files:
        return command_spec(command, options)
    given = job_fields(options)
    if command or len(files) != 1 or not _is_job_file(files[0]):
        hint = script_hint(files[0]) if files and not command else ""
        raise click.UsageError(f"give one job file, or put -- before a command{hint}")
    for name in MEMBER_OPTIONS:
        if options[name] is not None:
            raise click.UsageError(f"--{name} goes with a command after --; a job file says that itself")

    from ..managers.local.job_file import read_job_file

    here = "" if options["kubernetes"] else working_directory()
    spec = replace(read_job_file(Path(files[0]), here, options["name"]), **given)
    try:
        check_job(replace(spec, directory=os.path.join("/", spec.directory)))
    except MusterError as error:
        raise MusterError(f"{files[0]}: {error}") from None
    return spec


def _is_job_file(path: str) -> bool:
    if path.lower().endswith(_FILE_SUFFIXES):
        return True
    return os.path.exists(path) and not path.endswith(_SCRIPT_SUFFIXES) and not sbatch_directives(path)
