"""What is sought in place of a slowdown: a failure, or a different output."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

SIMILAR = 0.6  # two wordings of one message


@dataclass(frozen=True)
class Symptom:
    find: Literal["failure", "difference"]
    pattern: str = ""  # that the output of a failure matches
    files: tuple[str, ...] = ()  # that the workload writes, to be compared
    tolerance: float = 0.0  # relative
    steps: int = 0  # of each process; else as many as it takes


class Failure(NamedTuple):
    kind: Literal["exception", "test", "signal", "hang", "status", "pattern"]
    text: str  # for people
    name: str = ""  # of the exception, the test or the signal
    message: str = ""  # without numbers and paths
    frame: str = ""  # the innermost

    def is_like(self, other: "Failure") -> bool:
        """Releases reword a message, or rename the function that raises it. They hardly do both at once."""
        if (self.kind, self.name) != (other.kind, other.name):
            return False
        if self.message == other.message:
            return self.frame == other.frame or (bool(self.message) and _file(self) == _file(other))
        heads, names = ({find(own.message) for own in (self, other)} for find in (_head, _names))
        is_similar = SequenceMatcher(None, self.message, other.message).ratio() >= SIMILAR
        return self.frame == other.frame and (self.kind != "test" or len(heads) == 1) and len(names) == 1 and is_similar


def _file(failure: Failure) -> str:
    return failure.frame.partition(" ")[0]


def _head(message: str) -> str:
    return re.split(r"[:\s]", message)[0]


def _names(message: str) -> tuple[str, ...]:
    return tuple(re.findall(r"'[\w.]+'", message)[:1])


Output = Mapping[str, list[str]]  # lines, by their source: what was printed, returned or written
RETURNED, PRINTED, LOGGED = STREAMS = "<returned>", "<printed>", "<logged>"  # any other source is a file
STANDARD_OUTPUT = "/dev/stdout"  # as --compare names it
FILES = "<files>"  # their names
CONDENSED = "(not line by line)"  # the first line of a source that is long, or is no text
MIXED = "lines of many kinds"
PROGRESS = "progress: "  # before what a terminal would have overwritten
# A warning or a progress bar, which one side may have alone.
REMARK = re.compile(
    rf"\bWARN(ING)?\b|Warning\b|\bwarn(ing)?[]:]|[Dd]eprecat|DEPRECAT|^\[W |^\[?W\d{{3,4}} |{PROGRESS}"
    r"|━━━━━|\|█|\[[=>.#-]{10,}\]"
)
