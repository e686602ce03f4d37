"""Where a benchmark's time goes. Each instrument gets steps of its own, so that none disturbs another."""

import cProfile
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Callable, Dict, Iterator, List, Set

from .lines import by_line
from .worker import Ended, Message, Steps, now_for_all, of_all, sibling, torch_on_gpu

Instrument = Callable[[Message], Any]  # a context round one step, which puts what it finds into the message

FIRST_STEPS = 8
SECONDS = 1.0  # for each instrument, which takes at least one step
MOST_REPEATS = 5
MOST_NODES = 40_000  # torch's profiler takes minutes over a larger graph
MOST_FUNCTIONS = 300
CONVOLUTIONS = [f"conv{kind}{dimensions}d" for kind in ("", "_transpose") for dimensions in (1, 2, 3)]


class Profiler:
    """Takes over a runner that has not stepped yet. The host asks for one instrument at a time. With `once`, it gets
    only the first step."""

    def __init__(self, runner: Any, once: bool) -> None:
        self.runner, self.once = runner, once
        self.nodes = 0
        self.step = 0.0

    def _under(self, instrument: Instrument) -> Steps:
        while True:
            yield from self.runner.ready()
            found: Message = {"phases": {}}
            with instrument(found):
                found["seconds"] = yield from self.runner.attempt(found["phases"])
            if found["seconds"] is not None:
                return found

    def _repeated(self, instrument: Instrument, least: int = 1, most: int = MOST_REPEATS, cycle: int = 1) -> Steps:
        deadline, taken = now_for_all() + SECONDS, [(yield from self._under(instrument))]
        with suppress(Ended):
            while not self.once and (
                len(taken) % cycle or len(taken) < least * cycle or (len(taken) < most and now_for_all() < deadline)
            ):
                taken.append((yield from self._under(instrument)))
        return taken

    def steps(self) -> Steps:
        """The first ones singly, then the mean of later ones. Backward is timed also where it is no named phase."""
        passes = {"forward": 0.0, "backward": 0.0}
        began, is_inside = 0.0, False

        def backward(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
            nonlocal began, is_inside
            if is_inside:  # checkpointing runs backward passes within one
                return original(*arguments, **named)
            self.runner.synchronize()
            start, is_inside = time.perf_counter(), True
            try:
                result = original(*arguments, **named)
            finally:
                is_inside = False
            self.runner.synchronize()
            passes["forward"] += start - began
            began = time.perf_counter()
            passes["backward"] += began - start
            return result

        @contextmanager
        def step(found: Message) -> Iterator[None]:
            nonlocal began
            passes.update(forward=0.0, backward=0.0)
            began = time.perf_counter()
            yield
            found.update(passes)

        later: List[Message] = []
        with ExitStack() as undo:
            for name in ("backward", "grad") if "torch" in sys.modules else ():
                sibling("graph").replaced(undo, sys.modules["torch"].autograd, name, backward)
            first = yield from self._repeated(step, 3, FIRST_STEPS)
            with suppress(Ended):
                later += (
                    []
                    if self.once
                    else (yield from self._repeated(step, 2, 1000 * self.runner.cycle, self.runner.cycle))
                )
        self.step = first[-1]["seconds"]
        return {"first": first, "later": later or first[1:] or first}

    def shapes(self) -> Steps:
        """Each convolution whose shape is new is run twice. What the first run takes longer went into planning."""
        torch, graph = sys.modules["torch"], sibling("graph")
        seen: Set[Any] = set()
        row: Message = {}

        def timed(call: Callable[[], Any]) -> Any:
            self.runner.synchronize()
            start = time.perf_counter()
            result = call()
            self.runner.synchronize()
            return result, time.perf_counter() - start

        def convolve(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
            call = partial(original, *arguments, **named)
            shapes = tuple(tuple(given.shape) for given in arguments if torch.is_tensor(given))
            if not shapes or shapes in seen:
                return call()
            seen.add(shapes)
            result, first = timed(call)
            row["first"], row["again"] = row["first"] + first, row["again"] + timed(call)[1]
            row.setdefault("shape", list(shapes[0]))
            row.setdefault("line", graph.calling_line())
            return result

        @contextmanager
        def step(found: Message) -> Iterator[None]:
            nonlocal row
            row = found
            row.update(first=0.0, again=0.0)
            yield

        with ExitStack() as undo:
            for name in CONVOLUTIONS:
                graph.replaced(undo, torch.nn.functional, name, convolve)
            for _ in range(self.runner.cycle):  # these only show which shapes are known
                yield from self._under(step)
            return {"steps": (yield from self._repeated(step, 4, 12)) if any(of_all(bool(seen))) else []}

    def graph(self) -> Steps:
        synchronize = self.runner.synchronize if torch_on_gpu() else lambda: None
        taken = yield from self._repeated(partial(sibling("graph").recording, synchronize))
        rows = min((found["nodes"] for found in taken), key=lambda rows: sum(row["seconds"] for row in rows))
        self.nodes = max(of_all(sum(row["count"] for row in rows)))
        return {"nodes": rows}

    def operators(self) -> Steps:
        if self.nodes > MOST_NODES:
            raise RuntimeError(f"torch's profiler was left out, because the graph has over {MOST_NODES:,} nodes")
        recording = partial(sibling("operators").recording, bool(torch_on_gpu()))
        taken = yield from self._repeated(recording, 1 if self.nodes > 1000 else 4 if self.step < SECONDS else 2)
        taken = taken[1:] or taken  # the first step under a profiler also pays for starting it
        return {"steps": [found["events"] for found in taken], "seconds": [found["seconds"] for found in taken]}

    def functions(self) -> Steps:
        profile = cProfile.Profile(self.runner.clock)

        @contextmanager
        def step(_found: Message) -> Iterator[None]:
            profile.enable()
            try:
                yield
            finally:
                profile.disable()

        cycle, rows = self.runner.cycle, []
        steps = len((yield from self._repeated(step, 1, 100_000 * cycle, cycle)))
        for entry in sorted(profile.getstats(), key=lambda entry: -entry.inlinetime)[:MOST_FUNCTIONS]:
            code = entry.code
            file, name = ("", code) if isinstance(code, str) else (code.co_filename, code.co_name)
            rows.append(
                {"file": file, "name": name, "calls": entry.callcount / steps, "seconds": entry.inlinetime / steps}
            )
        return {"functions": rows}

    def lines(self) -> Steps:
        """Of a script's own files."""

        def clock() -> float:
            self.runner.synchronize()
            return float(self.runner.clock())

        def step(found: Message) -> Any:
            return by_line(self.runner.program.own_name, clock, found.setdefault("lines", {}))

        spent: Dict[str, float] = {}
        for found in (yield from self._repeated(step)):
            for place, seconds in found["lines"].items():
                spent[place] = spent.get(place, 0.0) + seconds
        return {"lines": spent}
