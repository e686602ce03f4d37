"""envbisect examples"""

import shutil
from pathlib import Path

import click

from envbisect.errors import BadInput, printable


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default="envs")
def examples(folder: Path) -> None:
    """Copy the example environments, a suite and an sbatch script to FOLDER."""
    if folder.exists():
        raise BadInput(f"{folder} exists.", "Name a new folder.")
    # A wheel has them inside the package, and a checkout beside it.
    shutil.copytree(next(filter(Path.exists, (Path(__file__).parents[depth] / "envs" for depth in (1, 2)))), folder)
    click.echo(printable(f"Try: envbisect {folder / 'old.yml'} {folder / 'new.yml'} --bench unet3d"))
