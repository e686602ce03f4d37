"""Steps a script that was not written to be stepped.

The script has the main thread, as signal handlers and DataLoader need. At each boundary it calls the probe's procedure,
which returns when it wants the next stretch of the script. Only steps count. What comes between them, such as an
evaluation, is kept apart.
"""

import atexit
import contextlib
import os
import sys
import time
from _thread import get_ident
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Callable, Dict, Iterator, List, Optional, Set

from . import training
from .program import Program
from .rewriting import length_of
from .worker import (
    PEERS,
    Ended,
    Message,
    Refusal,
    Runner,
    Steps,
    describe,
    in_all_ranks,
    of_all,
    sibling,
    torch_on_gpu,
)

MOST_LOOKS = 50  # for a GPU, in the first step
MOST_NUMBERED = 12
MOST_BETWEEN = 50  # stretches that are told


class Left(BaseException):
    """Ends a library's training loop."""


class Hooks(Runner):
    """What the rewritten script and torch call, in a survey and in a timing alike."""

    def __init__(self, request: Message) -> None:
        self.device, self.program = request["device"], Program(request["script"], self)
        self.begin(None, None)
        self.take_terms(request)
        self.is_free = False  # of the procedure
        self.where, self.looks = (os.getpid(), get_ident()), 0
        self.failure: Optional[Refusal] = None
        self.parts: List[str] = []
        self.met: Dict[str, int] = {}
        training.listen(self)

    def __reduce__(self) -> Any:
        """joblib and its kin send a function's globals to other processes, where the hooks do nothing."""
        nothing = {"part": getattr(contextlib, "nullcontext", None), "enter_loop": int, "next_pass": int}
        left = {"leavable": contextlib.ExitStack}
        return SimpleNamespace, (), {**nothing, **dict.fromkeys(("read", "arrives", "leaves"), "".count), **left}

    def conduct(self, procedure: Iterator[Any]) -> None:
        self.procedure = procedure
        try:
            self.run()
        except BaseException as error:
            if self.is_free:
                raise
            self.fail(error)
        while not self.is_free:
            self.hand_over()
        del self.program.main  # or Python would empty it before its destructors run

    def release(self) -> None:
        self.is_free = True

    def run(self) -> None:
        raise NotImplementedError

    def hand_over(self) -> None:
        try:
            if next(self.procedure, None) is None and not self.is_free:
                leave(0)
        except Exception as error:  # it must not reach the script's own handlers
            print(describe(error)["error"], file=sys.stderr)
            leave(1)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, SystemExit) or os.getpid() != self.where[0]:  # the host shows what it has printed
            code = getattr(error, "code", 1)
            print(*[] if isinstance(code, int) else [code], file=sys.stderr)
            leave(code if isinstance(code, int) else 1)
        told = describe(error)
        others = (f"No module named '{name}' either." for name in self.program.lacking(error))
        self.failure = Refusal(told["kind"], "\n".join([told["error"], *others]))

    def is_here(self) -> bool:
        """Not in a loader's worker, nor in another thread, nor while a CUDA graph is captured."""
        if self.is_free or self.where != (os.getpid(), get_ident()):  # a forked worker must not ask CUDA anything
            return False
        cuda = getattr(torch_on_gpu(), "cuda", None)
        return not (hasattr(cuda, "is_current_stream_capturing") and cuda.is_current_stream_capturing())  # type: ignore[union-attr]

    def find_gpus(self) -> None:
        self.looks += not self.steps_taken
        if self.looks < MOST_LOOKS or self.steps_taken:
            super().find_gpus()

    def show(self, place: str, value: Any, is_last: bool) -> None:
        """Before the end of a cell, a bare call is often made for its effect."""
        if not (is_last or sibling("values").is_a_result(value)):
            return
        if self.is_free:
            print(*sibling("values").lines_of(place, value), sep="\n")
            return
        self.returned += sibling("values").lines_of(place, value) if self.keeps_values else ()

    @contextmanager
    def part(self, place: str) -> Iterator[None]:
        if not self.is_here():
            yield
            return
        self.switch(place)
        self.parts.append(self.numbered(place))
        try:
            yield
        finally:
            self.switch("")
            self.parts.pop()

    def numbered(self, place: str) -> str:
        """One timer may serve for several things in turn."""
        count = self.met[place] = self.met.get(place, 0) + 1
        return place if count == 1 else f"{place}/{min(count, MOST_NUMBERED)}"

    def switch(self, place: str) -> None:
        """A part is about to begin, or with no place to end."""

    def time(self, source: str) -> None:
        frame = sys._getframe(1)
        with self.part(self.program.place(frame.f_code.co_filename, frame.f_lineno)):
            self.program.snippet(source, frame, False)(1)

    def timeit(self, source: str) -> Any:
        """Returns as much of IPython's result as a later cell may print."""
        frame, started = sys._getframe(1), time.perf_counter()
        place = self.program.place(frame.f_code.co_filename, frame.f_lineno)
        self.repeat(place, self.program.snippet(source, frame, True))
        seconds = time.perf_counter() - started
        return SimpleNamespace(
            best=seconds, worst=seconds, average=seconds, stdev=0.0, timings=[seconds], all_runs=[seconds], loops=1
        )

    def repeat(self, place: str, run: Callable[[int], None]) -> None:
        raise NotImplementedError

    def tidy(self) -> None:
        """Removes temporary folders and semaphores. The script's own `finally` and exit handlers do not run, since
        they may save a model that has hardly been trained."""
        if "weakref" in sys.modules:
            for finalizer in list(sys.modules["weakref"].finalize._registry):
                if type((finalizer.peek() or [None])[0]).__name__ == "TemporaryDirectory":
                    finalizer()
        util = sys.modules.get("multiprocessing.util")
        for finalizer in list(util._finalizer_registry.values()) if util else ():
            if getattr(finalizer._callback, "__name__", "") in ("_cleanup", "_remove_temp_dir", "rmtree"):
                finalizer()

    def before(self, event: str, subject: Any) -> None:
        if event == "loader" and subject.num_workers:  # or each worker would make a folder that nobody removes
            __import__("multiprocessing.util", fromlist=["get_temp_dir"]).get_temp_dir()


