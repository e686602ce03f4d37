"""Writes each warning of a coming change to a file, also one that a filter hides, as one JSON object a line.

It stays first among the filters and matches nothing, so each warning then meets the filters that it would have met.
Unlike a wrapper round warnings.warn, that also hears of those from compiled code.
"""

import json
import os
import re
import runpy
import sys
import warnings
from _thread import get_ident
from importlib.machinery import PathFinder
from typing import Any, Callable, Dict, Set

HEARD = "ENVBISECT_HEARD"  # the variable that names the file
OF_A_CHANGE = re.compile(r"(?i)deprecat|future|removed|no longer|obsolete|will (?:raise|change|become|be an error)")
MOST = 5000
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
        try:
            _write(json.dumps({"category": category, "message": text, "stack": stack}).encode() + b"\n")
        except OSError:  # the job has closed all its descriptors
            return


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


if __name__ == "sitecustomize" and HEARD in os.environ:
    _write = open(os.environ[HEARD], "ab", buffering=0).write  # noqa: SIM115  (a test may replace the file system)
    _listen()
    _hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != os.path.dirname(__file__)])
    if _hidden and _hidden.origin:
        runpy.run_path(_hidden.origin, run_name=__name__)
