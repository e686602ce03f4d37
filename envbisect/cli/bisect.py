"""envbisect OLD NEW"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from envbisect.cli.measuring import measuring_options, run_options
from envbisect.cli.output import answer, check_writable, json_option, verbose_option
from envbisect.cli.resolving import resolving_options
from envbisect.cli.symptoms import APPLIES_TO, chosen_symptoms, symptom_options
from envbisect.cli.values import assignments
from envbisect.errors import BadInput

EXIT_CODES = {"culprit": 0, "no-slowdown": 3, "inconclusive": 4}


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path), required=False)
@click.option(
    "--find",
    type=click.Choice(["slowdown", "failure", "difference"]),
    default="slowdown",
    show_default=True,
    help="What is wrong in NEW.",
)
@symptom_options
@measuring_options
@click.option("--suspect", "suspects", metavar="PACKAGE", multiple=True, help="Test this change first.")
@click.option("--hold", "held", metavar="PACKAGE", multiple=True, help="Keep this package as it is in OLD, everywhere.")
@click.option("--skip", "skipped", metavar="PACKAGE=VERSION", multiple=True, help="Never test this release.")
@click.option("--no-narrow", is_flag=True, help="Try no release or build beyond those in the two environments.")
@click.option("--no-explain", is_flag=True, help="Stop at the verdict: no profile, remedies or bundle.")
@click.option("--apply", "applies", is_flag=True, help="Write the tested fix into NEW's own files.")
@click.option("--to-commit", is_flag=True, help="Go on from each culprit's release to its commit.")
@click.option(
    "--source",
    "sources",
    metavar="NAME=URL|FOLDER",
    multiple=True,
    help="A package's repository, where its metadata gives none or the wrong one. It implies --to-commit.",
)
@verbose_option
@json_option
@resolving_options("old-date", "new-date")
def bisect(
    old: Path,
    new: Path | None,
    find: str,
    suspects: tuple[str, ...],
    held: tuple[str, ...],
    skipped: tuple[str, ...],
    no_narrow: bool,
    applies: bool,
    to_commit: bool,
    sources: tuple[str, ...],
    verbose: bool,
    dry_run: bool,
    json_file: str | None,
    **measuring: Any,
) -> None:
    """Name the package and release that make NEW slower than OLD, fail, or give other results (the default command)."""
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands.bisect import run
    from envbisect.commands.bisect.applying import applied
    from envbisect.commands.bisect.earlier import exact_pin
    from envbisect.commands.bisect.next_command import for_one_input
    from envbisect.commands.given import Inputs
    from envbisect.explain.commits.run import sources_by_name
    from envbisect.report.answer import EXPLAINED, as_text
    from envbisect.report.documents import bisection_json
    from envbisect.report.folder import save
    from envbisect.report.pages.text import as_terminal
    from envbisect.report.plan import plan_json, plan_text
    from envbisect.search.verdict import Culprit

    is_alone = not (new or measuring["resolving"].dates[0])
    new = new or old
    check_writable(json_file, (old, new))
    releases = [(name, version.lstrip("=")) for name, version in assignments(skipped, "--skip", "PACKAGE=VERSION")]
    (symptom,) = chosen_symptoms([find], measuring)
    if applies and (measuring["no_explain"] or dry_run):
        raise BadInput(
            "--apply needs a fix, and this run would look for none.", "Leave out --no-explain and --dry-run."
        )
    repositories = sources_by_name(assignments(sources, "--source", "NAME=URL"))
    options, hints = (
        run_options(dry_run=dry_run, symptom=symptom, **measuring),
        run.Hints(suspects, held, releases, not no_narrow, to_commit or bool(sources), repositories),
    )
    for_any, for_this = _by_symptom(sys.argv[1:])
    options = replace(options, command_line=["envbisect", *for_any], of_the_symptom=for_this)
    if is_alone and (dry_run or not (Inputs.is_a_list(old) and exact_pin(old))):
        raise for_one_input(old, options)
    if dry_run:
        with cache_and_progress(options.resolving.offline) as (cache, progress):
            plan = run.dry_run(old, new, options, hints, cache, progress)
        answer(plan_text(plan), plan_json(plan), json_file)
        return
    told: list[list[Culprit]] = []

    def tell(result: run.Result) -> None:
        page = save(options.out, "result", bisection_json(result))
        if json_file != "-" and told[-1:] != [result.culprits]:
            told.append(result.culprits)
            with progress.paused():
                answer(as_text([line for line in page.answer if line.label not in EXPLAINED]), {}, None)

    with cache_and_progress(options.resolving.offline, verbose) as (cache, progress):
        result = run.bisect(None if is_alone else old, new, options, hints, cache, progress, tell)
        result = applied(result) if applies else result
        page = save(options.out, "result", document := bisection_json(result))
        if told and told[-1] == result.culprits:  # else later runs have changed it
            page = replace(page, summary=as_text([line for line in page.answer if line.label in EXPLAINED]))
        with progress.paused():
            answer(as_terminal(page, verbose), document, json_file)
    is_unapplied = result.verdict.culprits and result.applied and result.applied.problem
    raise SystemExit(EXIT_CODES["inconclusive" if is_unapplied else result.verdict.kind])


def _by_symptom(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words that apply to any symptom, and those for this one."""
    words, for_any, for_this = iter(arguments), [], []
    for word in words:
        if word in ("--find", *APPLIES_TO):
            for_this += [word, next(words, "")]
        elif word.partition("=")[0] in ("--find", *APPLIES_TO):
            for_this.append(word)
        elif word != "--json=-":
            for_any.append(word)
    return for_any, for_this
