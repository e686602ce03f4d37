"""envbisect profile"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from envbisect.cli.measuring import measuring_options, run_options
from envbisect.cli.output import answer, check_writable, json_option
from envbisect.cli.resolving import resolving_options
from envbisect.resolve.options import Resolving


@click.command()
@click.argument("environment", type=click.Path(path_type=Path))
@partial(measuring_options, plans=False)
@json_option
@resolving_options("date")
def profile(environment: Path, out: Path, resolving: Resolving, json_file: str | None, **measuring: Any) -> None:
    """Show where the time goes in one environment, and name what is wrong with the benchmark."""
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands import profile as single
    from envbisect.report.folder import save
    from envbisect.report.pages.text import as_terminal
    from envbisect.report.profile import profile_json
    from envbisect.resolve.resolver import Resolver

    check_writable(json_file, (environment,))
    check_writable(out / "profile.json", (environment,), "--out")
    chosen = run_options(out=out, resolving=resolving, **measuring).conditions
    with cache_and_progress(resolving.offline) as (cache, progress):
        profiled = single.profile(environment, chosen, Resolver(cache, progress, resolving))
    document = profile_json(profiled, out)
    answer(as_terminal(save(out, "profile", document)), document, json_file)
