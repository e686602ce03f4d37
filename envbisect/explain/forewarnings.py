"""Which warning of a good environment has foretold a failure. A package warns of many things, so the test is strict."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from envbisect.experiment.symptom import Failure
from envbisect.measure.errands import Frame, Heard
from envbisect.model.lock import Key
from envbisect.probe.listener.sitecustomize import OF_A_CHANGE

Place = tuple[str, int]  # the name of a file, and a line

_LONGEST = 1000
_ISSUING_FRAMES = 2  # the function that warns, or the caller of a helper that does
_GONE = re.compile(
    r"""(?:cannot import name|No module named|has no attribute|keyword argument|KeyError:|NameError: name)"""
    r""" ['"]([\w.]+)['"]|[`']([\w.]+)(?:\(\))?[`'] (?:was|has been) removed"""
)
_LOCATION = re.compile(r'(?m)^(?:[ |]*File "([^"\n]+)", line (\d+)|(\S+\.py):(\d+): ?(?:in \S+|\w*)$)')
_OF_A_LIBRARY = re.compile(r"(?:^|/)(?:site-packages|lib/python[\d.]+)/|^<")
_ADVICE = re.compile(r"(?i)\b(?:use(?! of)|instead|in favou?r|replace[ds]?|superseded|prefer|see|switch|call|try)\b")
_KIND = r"(?:module|package|function|method|class|argument|parameter|keyword|attribute|property|option|key|alias)"
_NAMES_NOTHING = re.compile(rf"(?i)(?:(?:this|the|it) )?(?:{_KIND} )?(?:is |has been )?deprecated")
_OF_A_RESULT = re.compile(r"(?i)\bchang(?:e|ing)|default|behaviou?r|will (?:no longer |not )?(?:return|be (?!removed))")
# Words that any two messages may share.
_COMMON = re.compile(
    rf"(?i){_KIND}s?|.{{1,3}}|\w*(?:error|warning|exception)|deprecat\w*|remov\w*|future|version|release|instead|will|"
    "been|with|from|that|this|have|must|should|cannot|only|than|when|into|were|does|longer|support\\w*|pass\\w*|"
    "call\\w*|object|type|value|values|default|given|expected|invalid|assert|false|true|none|please|using|python"
)


@dataclass(frozen=True)
class Foretold:
    category: str
    message: str
    line: str  # of the user's code, as FILE:NUMBER
    failures: Sequence[str]  # by their texts
    release: str  # of the culprit
    in_old: bool  # else only in the last good release


def foretelling(
    heard: Sequence[Heard],
    failures: Iterable[tuple[Failure, str]],
    blamed: Collection[Key],
    still_heard: Callable[[], Collection[str]],
    release: str,
    in_old: bool,
) -> Iterator[Foretold]:
    """Each failure comes with its traceback. `still_heard` gives the messages of the bad side, at the cost of a run."""
    found: dict[tuple[str, str, str], dict[str, None]] = {}
    for failure, traceback in failures:
        place, told = _last_of_the_users(traceback), set()
        # Of one message, the one from the failing line.
        for warning in sorted(heard, key=lambda warning: not _is_at(warning, place)):
            if warning.message not in told and _foretells(warning, failure, place, blamed, still_heard):
                told.add(warning.message)
                own = _users_frame(warning)
                line = f"{os.path.relpath(own.file)}:{own.line}" if own else ""
                found.setdefault((warning.category, warning.message[:_LONGEST], line), {})[failure.text] = None
    return (Foretold(*key, list(texts), release, in_old) for key, texts in found.items())


def _foretells(
    warning: Heard, failure: Failure, place: Place | None, blamed: Collection[Key], still: Callable[[], Collection[str]]
) -> bool:
    reason = failure.text.removeprefix(f"{failure.name} - ")
    subject, is_at_its_line = _subject(warning.message), _is_at(warning, place)
    is_compiled = is_at_its_line and warning.stack[0] == _users_frame(warning)  # that has no frame of its own
    if not (is_compiled or any(frame.owner in blamed for frame in warning.stack)):
        return False
    if gone := _GONE.findall(reason):
        name = "".join(gone[-1]).rpartition(".")[2]
        if _names(subject, name):
            return is_at_its_line or bool(
                re.search(r"\w_|[a-z][A-Z]", name) or re.search("import name|No module", reason)
            )
        is_its_own = name in (frame.function for frame in warning.stack[:_ISSUING_FRAMES])
        return is_at_its_line and is_its_own and bool(_NAMES_NOTHING.match(subject))
    if reason.startswith(("assert", "AssertionError")):
        is_alike = _precedes(warning, failure, place) and bool(_OF_A_RESULT.search(subject))
    else:
        own = {word for key in blamed for word in _words(key.name.replace("-", " "))}
        is_alike = is_at_its_line and bool(_words(subject) & _words(re.sub(r"\S*/\S*", "", reason)) - own)
    # What has come true is no longer warned of.
    return is_alike and warning.message not in still()


def _precedes(warning: Heard, failure: Failure, place: Place | None) -> bool:
    """In the same test, or earlier in the same file of a script."""
    test = failure.name.partition("[")[0].partition(" ")[0].rpartition("::")[2] if failure.kind == "test" else ""
    own = (
        frame
        for frame in warning.stack
        if place and os.path.basename(frame.file) == place[0] and frame.line <= place[1]
    )
    return any(not test or frame.function == test for frame in own)


def _subject(message: str) -> str:
    """Without what it advises in its place."""
    change = OF_A_CHANGE.search(message)
    advice = _ADVICE.search(message, change.end() if change else 0)
    return message[: advice.start()] if advice else message


def _names(subject: str, name: str) -> bool:
    """A plain word has to stand there as a name, and not as the owner of another."""
    word = rf"(?<!\w){re.escape(name)}(?!\w|\.\w)"
    if re.search(r"_|\d|[a-z][A-Z]", name):
        return bool(re.search(word, subject))
    as_a_name = (
        rf"""[`'".]{word}|{word}[`'"(=]|{_KIND} {word}|{word} {_KIND}|(?:^|[Tt]he ){word} (?:is|has|was|will)\b"""
    )
    return bool(re.search(as_a_name, subject))


def _words(text: str) -> set[str]:
    """Not the name of a function, since one may warn of one thing and fail on another."""
    return {word.lower() for word in re.findall(r"\b[A-Za-z_]\w*\b(?!\()", text) if not _COMMON.fullmatch(word)}


def _last_of_the_users(traceback: str) -> Place | None:
    places = [(file or short, int(line or its)) for file, line, short, its in _LOCATION.findall(traceback)]
    own = [(os.path.basename(file), line) for file, line in places if not _OF_A_LIBRARY.search(file)]
    return own[-1] if own else None


def _users_frame(warning: Heard) -> Frame | None:
    others = (frame for frame in warning.stack if not (frame.owner or _OF_A_LIBRARY.search(frame.file)))
    return next((frame for frame in others if "/bundle/probe/" not in frame.file), None)


def _is_at(warning: Heard, place: Place | None) -> bool:
    own = _users_frame(warning)
    return own is not None and (os.path.basename(own.file), own.line) == place
