"""Says how a process failed, so that the same failure is known again in another environment."""

import os
import re
from collections.abc import Mapping, Sequence

from packaging.utils import canonicalize_name

from envbisect import probe
from envbisect.experiment.symptom import Failure, Symptom
from envbisect.masking import masked
from envbisect.measure.printed import Printed, plain, without_colours
from envbisect.measure.pytest_results import Result, Results
from envbisect.measure.trial import Trial
from envbisect.model.lock import Key
from envbisect.probe.pytest_plugin import LONGEST_TRACEBACK

UNTESTABLE = "exited with status 125"  # as for git bisect
_LAST_LINES, _MASKED_END = 30, 2**16
_OF_THE_PROBE = re.compile(rf'(?m)^  File "{re.escape(os.path.dirname(probe.__file__))}/\w+\.py".*\n(?:    .*\n)*')


def note_failures(trial: Trial, symptom: Symptom) -> None:
    def shown(text: str) -> str:
        return masked(trial.view.real(text).replace(f"{trial.prefix.path}/", ""), True)

    def unrevealing(failure: Failure) -> Failure:
        return Failure(failure.kind, shown(failure.text), *masked([failure.name, failure.message, failure.frame], True))

    told = trial.plugin.results() if trial.plugin else Results()
    tests = {shown(name): Result(r.outcome, shown(r.reason), shown(r.traceback)) for name, r in told.tests.items()}
    terms = trial.outcome == "timed-out", symptom.pattern, trial.printed, tests
    found = read_failures(trial.output, problem := masked(trial.problem), *terms)
    of_tests = bool(problem and found and found[0].kind == "test")
    beside = _ending(trial.output, problem, trial.printed or Printed()) if of_tests else ()
    if told.has_died and problem and found and found[-1].kind in ("test", "status"):
        ending = problem.partition("\n")[0]
        found, beside = (Failure("status", f"pytest died midway: {ending}", ending.rpartition(" ")[2], "died"),), ()
    trial.note(
        failures=tuple(map(unrevealing, found)),
        beside_tests=tuple(map(unrevealing, beside)),
        tests={name: result.outcome for name, result in tests.items()},
        stops_at_a_failure=(told.is_stopped if tests else "stopping after " in trial.output) or None,
    )
    own = zip(trial.seen.failures, (_traceback(failure, tests, trial) for failure in found), strict=True)
    trial.note(tracebacks={f.name or f.kind: _tidy(shown(text), trial) for f, text in own if text})
    if found and trial.problem.startswith(("the command exited", "the process exited")):
        trial.problem = trial.seen.failures[0].text
    outcomes = [result.outcome for result in tests.values()]
    if skipped := outcomes.count("skipped") if tests else skipped_tests(trial.output):
        trial.note(skipped_tests=skipped)
        trial.problem = trial.problem or f"it skips {skipped} of the tests"
    # The packages in a traceback are the likeliest to have changed, or to have been broken.
    files = files_named(trial.output) if found and trial.outcome != "ok" else []
    owners = dict.fromkeys([*_packages_named(found, trial), *filter(None, map(trial.prefix.owner, files))])
    trial.files.update(files)
    trial.hot = {owner: round(1 / (2 + depth), 3) for depth, owner in enumerate(owners)}


def _packages_named(failures: Sequence[Failure], trial: Trial) -> list[Key]:
    """A name that is missed leaves no frame of its module."""
    modules = (module for failure in failures for module in re.findall(r"(?:module|from) '(\w+)", failure.text))
    names = set(map(canonicalize_name, modules))
    return [key for key in trial.lock.packages if key.name in names]


def _traceback(failure: Failure, tests: Mapping[str, Result], trial: Trial) -> str:
    """What has none is shown by the end of the output."""
    printed = trial.printed or Printed()
    if failure.name in tests:
        return tests[failure.name].traceback
    if failure.kind in ("test", "exception"):
        return printed.traceback(failure.name)
    if failure.kind == "pattern":
        known = [
            *(test.traceback for test in tests.values()),
            printed.traceback(getattr(printed.exception, "name", "")),
        ]
        return next((text for text in known if failure.text in text), "")
    end = masked(without_colours(trial.output[-_MASKED_END:]), True)  # before the cut, which may halve a secret
    return "\n".join(end.strip().splitlines()[-_LAST_LINES:])


def _tidy(traceback: str, trial: Trial) -> str:
    """Without the probe's frames, and without pytest's way from the working folder to the environment."""
    text = _OF_THE_PROBE.sub("", traceback).strip("\n")
    text = re.sub(rf"(?m)^\S*/{re.escape(trial.prefix.path.name)}/(?=lib/)", "", text)
    return text[-LONGEST_TRACEBACK:].partition("\n")[2] if text[LONGEST_TRACEBACK:] else text


def read_failures(
    output: str,
    problem: str,
    has_hung: bool,
    pattern: str,
    printed: Printed | None = None,
    tests: Mapping[str, Result] | None = None,
) -> tuple[Failure, ...]:
    """`output` is only the end, if `printed` has been fed all of it. `tests` are as pytest has told them. `problem` is
    empty if the process has not failed. Its output may match the pattern all the same.

    A traceback may have been caught and logged, which shows only if good runs print it too. So it is returned for
    those as well, and is followed by what stands for the failure in that case.
    """
    ending = problem.partition("\n")[0]
    if UNTESTABLE in ending:
        return ()
    if printed is None:
        (printed := Printed(pattern)).feed(output.encode())
    printed.finish()
    printed.search(problem)
    if printed.match:
        return (printed.match,)
    if has_hung:
        return (Failure("hang", ending),)
    if signal := re.search(r"was killed by signal (\d+)", ending):
        return (Failure("signal", ending, signal[1]),)
    failed = {name: result.reason for name, result in (tests or {}).items() if result.outcome == "failed"}
    if problem:
        failed |= printed.of_unittest if tests else printed.of_pytest | printed.of_unittest
    if failed:
        return tuple(_test(name, reason) for name, reason in failed.items())
    return _ending(output, problem, printed)


def _ending(output: str, problem: str, printed: Printed) -> tuple[Failure, ...]:
    logged, ending = tuple(filter(None, [printed.exception])), problem.partition("\n")[0]
    if not problem:
        return logged
    last = "".join(output.strip().splitlines()[-1:]) if re.search(r"exited with status \d+$", ending) else ""
    last = masked(without_colours(last)).strip("= ")[:300]
    text = f"{ending}: {last}".removesuffix(": ")
    return *logged, Failure("status", text, ending.rpartition(" ")[2], plain(last or ending))


def skipped_tests(output: str) -> int:
    counts = re.findall(r"(\d+) skipped\b.* in [\d.]+ ?s|^(?:OK|FAILED) \(.*skipped=(\d+)", output, re.MULTILINE)
    return int("".join(counts[-1])) if counts else 0


def _test(name: str, reason: str) -> Failure:
    is_assertion = reason.startswith(("assert", "AssertionError"))  # which quotes whatever values there were
    text = f"{name} - {reason[:300]}".removesuffix(" - ")
    return Failure("test", text, name, "assert" if is_assertion else plain(reason))


def files_named(output: str) -> list[str]:
    """In a traceback, innermost first."""
    return list(dict.fromkeys(reversed(re.findall(r"/[^\s\"'():]+\.(?:py|so)\b", output[-100_000:]))))
