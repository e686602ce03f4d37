"""envbisect diff"""

from pathlib import Path

import click

from envbisect.cli.output import answer, check_writable, json_option
from envbisect.cli.resolving import resolving_options, the_same_input
from envbisect.resolve.options import Resolving


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path), required=False)
@json_option
@resolving_options("old-date", "new-date")
def diff(old: Path, new: Path | None, resolving: Resolving, json_file: str | None) -> None:
    """List the changes between two environments, and their groups."""
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands.bisect.ends import Ends
    from envbisect.report.changes import diff_json, diff_text
    from envbisect.resolve.resolver import Resolver

    new = new or the_same_input(old, resolving)
    check_writable(json_file, (old, new))
    with cache_and_progress(resolving.offline) as (cache, progress):
        ends = Ends.listed(old, new, Resolver(cache, progress, resolving))
    answer(diff_text(ends), diff_json(ends), json_file)
