"""envbisect OLD NEW"""

from pathlib import Path
from typing import Any

import click

from envbisect.cli.measuring import measuring_options, run_options
from envbisect.cli.output import answer, check_writable, json_option
from envbisect.cli.resolving import resolving_options, the_same_input
from envbisect.cli.values import assignments

EXIT_CODES = {"culprit": 0, "no-slowdown": 3, "inconclusive": 4}


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path), required=False)
@measuring_options
@click.option("--suspect", "suspects", metavar="PACKAGE", multiple=True, help="Test this change first.")
@click.option("--hold", "held", metavar="PACKAGE", multiple=True, help="Keep this package as it is in OLD, everywhere.")
@click.option("--skip", "skipped", metavar="PACKAGE=VERSION", multiple=True, help="Never test this release.")
@click.option("--no-narrow", is_flag=True, help="Try no release or build beyond those in the two environments.")
@click.option("--no-explain", is_flag=True, help="Stop at the verdict: no profile, remedies or bundle.")
@json_option
@resolving_options("old-date", "new-date")
def bisect(
    old: Path,
    new: Path | None,
    suspects: tuple[str, ...],
    held: tuple[str, ...],
    skipped: tuple[str, ...],
    no_narrow: bool,
    dry_run: bool,
    json_file: str | None,
    **measuring: Any,
) -> None:
    """Name the package and release that make NEW slower than OLD (the default command)."""
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands.bisect import run
    from envbisect.report.documents import bisection_json
    from envbisect.report.folder import save
    from envbisect.report.pages.text import as_terminal
    from envbisect.report.plan import plan_json, plan_text

    new = new or the_same_input(old, measuring["resolving"])
    check_writable(json_file, (old, new))
    releases = [(name, version.lstrip("=")) for name, version in assignments(skipped, "--skip", "PACKAGE=VERSION")]
    options, hints = run_options(dry_run=dry_run, **measuring), run.Hints(suspects, held, releases, not no_narrow)
    if dry_run:
        with cache_and_progress(options.resolving.offline) as (cache, progress):
            plan = run.dry_run(old, new, options, hints, cache, progress)
        answer(plan_text(plan), plan_json(plan), json_file)
        return
    with cache_and_progress(options.resolving.offline) as (cache, progress):
        result = run.bisect(old, new, options, hints, cache, progress)
    document = bisection_json(result)
    answer(as_terminal(save(options.out, "result", document)), document, json_file)
    raise SystemExit(EXIT_CODES[result.verdict.kind])
