"""Where a benchmark's time goes. Each instrument gets steps of its own, so that none disturbs another."""

import cProfile
import sys
import time
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable, Dict, List, Set

Message = Dict[str, Any]
Sibling = Callable[[str], Any]

FIRST_STEPS = 8
SECONDS = 1.0  # for each instrument, which takes at least one step
MOST_REPEATS = 5
MOST_NODES = 40_000  # torch's profiler takes minutes over a larger graph
MOST_FUNCTIONS = 300
CONVOLUTIONS = [f"conv{kind}{dimensions}d" for kind in ("", "_transpose") for dimensions in (1, 2, 3)]


class Profiler:
    """Takes over a runner that has not stepped yet. The host asks for one instrument at a time."""

    def __init__(self, runner: Any, sibling: Sibling, on_gpu: Callable[[], Any]) -> None:
        self.runner, self.sibling, self.on_gpu = runner, sibling, on_gpu
        self.nodes = 0
        self.step = 0.0

    def _step(self) -> float:
        return float(self.runner.timed_step({}))

    def _repeated(self, take: Callable[[], Any], least: int = 1, most: int = MOST_REPEATS) -> List[Any]:
        deadline, taken = time.perf_counter() + SECONDS, [take() for _ in range(least)]
        while len(taken) < most and time.perf_counter() < deadline:
            taken.append(take())
        return taken

    def steps(self) -> Message:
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

        def step() -> Message:
            nonlocal began
            phases: Dict[str, float] = {}
            passes.update(forward=0.0, backward=0.0)
            began = time.perf_counter()
            return {"seconds": self.runner.timed_step(phases), "phases": phases, **passes}

        with ExitStack() as undo:
            for name in ("backward", "grad") if "torch" in sys.modules else ():
                self.sibling("graph").replaced(undo, sys.modules["torch"].autograd, name, backward)
            first = [step()] + self._repeated(step, 2, FIRST_STEPS - 1)
            cycles = self._repeated(lambda: [step() for _ in range(self.runner.cycle)], 2, 1000)
        self.step = first[-1]["seconds"]
        return {"first": first, "later": [taken for cycle in cycles for taken in cycle]}

    def shapes(self) -> Message:
        """Each convolution whose shape is new is run twice. What the first run takes longer went into planning."""
        torch, graph = sys.modules["torch"], self.sibling("graph")
        seen: Set[Any] = set()
        steps: List[Message] = []

        def timed(call: Callable[[], Any]) -> Any:
            self.runner.synchronize()
            start = time.perf_counter()
            result = call()
            self.runner.synchronize()
            return result, time.perf_counter() - start

        def convolve(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
            call, row = partial(original, *arguments, **named), steps[-1]
            shapes = tuple(tuple(given.shape) for given in arguments if torch.is_tensor(given))
            if not shapes or shapes in seen:
                return call()
            seen.add(shapes)
            result, first = timed(call)
            row["first"], row["again"] = row["first"] + first, row["again"] + timed(call)[1]
            row.setdefault("shape", list(shapes[0]))
            row.setdefault("line", graph.calling_line())
            return result

        def step() -> None:
            steps.append({"first": 0.0, "again": 0.0})
            self._step()

        with ExitStack() as undo:
            for name in CONVOLUTIONS:
                graph.replaced(undo, torch.nn.functional, name, convolve)
            for _ in range(self.runner.cycle):  # these only show which shapes are known
                step()
            if seen:
                self._repeated(step, 4, 12)
        return {"steps": steps[self.runner.cycle :]}

    def graph(self) -> Message:
        synchronize = self.runner.synchronize if self.on_gpu() else lambda: None
        taken = self._repeated(partial(self.sibling("graph").record, self._step, synchronize))
        rows = min(taken, key=lambda rows: sum(row["seconds"] for row in rows))
        self.nodes = sum(row["count"] for row in rows)
        return {"nodes": rows}

    def operators(self) -> Message:
        if self.nodes > MOST_NODES:
            raise RuntimeError(f"torch's profiler was left out, because the graph has over {MOST_NODES:,} nodes")
        seconds: List[float] = []
        record = partial(self.sibling("operators").record, lambda: seconds.append(self._step()), bool(self.on_gpu()))
        taken = self._repeated(record, 1 if self.nodes > 1000 else 4 if self.step < SECONDS else 2)
        # The first step under a profiler also pays for starting it.
        return {"steps": taken[1:] or taken, "seconds": seconds[1:] or seconds}

    def functions(self) -> Message:
        profile = cProfile.Profile(time.perf_counter)
        steps = profile.runcall(self.runner.burst, SECONDS)["steps"]
        rows = []
        for entry in sorted(profile.getstats(), key=lambda entry: -entry.inlinetime)[:MOST_FUNCTIONS]:
            code = entry.code
            file, name = ("", code) if isinstance(code, str) else (code.co_filename, code.co_name)
            rows.append(
                {"file": file, "name": name, "calls": entry.callcount / steps, "seconds": entry.inlinetime / steps}
            )
        return {"functions": rows}
