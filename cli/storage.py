"""`muster repair`, `muster backup` and `muster restore`."""

from pathlib import Path

import click

from ..events.durations import format_time
from ..store.backup import Copy, back_up, restore_backup
from ..store.repair import Repair, repair_log
from .options import data_option, json_option, own_data_option
from .output import print_json, printable


@click.command()
@data_option
@click.option("--from-snapshot", is_flag=True, help="Keep the latest state, and give up the history before the damage.")
@click.option("--dry-run", is_flag=True, help="Say what would be kept, and change nothing.")
@json_option
def repair(data: Path, from_snapshot: bool, dry_run: bool, as_json: bool) -> None:
    """Rebuild a damaged log from its good records. Stop the service first.

    The records before the damage are kept. The original is set aside in DIR/damaged-N, and nothing is deleted.

    \b
    Examples:
      muster repair --data /var/lib/muster --dry-run
      muster repair --data /var/lib/muster
      muster repair --data /var/lib/muster --from-snapshot
    """
    report = repair_log(data, from_snapshot=from_snapshot, dry_run=dry_run)
    if as_json:
        print_json({**report._asdict(), "aside": report.aside and str(report.aside), "dry_run": dry_run})
    else:
        _echo(_repair_lines(report, dry_run))


@click.command()
@click.argument("destination", type=click.Path(path_type=Path))
@data_option
@json_option
def backup(destination: Path, data: Path, as_json: bool) -> None:
    """Copy the data folder to DESTINATION, a new or empty folder, and check the copy. The service may be running.

    The copy has the log, the snapshots, and the commands and environments of local jobs: keep it private. It leaves
    out the tokens and the jobs' output.

    \b
    Example:
      muster backup /backups/muster-monday --data /var/lib/muster
    """
    _print_copy("Backed up", back_up(data, destination), destination, as_json)


@click.command()
@click.argument("source", metavar="BACKUP", type=click.Path(path_type=Path))
@own_data_option
@json_option
def restore(source: Path, data: Path, as_json: bool) -> None:
    """Check BACKUP and put it back as the data folder, which must be new or empty.

    \b
    Example:
      muster restore /backups/muster-monday --data /var/lib/muster
    """
    _print_copy("Restored", restore_backup(source, data), data, as_json)


def _repair_lines(report: Repair, dry_run: bool) -> list[str]:
    kept, lost, moved = ("Would keep", "Would lose", "Would set") if dry_run else ("Kept", "Lost", "Set")
    records = _span(report.first, report.head)
    lines = [f"Damage: {report.damage}.", f"{kept} {records}."] if report.damage else [f"The log is sound: {records}."]
    if report.lost_records:
        lines.append(f"{lost} {_span(report.head + 1, report.head + report.lost_records)}.")
    if report.snapshots_set_aside:
        lines.append(f"{moved} aside the snapshots at {', '.join(map(str, report.snapshots_set_aside))}.")
    if report.aside:
        lines.append(f"The original files are in {report.aside}.")
    if report.later_snapshot:
        how = "add --from-snapshot" if dry_run else "put the original files back and repair with --from-snapshot"
        lines.append(f"To keep the later state, from the snapshot at record {report.later_snapshot}, {how}.")
    return lines


def _print_copy(verb: str, copy: Copy, folder: Path, as_json: bool) -> None:
    time = None if copy.time is None else format_time(copy.time)
    if as_json:
        print_json({"folder": str(folder), **copy._asdict(), "time": time})
        return
    lines = [
        f"{verb} {_span(copy.first, copy.head)}{f', as of {time},' if time else ''} to {folder}.",
        f"Checked: the log, snapshots ({len(copy.snapshots)}) and other files ({copy.other_files}),"
        f" {copy.size_bytes:,} bytes.",
    ]
    if copy.left_out:
        lines.append(f"Left out: {', '.join(copy.left_out)}.")
    _echo(lines)


def _span(first: int, last: int) -> str:
    return "no records" if last < first else f"record {first}" if last == first else f"records {first} to {last}"


def _echo(lines: list[str]) -> None:
    click.echo("\n".join(map(printable, lines)))
