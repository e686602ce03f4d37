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
    seeks_logged_words: bool = True  # beside the figures in a log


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
        heads = {_head(own.message) for own in (self, other)}
        is_similar = SequenceMatcher(None, self.message, other.message).ratio() >= SIMILAR
        is_similar = is_similar and _name_the_same(self.message, other.message)
        return self.frame == other.frame and (self.kind != "test" or len(heads) == 1) and is_similar


def _file(failure: Failure) -> str:
    return failure.frame.partition(" ")[0]


def _head(message: str) -> str:
    return re.split(r"[:\s]", message)[0]


def _name_the_same(*messages: str) -> bool:
    """One may name more. But module 'a' that lacks 'b' is not module 'a' that lacks 'c'."""
    fewer, more = sorted((re.findall(r"'[\w.]+'", message) for message in messages), key=len)
    return fewer[:1] == more[:1] and set(fewer) <= set(more)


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