def leave(status: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(status)


class Script(Hooks):
    def __init__(self, request: Message) -> None:
        super().__init__(request)
        self.plan, self.times_between = request["stepping"], request.get("between", False)
        self.kind, self.every = self.plan["kind"], self.plan["every"]
        self.has_phases = self.kind in ("optimizer", "loop")
        self.is_stepping = self.has_ended = False  # the first says that what runs now may turn out a step
        self.counted: Optional[float] = None  # of the stretch that has just ended
        self.between: List[float] = []
        self.phases: Dict[str, float] = {}
        self.mark = self.in_parts = 0.0
        self.has_trained = self.has_optimizer = self.has_begun = self.is_entering = self.evaluates = False
        self.evaluated, self.outside = True, 0.0
        self.length = self.passes = self.batches = self.usual_batches = self.statements = 0
        self.owed = 0.0  # seconds of the card's that belong to steps which have been told
        self.loss: Any = None
        # Its own time since its imports: until it was last resumed, and within what it times itself.
        self.spent = self.resumed = self.in_marks = self.entered = 0.0
        self.times: Dict[str, float] = {}
        self.arrived: Set[str] = set()  # at these loops, whose first pass is still to begin
        self.can_be_left = False  # the call that it is in

    # The procedure's side.

    def ready(self) -> Steps:
        while not self.is_stepping:
            yield from self._go_on()

    def attempt(self, phases: Dict[str, float]) -> Steps:
        yield from self._go_on()
        if self.counted is None:
            return None
        for name, seconds in self.last_phases.items():
            phases[name] = phases.get(name, 0.0) + seconds
        self.note_result(self.loss)
        seconds, self.owed = self.counted + self.owed, 0.0
        return seconds

    def drain(self) -> float:
        seconds = super().drain()
        self.spent += seconds
        return seconds

    def take(self, phases: Dict[str, float]) -> Steps:
        while True:
            yield from self.ready()
            seconds = yield from self.attempt(phases)
            if seconds is not None:
                return seconds

    def _go_on(self) -> Steps:
        if not (self.failure or self.has_ended):
            self.counted = None
            yield self
        if self.failure:
            raise self.failure
        if self.has_ended and not self.steps_taken:
            raise Refusal("crash", "the script ended before its first step")
        if self.has_ended:
            raise Ended

    def is_last_step(self) -> bool:
        return bool(self.kind == "run")

    def clock(self) -> float:
        """It stands still outside the parts that count."""
        return self.in_parts + time.perf_counter() - self.mark if self.parts or self.has_phases else self.in_parts

    def observe(self, closely: bool = False) -> Message:
        seen = super().observe(closely)
        seen["facts"].update(between=self.between, passes=self.length or None, has_ended=self.has_ended or None)
        return dict(seen, times=self.times)

    # The script's side.

    def run(self) -> None:
        marks = "marked" if self.plan["marked"] else "" if self.has_phases else "statements"
        left = self.plan.get("within", ()) if self.ending == "leave" else ()
        self.program.prepare(self.plan["loop"], marks, left)
        self.resumed = time.perf_counter()
        self.program.run()
        if self.is_free:
            return
        if os.getpid() != self.where[0]:  # a child that it has forked
            leave(0)
        with self.part("exit") if marks == "statements" else contextlib.ExitStack():
            if self.ending == "kill":  # this stands in for the interpreter's exit
                atexit._run_exitfuncs()
                if self.keeps_values:  # a file that it has left open is written out
                    vars(self.program.main).clear()
            self.synchronize()
        if self.has_phases:
            self.times["run"] = self.in_marks if self.plan["marked"] else self._elapsed()
        if self.has_begun:
            if not self.has_phases:
                self._lap("")
            self._cut(step=not self.has_phases, goes_on=False)
        self.has_ended = True

    def _begin(self) -> None:
        self.has_begun = True
        self.apply_setting()
        self.phases, self.is_stepping = {}, True
        if self.has_phases:
            self.synchronize()
            self.times["before"] = self._elapsed()
        self._pause()

    def _elapsed(self) -> float:
        return self.spent + time.perf_counter() - self.resumed

    def _lap(self, name: str) -> None:
        # What a run does not time itself is one stretch, with one wait for the card at its end.
        if self.has_phases or self.plan["marked"] or self.by_phase:
            self.end_phase()
        now = time.perf_counter()
        if name:
            self.phases[name] = self.phases.get(name, 0.0) + now - self.mark
            self.in_parts += now - self.mark
        else:
            self.outside += now - self.mark
        self.mark = now

    def _cut(self, step: bool, goes_on: bool = True) -> None:
        """Ends a stretch, which was a step or lay between two."""
        had_phases = bool(self.phases)
        if self.has_phases:
            self._lap("other" if self.has_trained else "forward")
        # One rank may evaluate for all, or run out of data first.
        ranks = of_all([step, goes_on, self.outside, self.phases])
        self.outside, self.phases = max(told[2] for told in ranks), in_all_ranks([told[3] for told in ranks])
        step, seconds = all(told[0] for told in ranks), sum(self.phases.values())
        self.has_ended |= goes_on and not all(told[1] for told in ranks)
        between = self.outside if self.kind == "run" and self.plan["marked"] else None if step else seconds
        if self.runs_ahead and self.kind == "loop" and not step:
            # It may only have waited for the steps' work, and telling that would take a wait of our own.
            self.owed, between = self.owed + seconds, None
        if between is not None and len(self.between) < MOST_BETWEEN:
            self.between.append(between)
        self.counted = between if self.times_between else seconds if step else None
        is_told = self.has_phases or self.plan["marked"] or self.by_phase or not self.has_queue()
        self.last_phases = self.phases if had_phases and is_told and not self.times_between else {}
        self.phases, self.outside, self.is_stepping = {}, 0.0, goes_on
        self._pause()

    def _pause(self) -> None:
        self.spent = self._elapsed()
        self.hand_over()
        self.loss = None
        self.mark = self.resumed = time.perf_counter()

    def _end_step(self) -> None:
        """One that held an evaluation is none, unless the one before did too: then that is how steps are here."""
        evaluates = self.evaluates or 0 < self.usual_batches < self.batches - 1
        is_step = self.evaluated or not evaluates
        self.usual_batches = max(self.usual_batches, self.batches * is_step)
        self.evaluates, self.evaluated, self.batches, self.passes = False, evaluates, 0, 0
        if not is_step:
            self.synchronize()
        self._cut(is_step)

    def imported(self) -> None:
        super().imported()
        self.spent, self.mark = 0.0, time.perf_counter()
        self.resumed = self.mark

    def switch(self, place: str) -> None:
        if not self.has_phases:
            self._lap(self.parts[-1] if self.parts else "")
            if not self.has_begun:
                self._begin()
        elif len(self.parts) == (0 if place else 1):
            self.synchronize()
            self.in_marks, self.entered = (
                self.in_marks + (0.0 if place else self._elapsed() - self.entered),
                self._elapsed(),
            )

    def repeat(self, place: str, run: Callable[[int], None]) -> None:
        times = (*self.plan["counts"][self.statements :], 1)[0]
        self.statements += 1
        while True:
            with self.part(place):
                run(times)
            if self.kind != "statement":
                return
            self.met = {}
            self._cut(step=True)

    def read(self, place: str) -> None:
        if self.parts and self.is_here():
            self._lap(self.numbered("until:" + place))

    def enter_loop(self) -> None:
        if not self.has_begun:
            self.length = length_of(self.program.loop, sys._getframe(1))
        self.is_entering = self.every == 1 or not self.has_begun

    def next_pass(self) -> None:
        self.passes += self.kind == "loop" and not self.is_entering
        if not (self.is_entering or self.passes >= self.every) or not self.is_here():
            return
        is_entering, self.is_entering = self.is_entering, False
        if not self.has_begun:
            self._begin()
        elif self.kind == "loop":
            self.passes = 0
            self._cut(step=not is_entering)

    def arrives(self, place: str) -> None:
        self.arrived.add(place)

    def leaves(self, place: str) -> bool:
        """Once it is free, each loop round the steps ends with the pass that it is in."""
        is_first = place in self.arrived
        self.arrived.discard(place)
        return self.is_free and not is_first

    @contextmanager
    def leavable(self) -> Iterator[None]:
        self.can_be_left = True
        with contextlib.suppress(Left):
            yield
        self.can_be_left = False

    def before(self, event: str, subject: Any) -> None:
        super().before(event, subject)
        is_first = event == "backward" or (event == "data" and self.has_optimizer and not self.plan["loop"])
        if self.kind == "optimizer" and not self.has_begun and is_first and not PEERS:
            self._begin()
        if event == "backward":
            self.has_trained = True
            self.loss = subject if self.loss is None and getattr(subject, "shape", None) == () else self.loss
        if event == "evaluation":
            if self.runs_ahead and self.kind == "optimizer" and not (self.evaluates or self.evaluated):
                self.owed += Runner.drain(self)  # the steps' stretch ends here
            self.evaluates = True
        elif self.has_phases and self.has_begun:
            self._lap("forward" if event == "backward" or not self.has_trained else "other")

    def after(self, event: str, subject: Any) -> None:
        self.has_optimizer |= event == "made"
        if PEERS and event == self.kind == "optimizer" and not self.has_begun:
            # Any earlier, a stage of a pipeline would be paused while another waits for it.
            loss = self.loss
            self._begin()
            self.loss = loss
            return
        if event in ("made", "evaluation") or not (self.has_phases and self.has_begun):
            return
        self._lap("data" if event == "loader" else event)
        self.batches += event == "data"
        if event == "optimizer" and self.kind == "optimizer":
            self.passes += 1
            if self.passes >= self.every:
                self._end_step()
                if self.is_free and self.can_be_left:
                    raise Left
