"""Picks the signs of a failure out of an output of any length, as it comes."""

import re
from collections.abc import Callable, Iterator

from envbisect.experiment.symptom import Failure
from envbisect.masking import masked

PIECE = 2**20  # bytes
OVERLAP = 2**16  # of two pieces, for what has several lines
_LINES_OF_A_MESSAGE = 12

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PYTEST = re.compile(r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - (.*))?$", re.MULTILINE)
_PYTEST_SECTION = re.compile(r"^_{3,} (?:ERROR (?:collecting|at \w+ of) )?(\S.*?) _{3,}$", re.MULTILINE)
_NEXT_PART = re.compile(r"^(?:={3,}|-{3,}) \w", re.MULTILINE)  # of pytest's output
_UNITTEST_SECTION = re.compile(r"^(?:FAIL|ERROR): (\w+ \([\w.]+\).*)$", re.MULTILINE)
_CHAINED = re.compile(r"^(?:The above exception was the direct cause|During handling of the above)", re.MULTILINE)
_TRACEBACK = re.compile(r"^.*Traceback \(most recent call last\):$", re.MULTILINE)
_FRAME = re.compile(r'^[ |]*File "([^"\n]+)", line \d+(?:, in (\S+))?\n(?:[ |]{4,}(\S.*)\n)?', re.MULTILINE)
_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?::[ ]?(.*))?$", re.MULTILINE)
_VARYING = re.compile(r"0x[0-9a-f]+|(?<![\w.])(?:\.{0,2}/[\w.+@=-]+)+/?|(?<![A-Za-z_\d])\d+(?:\.\d+)*(?:e[-+]?\d+)?")
_SIGNS = ('File "', "FAIL", "ERROR", "___ ")  # a piece with none of these need not be masked and parsed


class Printed:
    def __init__(self, pattern: str = "", real: Callable[[str], str] = str) -> None:
        """`real` gives a text with the paths that the user knows."""
        self._pattern, self._real, self._unread = pattern, real, b""
        self.match: Failure | None = None  # the first
        self.exception: Failure | None = None  # the last
        # The reasons of failed tests, by name.
        self._summary: dict[str, str] = {}
        self._sections: dict[str, str] = {}
        self.of_unittest: dict[str, str] = {}
        self._tracebacks: dict[str, str] = {}  # by the name of a test or an exception

    def feed(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) >= PIECE:
            end = self._unread.rfind(b"\n", -OVERLAP) + 1 or len(self._unread)
            self._read(self._unread[:end])
            again = self._unread.find(b"\n", end - 2 * OVERLAP, end - OVERLAP) + 1 or end - OVERLAP
            self._unread = self._unread[again:]

    def finish(self) -> None:
        self._read(self._unread)

    def _read(self, lines: bytes) -> None:
        text = without_colours(self._real(lines.decode(errors="replace")))
        self.search(text)
        if not any(sign in text for sign in _SIGNS):
            return
        text = masked(text)  # before it is cut and reworded, since half a secret is found no more
        if raised := _exception(text):
            self.exception, self._tracebacks[raised.name] = raised, _last_traceback(text)
        self._summary.update(_PYTEST.findall(text))
        for name, section in _sections(_PYTEST_SECTION, text):
            self._sections[name] = "".join(re.findall(r"^E   (\S.*)", section, re.MULTILINE)[:1])
            self._tracebacks[name] = _NEXT_PART.split(section, maxsplit=1)[0]
        for name, section in _sections(_UNITTEST_SECTION, text):
            name = name.replace(f".{name.partition(' ')[0]})", ")")  # as before Python 3.11
            self.of_unittest[name] = raised.text if (raised := _exception(section)) else ""
            self._tracebacks[name] = _last_traceback(section) if raised else ""

    def search(self, text: str) -> None:
        if self._pattern and not self.match and (found := re.search(self._pattern, text, re.MULTILINE)):
            line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
            self.match = Failure("pattern", masked(line).strip()[:300])

    def traceback(self, name: str) -> str:
        """Of a test or an exception. pytest heads a test's section without its file."""
        return self._tracebacks.get(name) or self._tracebacks.get(name.partition("::")[2].replace("::", "."), "")

    @property
    def of_pytest(self) -> dict[str, str]:
        """Its summary has no reason for a file that it cannot import, and some flags leave the summary out."""
        listed = {name: reason or self._sections.get(name, "") for name, reason in self._summary.items()}
        return listed or {name: reason for name, reason in self._sections.items() if reason}


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def plain(message: str) -> str:
    return _VARYING.sub("_", message[:300]).strip()


def _sections(heading: re.Pattern[str], output: str) -> Iterator[tuple[str, str]]:
    parts = heading.split(output)
    return zip(parts[1::2], parts[2::2], strict=True)


def _chain(output: str) -> list[str]:
    """The last traceback, after those that led to it. Each is without its heading, and with what follows it."""
    parts = _TRACEBACK.split(output)
    if not (last := _raised(parts[-1])):
        return []
    chain, is_of_a_child = [parts.pop()], last.name == "CalledProcessError"
    while parts and (is_of_a_child or _CHAINED.search(parts[-1])):
        chain.insert(0, parts.pop())
        is_of_a_child = False
    return chain


def _exception(output: str) -> Failure | None:
    """Of the last traceback, with the one that led to it: a wrapper is the same whatever went wrong inside."""
    raised = list(filter(None, map(_raised, _chain(output))))
    if len(raised) < 2:
        return next(iter(raised), None)
    root, last = raised[0], raised[-1]
    text = f"{last.text[:200]}, after {root.text}"
    return Failure("exception", text, f"{last.name} {root.name}", f"{root.message} {last.message}", root.frame)


def _last_traceback(output: str) -> str:
    """Each message ends at an empty line, unless it is short and ends the output."""
    shown = []
    for part in filter(_raised, _chain(output)):
        frames = list(_FRAME.finditer(part))
        rest = part[frames[-1].end() :].rstrip()
        is_whole = output.endswith(part) and rest.count("\n") < _LINES_OF_A_MESSAGE
        message = (rest if is_whole else rest.partition("\n\n")[0]).splitlines()[:_LINES_OF_A_MESSAGE]
        shown.append(f"Traceback (most recent call last):\n{part[frames[0].start() : frames[-1].end()]}")
        shown[-1] += "\n".join(message)
    return "\n\nThat led to:\n\n".join(shown)


def _raised(traceback: str) -> Failure | None:
    frames = list(_FRAME.finditer(traceback))
    if not (raised := frames and _RAISED.search(traceback, frames[-1].end())):
        return None
    file, function, code = frames[-1].groups("")
    message = raised[2] or ""
    file = file.rpartition("site-packages/")[2] if "site-packages/" in file else file.rpartition("/")[2]
    frame = f"{file} {function}" + f" {code}" * (not message)
    return Failure("exception", raised[0][:400], raised[1].rpartition(".")[2], plain(message), frame)
