"""Reads how a process failed from what it printed, so that the same failure is known again in another environment."""

import re
from collections.abc import Iterator

from envbisect.experiment.symptom import Failure, Symptom
from envbisect.masking import masked
from envbisect.measure.trial import Trial

UNTESTABLE = "exited with status 125"  # as for git bisect

_PYTEST = re.compile(r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - (.*))?$", re.MULTILINE)
_PYTEST_SECTION = re.compile(r"^_{3,} (?:ERROR (?:collecting|at \w+ of) )?(\S.*?) _{3,}$", re.MULTILINE)
_UNITTEST_SECTION = re.compile(r"^(?:FAIL|ERROR): (\w+ \([\w.]+\).*)$", re.MULTILINE)
_CHAINED = re.compile(r"^(?:The above exception was the direct cause|During handling of the above)", re.MULTILINE)
_TRACEBACK = re.compile(r"^.*Traceback \(most recent call last\):$", re.MULTILINE)
_FRAME = re.compile(r'^[ |]*File "([^"\n]+)", line \d+(?:, in (\S+))?\n(?:[ |]{4,}(\S.*)\n)?', re.MULTILINE)
_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?::[ ]?(.*))?$", re.MULTILINE)
_VARYING = re.compile(r"0x[0-9a-f]+|(?<![\w.])(?:\.{0,2}/[\w.+@=-]+)+/?|(?<![A-Za-z_\d])\d+(?:\.\d+)*(?:e[-+]?\d+)?")
_MOST_TESTS = 200


def note_failures(trial: Trial, symptom: Symptom) -> None:
    # Masked before they are cut and reworded too, since half a secret is found no more.
    found = read_failures(masked(trial.output), masked(trial.problem), trial.outcome == "timed-out", symptom.pattern)
    texts = (masked([f.text.replace(f"{trial.prefix.path}/", ""), f.name, f.message, f.frame], True) for f in found)
    trial.note(failures=tuple(Failure(f.kind, *text) for f, text in zip(found, texts, strict=True)))
    if found and trial.problem.startswith(("the command exited", "the process exited")):
        trial.problem = trial.seen.failures[0].text
    if skipped := skipped_tests(trial.output):
        trial.note(skipped_tests=skipped)
        trial.problem = trial.problem or f"it skips {skipped} of the tests"
    trial.note(stops_at_a_failure="stopping after " in trial.output or None)
    # The packages in a traceback are the likeliest to have changed, or to have been broken.
    files = files_named(trial.output) if found and trial.outcome != "ok" else []
    owners = dict.fromkeys(filter(None, map(trial.prefix.owner, files)))
    trial.files.update(files)
    trial.hot = {owner: round(1 / (2 + depth), 3) for depth, owner in enumerate(owners)}


def read_failures(output: str, problem: str, has_hung: bool, pattern: str) -> tuple[Failure, ...]:
    """`problem` is empty if the process has not failed. Its output may match the pattern all the same.

    A traceback may have been caught and logged, which shows only if good runs print it too. So it is returned for
    those as well, and is followed by what stands for the failure in that case.
    """
    output, ending = re.sub(r"\x1b\[[\d;]*m", "", output), problem.partition("\n")[0]
    if UNTESTABLE in ending:
        return ()
    if pattern and (found := re.search(pattern, text := f"{output}\n{problem}", re.MULTILINE)):
        line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
        return (Failure("pattern", line.strip()[:300]),)
    if has_hung:
        return (Failure("hang", ending),)
    if signal := re.search(r"was killed by signal (\d+)", ending):
        return (Failure("signal", ending, signal[1]),)
    logged = tuple(filter(None, [_exception(output)]))
    if not problem:
        return logged
    if tests := list(dict.fromkeys(_tests(output)))[:_MOST_TESTS]:
        return tuple(tests)
    last = "".join(output.strip().splitlines()[-1:]) if re.search(r"exited with status \d+$", ending) else ""
    last = last.strip("= ")[:300]
    text = f"{ending}: {last}".removesuffix(": ")
    return *logged, Failure("status", text, ending.rpartition(" ")[2], _plain(last or ending))


def skipped_tests(output: str) -> int:
    counts = re.findall(r"(\d+) skipped\b.* in [\d.]+ ?s|^(?:OK|FAILED) \(.*skipped=(\d+)", output, re.MULTILINE)
    return int("".join(counts[-1])) if counts else 0


def _plain(message: str) -> str:
    return _VARYING.sub("_", message[:300]).strip()


def _tests(output: str) -> Iterator[Failure]:
    """pytest's summary has no reason for a file that it cannot import, and some flags leave the summary out."""
    reasons = {
        name: "".join([*re.findall(r"^E   (\S.*)", text, re.MULTILINE), ""][:1])
        for name, text in _sections(_PYTEST_SECTION, output)
    }
    listed = _PYTEST.findall(output) or [found for found in reasons.items() if found[1]]
    yield from (_test(name, reason or reasons.get(name, "")) for name, reason in listed)
    for name, text in _sections(_UNITTEST_SECTION, output):
        raised = _exception(text)
        name = name.replace(f".{name.partition(' ')[0]})", ")")  # as before Python 3.11
        yield _test(name, raised.text if raised else "")


def _sections(heading: re.Pattern[str], output: str) -> Iterator[tuple[str, str]]:
    parts = heading.split(output)
    return zip(parts[1::2], parts[2::2], strict=True)


def _test(name: str, reason: str) -> Failure:
    is_assertion = reason.startswith(("assert", "AssertionError"))  # which quotes whatever values there were
    text = f"{name} - {reason[:300]}".removesuffix(" - ")
    return Failure("test", text, name, "assert" if is_assertion else _plain(reason))


def _exception(output: str) -> Failure | None:
    """Of the last traceback, with the one that led to it: a wrapper is the same whatever went wrong inside."""
    parts = _TRACEBACK.split(output)
    if not (last := _raised(parts.pop())):
        return None
    root, is_of_a_child = None, last.name == "CalledProcessError"
    while parts and (is_of_a_child or _CHAINED.search(parts[-1])):
        root, is_of_a_child = _raised(parts.pop()) or root, False
    if root is None:
        return last
    text = f"{last.text[:200]}, after {root.text}"
    return Failure("exception", text, f"{last.name} {root.name}", f"{root.message} {last.message}", root.frame)


def _raised(traceback: str) -> Failure | None:
    frames = list(_FRAME.finditer(traceback))
    if not (raised := frames and _RAISED.search(traceback, frames[-1].end())):
        return None
    file, function, code = frames[-1].groups("")
    message = raised[2] or ""
    file = file.rpartition("site-packages/")[2] if "site-packages/" in file else file.rpartition("/")[2]
    frame = f"{file} {function}" + f" {code}" * (not message)
    return Failure("exception", raised[0][:400], raised[1].rpartition(".")[2], _plain(message), frame)


def files_named(output: str) -> list[str]:
    """In a traceback, innermost first."""
    return list(dict.fromkeys(reversed(re.findall(r"/[^\s\"'():]+\.(?:py|so)\b", output[-100_000:]))))
