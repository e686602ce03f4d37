"""Follows the lines of the user's own files as they run. A line's time includes all that it calls in libraries."""

import signal
import sys
from typing import Any, Callable, Dict, List, Optional

# Following a line costs far more than a short one takes. So after this many, there are pauses.
AT_FIRST, AFTER_A_PAUSE, PAUSE_SECONDS = 50_000, 1000, 0.05


class Lines:
    """`on_time` is given the user's frames, outermost first, the seconds spent there, and whether each line of that
    time was seen. `on_line` is given a frame that begins a line."""

    def __init__(
        self,
        own_name: Callable[[str], Optional[str]],
        clock: Callable[[], float],
        on_time: Callable[[List[Any], float, bool], None],
        on_line: Callable[[Any], None] = lambda _: None,
    ) -> None:
        self.own_name, self.clock, self.on_time, self.on_line = own_name, clock, on_time, on_line
        self.left, self.is_on = AT_FIRST, False
        self.stack: List[Any] = []  # file and line
        self.mark = 0.0

    def __enter__(self) -> "Lines":
        self.is_on, self.mark = True, self.clock()
        self._follow(sys._getframe())
        return self

    def __exit__(self, *_: Any) -> None:
        sys.settrace(None)
        if self.is_on and self.left <= 0:
            signal.setitimer(signal.ITIMER_REAL, 0)
        if self.is_on:
            self.on_time(self.stack, self.clock() - self.mark, self.left > 0)
        self.is_on = False

    def own_frames(self, frame: Any) -> List[Any]:
        frames = []
        while frame:
            frames += [frame] if self.own_name(frame.f_code.co_filename) else []
            frame = frame.f_back
        return frames[::-1]

    def _follow(self, innermost: Any) -> None:
        frames = self.own_frames(innermost)
        self.stack = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
        for frame in frames:
            frame.f_trace = self._event
        sys.settrace(self._call)

    def _call(self, frame: Any, _event: str, _value: Any) -> Any:
        if self.own_name(frame.f_code.co_filename):
            self.credit()
            self.stack.append((frame.f_code.co_filename, frame.f_lineno))
            return self._event
        return None

    def credit(self) -> None:
        now = self.clock()
        self.on_time(self.stack, now - self.mark, self.left > 0)
        self.mark = now

    def _event(self, frame: Any, event: str, _value: Any) -> Any:
        if not (self.is_on and self.stack and self.left > 0):
            return self._event
        self.credit()
        if event == "return":
            self.stack.pop()
        elif event == "line":
            self.stack[-1] = (frame.f_code.co_filename, frame.f_lineno)
            self.on_line(frame)
            self.left -= 1
            if self.left <= 0:
                sys.settrace(None)
                signal.signal(signal.SIGALRM, self._resume)
                signal.siginterrupt(signal.SIGALRM, False)
                signal.setitimer(signal.ITIMER_REAL, PAUSE_SECONDS)
        self.mark = self.clock()
        return self._event

    def _resume(self, _signal: int, frame: Any) -> None:
        if self.is_on:
            self.left = AFTER_A_PAUSE
            self._follow(frame)
            self.on_time(self.stack, self.clock() - self.mark, False)
            self.mark = self.clock()


def by_line(own_name: Callable[[str], Optional[str]], clock: Callable[[], float], spent: Dict[str, float]) -> Lines:
    """Adds each line's seconds to `spent`."""

    def on_time(stack: List[Any], seconds: float, _is_whole: bool) -> None:
        if stack and seconds > 0:
            place = "{}:{}".format(*stack[-1])
            spent[place] = spent.get(place, 0.0) + seconds

    return Lines(own_name, clock, on_time)
