"""envbisect diff"""

from pathlib import Path

import click

from envbisect.cli.measuring import solver_option
from envbisect.cli.output import answer, check_writable, json_option


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@solver_option
@json_option
def diff(old: Path, new: Path, solver: str, json_file: str | None) -> None:
    """List the changes between two environments, and their groups."""
    from envbisect.bisection.ends import Ends
    from envbisect.cli.live import live_progress
    from envbisect.packages.cache import Cache
    from envbisect.packages.resolve import Resolver
    from envbisect.report.changes import diff_json, diff_text

    check_writable(json_file, (old, new))
    with live_progress() as progress:
        ends = Ends.read(old, new, Resolver(Cache.default(), progress, solver))
    answer(diff_text(ends), diff_json(ends), json_file)
