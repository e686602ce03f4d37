"""envbisect check"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envbisect.cli.measuring import measuring_options, run_options
from envbisect.cli.output import answer, check_writable, json_option, write_text
from envbisect.cli.resolving import resolving_options
from envbisect.cli.symptoms import FINDS, chosen_symptoms, symptom_options
from envbisect.errors import BadInput

if TYPE_CHECKING:
    from envbisect.commands.check.suite import Case
    from envbisect.commands.options import RunOptions
    from envbisect.experiment.symptom import Symptom

EXIT_CODES = {"pass": 0, "inconclusive": 4, "fail": 5}
_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("candidate", type=_PATH)
@click.option(
    "--baseline", type=_PATH, metavar="INPUT", help="The image or environment in service, or a saved baseline."
)
@click.option(
    "--find",
    "finds",
    type=click.Choice(FINDS),
    multiple=True,
    help="What must not be wrong in CANDIDATE. Repeat it for several.  [default: slowdown]",
)
@symptom_options
@click.option(
    "--suite",
    type=_PATH,
    metavar="FILE",
    help="Benchmarks and thresholds, as YAML.  [default: resnet50, transformer, matmul, dataloader; with several GPUs "
    "also allreduce and ddp]",
)
@click.option("--bisect", is_flag=True, help="Go on to the culprit of all that does not pass.")
@click.option("--apply", is_flag=True, help="With --bisect, write the tested fix into CANDIDATE's own files.")
@click.option("--no-explain", is_flag=True, help="With --bisect, stop at each verdict.")
@click.option(
    "--save-baseline", type=_PATH, metavar="FILE", help="If it passes, save CANDIDATE's times for later checks."
)
@click.option("--junit", metavar="FILE", help="Also write the JUnit XML here.")
@partial(measuring_options, several=True, plans=False)
@json_option
@resolving_options()
def check(
    candidate: Path,
    baseline: Path | None,
    finds: tuple[str, ...],
    suite: Path | None,
    bench: tuple[str, ...],
    bisect: bool,
    apply: bool,
    save_baseline: Path | None,
    junit: str | None,
    json_file: str | None,
    **measuring: Any,
) -> None:
    """Is CANDIDATE as fast as the baseline, or with --find as good? Exits with 0 if so, 5 if not, 4 if not settled."""
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands.check import run
    from envbisect.commands.check.baseline import read_baseline
    from envbisect.commands.check.result import Agenda, Check
    from envbisect.report.check import save_check
    from envbisect.report.pages.text import as_terminal

    if not (baseline or save_baseline):
        raise BadInput("There is nothing to compare with.", "Give --baseline, or make one with --save-baseline FILE.")
    if apply and (measuring["no_explain"] or not bisect):
        raise BadInput("--apply writes the fix that --bisect finds.", "Give --bisect, and no --no-explain.")
    symptoms = chosen_symptoms(finds or ["slowdown"], measuring)
    if suite and (bench or _is_other(measuring) or measuring["params"] or measuring["metric"] not in (None, "step")):
        raise BadInput("--suite names the benchmarks.", "Put what is timed, --param and --metric into its file.")
    inputs = tuple(filter(None, (candidate, baseline, suite)))
    check_writable(json_file, inputs)
    check_writable(junit, inputs, "--junit")
    if save_baseline:  # it may replace a saved baseline, and no other input
        check_writable(save_baseline, tuple(path for path in inputs if not read_baseline(path)), "--save-baseline")
    each = [_cases(symptom, baseline, suite, bench, measuring) for symptom in symptoms]
    options, cases = each[-1][0], [case for _, own in each for case in own]
    agenda = Agenda(cases, bisect, save_baseline, is_one_fix=bool(finds or apply), apply=apply)

    def report(found: Check) -> tuple[dict[str, Any], str]:
        document, page = save_check(found)
        if junit:
            write_text(Path(junit), (options.out / "junit.xml").read_text(encoding="utf-8"))
        return document, as_terminal(page)

    with cache_and_progress(options.resolving.offline) as (cache, progress):
        found = run.check(candidate, baseline, options, agenda, cache, progress, judged=report)
    document, text = report(found)
    answer(text, document, json_file)
    raise SystemExit(EXIT_CODES[found.outcome])


def _is_other(measuring: dict[str, Any]) -> bool:
    return any(measuring[name] for name in ("command", "script", "stmt"))


def _cases(
    symptom: "Symptom | None",
    baseline: Path | None,
    suite: Path | None,
    bench: Sequence[str],
    measuring: dict[str, Any],
) -> tuple["RunOptions", list["Case"]]:
    from envbisect.commands.check.baseline import read_baseline
    from envbisect.commands.check.suite import BUILT_IN, Case, distinct, read_suite
    from envbisect.experiment.metric import Metric
    from envbisect.measure.workload import COLLECTIVES, Command, with_ranks

    is_other = _is_other(measuring)
    measuring = {**measuring, "symptom": symptom, "metric": None if symptom else measuring["metric"]}
    names: Sequence[str | None] = [None] if is_other and not bench else bench or BUILT_IN
    each = [run_options(bench=name, **measuring) for name in names]
    options = each[0]
    if options.conditions.gpus > 1 and not (bench or is_other or suite or measuring["ranks"] == 1):
        saved = read_baseline(baseline) if baseline else None  # one that was saved without them has no times for them
        each += [run_options(bench=name, **measuring) for name in COLLECTIVES if not saved or name in saved.times]
    named = [Case.of(one.conditions.workload, one.conditions.metric, options.threshold) for one in each]
    cases = read_suite(suite, options.threshold, is_timed=not symptom) if suite else distinct(named)
    for index, case in enumerate(cases if suite else ()):
        ranks = None if isinstance(case.workload, Command) else case.workload.ranks or measuring["ranks"]
        cases[index] = replace(case, workload=with_ranks(case.workload, ranks, options.conditions.gpus))
    if timeout := measuring["timeout"]:
        cases = [replace(case, workload=replace(case.workload, timeout=timeout)) for case in cases]
    return options, [replace(case, symptom=symptom, metric=Metric()) if symptom else case for case in cases]
