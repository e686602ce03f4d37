"""envbisect export"""

from pathlib import Path

import click

from envbisect.cli.measuring import base_image_option
from envbisect.cli.resolving import resolving_options
from envbisect.errors import BadInput, printable
from envbisect.resolve.options import Resolving


@click.command()
@click.argument("environment", required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(["dockerfile", "image", "environment", "conda-lock"]),
    default="dockerfile",
    show_default=True,
    help="dockerfile writes a folder to build from.",
)
@click.option("--to", metavar="PATH|TAG", help="Where to write it, or the image's tag.")
@click.option(
    "--run", type=click.Path(path_type=Path), default="envbisect-out", show_default=True, help="The run folder."
)
@click.option("--list", "lists", is_flag=True, help="List the run's environments.")
@base_image_option
@resolving_options("date")
def export(
    environment: str | None, form: str, to: str | None, run: Path, lists: bool, base_image: str, resolving: Resolving
) -> None:
    """Write one environment as a Dockerfile, an image, an environment.yml or a conda-lock.yml.

    ENVIRONMENT is any input, or one of a run's: old, new, last-fast, first-slow, or a name or id from --list.
    """
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands import export as library
    from envbisect.commands.given import Inputs
    from envbisect.inputs.read import is_input
    from envbisect.measure.run_folder import is_in_run, load_lock, load_names
    from envbisect.report.inspection import relaxation_lines
    from envbisect.resolve.resolver import Resolver
    from envbisect.runtimes.images.engine import is_image

    if lists:
        click.echo(printable("\n".join(f"{lock}  {name}" for name, lock in load_names(run).items())))
        return
    if not environment:
        raise BadInput(
            "Name the environment to export.", "Give a file, or a name that 'envbisect export --list' shows."
        )
    with cache_and_progress(resolving.offline) as (cache, progress):
        resolver = Resolver(cache, progress, resolving)
        if is_in_run(run, environment) or not (
            is_input(Path(environment)) or is_image(Path(environment)) or Path(environment).suffix
        ):
            lock = load_lock(run, environment)
            ends = [Inputs.as_packages(lock, resolver)] if lock.image and not lock.container else []
        else:
            ends = Inputs([Path(environment)], resolver).rebuilt()
        lines = library.export(ends[0].lock if ends else lock, form, to, base_image, cache, progress)
        lines += relaxation_lines(ends)
    click.echo(printable("\n".join(lines)))
