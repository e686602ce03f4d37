"""Makes Python's clocks jump ahead whenever they are read. What then moves in a job's output is a time.

A pause would leave a short interval as it is, unless it happened to fall inside.
"""

import datetime
import gc
import importlib
import itertools
import os
import sys
import time
from typing import Any, Callable

JUMP = "ENVBISECT_JUMP"  # the variable that gives it, in seconds
ANNOUNCEMENT = "The clock of this process jumps."

# These wait for a deadline, and would give up at once.
_WAITING = ("threading", "queue", "subprocess", "selectors", "multiprocessing", "asyncio", "concurrent", "socket")
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")


class _Jumping:
    """Unlike a function, it stays unbound as an attribute of a class, and a pickle finds it by its name."""

    def __init__(self, name: str, ahead: Callable[[], float]) -> None:
        self.__name__, self.__module__, self._read, self._ahead = name, "time", getattr(time, name), ahead

    def __call__(self) -> Any:
        caller = sys._getframe(1).f_globals
        is_ours = os.path.dirname(caller.get("__file__") or "") == os.path.dirname(_FOLDER)
        if is_ours or str(caller.get("__name__")).partition(".")[0] in _WAITING:
            return self._read()
        return self._read() + (int(self._ahead() * 1e9) if self.__name__.endswith("_ns") else self._ahead())

    def __reduce__(self) -> str:
        return self.__name__


def _make_them_jump(seconds: float) -> None:
    readings, real = itertools.count(1), time.time

    def ahead() -> float:
        return next(readings) * seconds % 1e11  # a date ends with the year 9999

    for name in (clock + unit for clock in _CLOCKS for unit in ("", "_ns")):
        if hasattr(time, name):
            setattr(time, name, _Jumping(name, ahead))

    def now(kind: Any, tz: Any = None) -> Any:
        return kind.fromtimestamp(real() + ahead(), tz)

    def utcnow(kind: Any) -> Any:
        return now(kind, datetime.timezone.utc).replace(tzinfo=None)

    # A subclass would upset the extensions that check for datetime's own type.
    gc.get_referents(datetime.datetime.__dict__)[0].update(now=classmethod(now), utcnow=classmethod(utcnow))
    sys._clear_type_cache()


def _run_the_hidden_one() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = own


if __name__ == "sitecustomize":
    _make_them_jump(float(os.environ[JUMP]))
    os.write(2, f"{ANNOUNCEMENT}\n".encode())
    _run_the_hidden_one()
