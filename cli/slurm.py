"""`muster slurm`: Slurm's commands, for existing scripts and tools."""

import shlex
import shutil
from pathlib import Path

import click

from ..slurm.launchers import closed_to_others, install_commands
from ..slurm.main import COMMANDS
from .options import json_option
from .output import print_json, printable


@click.group()
def slurm() -> None:
    """Install sbatch, squeue and Slurm's other commands."""


@slurm.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@json_option
def install(folder: Path, as_json: bool) -> None:
    """Put sbatch, squeue, scancel, sacct, sinfo, scontrol, srun and salloc in DIR.

    They find the service as `muster` does. With srun on the PATH, tools such as submitit send their jobs to it rather
    than run them locally. Nothing is overwritten but what this command wrote. Run it again if Muster moves.

    \b
    Examples:
      muster slurm install ~/.local/bin
    """
    folder = folder.absolute()
    install_commands(folder)
    if closed := closed_to_others(folder):
        warning = f"Other users cannot run them, as Python or Muster is in {closed}, which is closed to them."
        click.echo(printable(warning), err=True)
    if as_json:
        print_json({"folder": str(folder), "commands": COMMANDS})
        return
    click.echo(printable(f"Installed {', '.join(COMMANDS)} in {folder}."))
    found = shutil.which("sbatch")
    if not found or not Path(found).samefile(folder / "sbatch"):
        click.echo(printable(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"'))
