"""Reads how a process failed from what it printed, so that the same failure is known again in another environment."""

import re

from envbisect.experiment.symptom import Failure

UNTESTABLE = "exited with status 125"  # as for git bisect

_TEST = re.compile(
    r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - (.*))?$"
    r"|^(?:FAIL|ERROR): (\w+ \([\w.]+\))",
    re.MULTILINE,
)
_FRAME = re.compile(r'^[ |]*File "([^"\n]+)", line \d+(?:, in (\S+))?\n(?:[ |]{4,}(\S.*)\n)?', re.MULTILINE)
_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?::[ ]?(.*))?$", re.MULTILINE)
_VARYING = re.compile(r"0x[0-9a-f]+|(?<![\w.])(?:\.{0,2}/[\w.+@=-]+)+/?|(?<![A-Za-z_\d])\d+(?:\.\d+)*(?:e[-+]?\d+)?")
_MOST_TESTS = 200


def read_failures(output: str, problem: str, has_hung: bool, pattern: str) -> tuple[Failure, ...]:
    """`problem` is empty if the process has not failed. Its output may match the pattern all the same."""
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
    if not problem:
        return ()
    if tests := list(dict.fromkeys(map(_test, _TEST.finditer(output))))[:_MOST_TESTS]:
        return tuple(tests)
    last = "".join(output.strip().splitlines()[-1:])[:300] if re.search(r"exited with status \d+$", ending) else ""
    return (
        _exception(output)
        or Failure("status", f"{ending}: {last}".removesuffix(": "), ending.rpartition(" ")[2], _plain(last or ending)),
    )


def _plain(message: str) -> str:
    return _VARYING.sub("_", message[:300]).strip()


def _test(found: re.Match[str]) -> Failure:
    name = found[1] or re.sub(
        r"\.(\w+)\)$", lambda last: ")" if found[3].startswith(f"{last[1]} ") else last[0], found[3]
    )
    reason = (found[2] or "")[:300]
    is_assertion = reason.startswith(("assert", "AssertionError"))  # which quotes whatever values there were
    return Failure("test", f"{name} - {reason}".removesuffix(" - "), name, "assert" if is_assertion else _plain(reason))


def _exception(output: str) -> Failure | None:
    """Of the last traceback."""
    frames = list(_FRAME.finditer(output))
    if not (raised := frames and _RAISED.search(output, frames[-1].end())):
        return None
    file, function, code = frames[-1].groups("")
    message = raised[2] or ""
    file = file.rpartition("site-packages/")[2] if "site-packages/" in file else file.rpartition("/")[2]
    frame = f"{file} {function}" + f" {code}" * (not message)
    return Failure("exception", raised[0][:400], raised[1].rpartition(".")[2], _plain(message), frame)


def files_named(output: str) -> list[str]:
    """In a traceback, innermost first."""
    return list(dict.fromkeys(reversed(re.findall(r"/[^\s\"'():]+\.(?:py|so)\b", output[-100_000:]))))
