"""Writes each warning of a coming change to a file, also one that a filter hides, as one JSON object a line.

It stays first among the filters and matches nothing, so each warning then meets the filters that it would have met.
Unlike a wrapper round warnings.warn, that also hears of those from compiled code.

Where the host cannot see which files a process reads, as in a container, this also lists those that Python opens.
On request, it lists the files whose functions are called outside an import.
"""

import json
import os
import re
import runpy
import sys
import warnings
from _thread import get_ident
from contextlib import suppress
from importlib.machinery import PathFinder
from itertools import count
from typing import Any, Callable, Dict, List, Set

HEARD, OPENED, CALLED = "ENVBISECT_HEARD", "ENVBISECT_OPENED", "ENVBISECT_CALLED"  # variables that name the files
OF_A_CHANGE = re.compile(r"(?i)deprecat|future|removed|no longer|obsolete|will (?:raise|change|become|be an error)")
MOST = 5000
_MOST_EVENTS = 5 * 10**6  # following each call takes time
_TELLING_FRAMES = 12

_texts: Dict[int, str] = {}  # by thread
_told: Set[Any] = set()


class _Message:
    pattern = "(?!)"  # for libraries that hand the filters on to their workers

    def match(self, text: Any) -> bool:
        _texts[get_ident()] = str(text)
        return True

    def __reduce__(self) -> Any:
        return re.compile, (self.pattern,)


class _Hearing(type):
    def __subclasscheck__(cls, category: Any) -> bool:
        text = _texts.pop(get_ident(), "")
        kinds = " ".join(kind.__name__ for kind in getattr(category, "__mro__", ()))
        if text and len(_told) < MOST and OF_A_CHANGE.search(kinds + " " + text):
            _tell(category.__name__, text, sys._getframe(1))
        return False


class Unheard(Warning, metaclass=_Hearing):
    pass


def _tell(category: str, text: str, frame: Any) -> None:
    stack = []
    while frame:
        stack.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    known = (text, tuple(stack[:_TELLING_FRAMES]))
    if known not in _told:
        _told.add(known)
        _write(HEARD, {"category": category, "message": text, "stack": stack})


def _audit(event: str, arguments: Any) -> None:
    if event in ("open", "sqlite3.connect") and isinstance(arguments[0], (str, bytes, os.PathLike)):
        with suppress(OSError):  # the working folder is gone
            _write(OPENED, os.path.abspath(os.fsdecode(arguments[0])))


def _write(variable: str, told: Any) -> None:
    with suppress(OSError):  # the job has closed all its descriptors
        _files[variable].write(json.dumps(told).encode() + b"\n")


def _follow_calls() -> None:
    import threading

    seen: Set[str] = set()
    imports: List[Any] = []  # that are under way
    events = count()

    def follow(frame: Any, event: str, _: Any) -> None:
        code = frame.f_code
        if code.co_name == "_find_and_load" and event == "call":
            imports.append(code)
        elif code.co_name == "_find_and_load" and event == "return":
            del imports[-1:]
        elif event == "call" and not imports and code.co_filename not in seen:
            seen.add(code.co_filename)
            _write(CALLED, code.co_filename)
        elif not imports and next(events) > _MOST_EVENTS:
            sys.setprofile(None)

    sys.setprofile(follow)
    threading.setprofile(follow)


def _listen() -> None:
    ear = ("ignore", _Message(), Unheard, None, 0)

    def move_ahead() -> None:
        filters: Any = warnings.filters
        filters[:] = [ear, *(other for other in filters if other is not ear)]

    def following(announce: Callable[[], None]) -> Callable[[], None]:
        def changed() -> None:
            move_ahead()
            announce()

        return changed

    for name in ("_filters_mutated", "_filters_mutated_lock_held"):  # the second came with Python 3.14
        if hasattr(warnings, name):
            setattr(warnings, name, following(getattr(warnings, name)))
    move_ahead()


if __name__ == "sitecustomize":
    # Opened at once, since a test may replace the file system.
    _files = {own: open(os.environ[own], "ab", 0) for own in (HEARD, OPENED, CALLED) if own in os.environ}  # noqa: SIM115
    if HEARD in _files:
        _listen()
    if OPENED in _files and hasattr(sys, "addaudithook"):
        sys.addaudithook(_audit)
    if CALLED in _files:
        _follow_calls()
    _hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != os.path.dirname(__file__)])
    if _hidden and _hidden.origin:
        runpy.run_path(_hidden.origin, run_name=__name__)
