"""Runs a script once, for as long as it takes to see what repeats in it. The host then chooses the step."""

import ast
import sys
import time
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

from . import rewriting
from .ahead import over_variants, work_ahead
from .lines import Lines
from .script import Hooks
from .training import has_compiled
from .worker import Message, Steps, as_number

LEAST_PASSES = 3
ENOUGH_UPDATES = 30  # of one optimizer, after which one that has hardly stepped is not waited for
LEAST_SECONDS = 0.002  # that the runs of a statement take together
MOST_MARKS = 200  # that are told


class Loop:
    def __init__(self, place: str, node: Any) -> None:
        self.place, self.node, self.last = place, node, rewriting.last_line(node)
        self.seconds = self.marked = self.followed = 0.0
        self.began: Optional[float] = None
        self.marks: List[float] = []  # the time followed until the end of each pass
        self.met: List[Any] = []  # the instructions at which the top of its body was
        self.was_in_body = False
        self.ahead = ""

    def reach(self, frame: Any) -> None:
        """A line is met again as each of its parts runs, and before Python 3.10 `while True` is never met."""
        line, top, at = frame.f_lineno, self.node.body[0].lineno, (frame.f_code, frame.f_lasti)
        if top == self.node.lineno:
            has_ended = at in self.met and at[0] is self.met[0][0]
        elif isinstance(self.node, ast.While):
            has_ended = at in self.met[:1]
        else:
            has_ended, self.was_in_body = self.was_in_body and line < top, line >= top
        self.met += [at] if line == top and at not in self.met else []
        self.marks += [self.followed] if has_ended else []

    def told(self) -> Message:
        told = {name: getattr(self, name) for name in ("place", "seconds", "marked", "followed", "began")}
        return {**told, "passes": len(self.marks), "marks": self.marks[:: 1 + len(self.marks) // MOST_MARKS]}


class Survey(Hooks):
    def __init__(self, request: Message) -> None:
        super().__init__(request)
        self.patience, self.loop_given = request["patience"], request["loop"]
        self.loops: Dict[str, List[Loop]] = {}  # by file
        self.trees: Dict[str, Any] = {}
        self.around: Dict[Any, List[Loop]] = {}  # by file and line
        self.lines = Lines(self.program.own_name, lambda: time.perf_counter(), self._spend, self._reach)
        self.seconds = self.marked = self.next_look = 0.0  # after the imports
        self.has_imported = self.is_over = self.has_trained = False
        self.optimizers: Dict[int, List[int]] = {}  # for each, the numbers of the updates that were its own
        self.seen: Set[Tuple[str, int]] = set()  # the lines that have run
        self.backwards = 0
        self.last_backward: Dict[int, int] = {}  # before each optimizer last stepped
        self.found: Message = {"updates": 0, "counts": [], "parts": [], "ended": False, "loss": None}

    def report(self) -> Steps:
        yield self
        if self.failure:
            raise self.failure
        return self.found

    def run(self) -> None:
        self.program.prepare(self.loop_given, "marked")
        own = (file for file in self.program.trees if self.program.own_name(file))
        self.found["reads_clock"] = any(rewriting.mark_readings(self.program.tree(file), str) for file in own)
        with self.lines:
            self.program.run()
        self._sum_up(ended=True, lasts=self.seconds)

    def _sum_up(self, **more: Any) -> None:
        self.is_over = True
        gaps = [sorted(b - a for a, b in zip(own, own[1:])) for own in self.optimizers.values() if own[1:]]
        loops = [loop.told() for own in self.loops.values() for loop in own if loop.marks]
        self.found.update(seconds=self.seconds, marked=self.marked, loops=loops, trains=self.has_trained, **more)
        self.found["period"] = max((own[len(own) // 2] for own in gaps), default=1)

    def _stop(self, **more: Any) -> None:
        self.lines.__exit__()
        # A loop over sizes or methods has other work in each pass, so it is never left early.
        around = [(loop.place, not over_variants(loop.node, self.trees)) for loop in self._running()]
        self._sum_up(around=around, **more)
        while True:
            self.hand_over()

    def _loops_at(self, file: str, line: int) -> List[Loop]:
        if (file, line) not in self.around:
            if file not in self.loops:
                try:
                    tree = self.trees[file] = self.program.tree(file)
                except (SyntaxError, ValueError):  # such as a template, which was compiled under its file's name
                    tree = ast.parse("")
                nodes = (node for node in ast.walk(tree) if isinstance(node, rewriting.LOOPS))
                self.loops[file] = [Loop(self.program.place(file, node.lineno), node) for node in nodes]
            self.around[file, line] = [
                loop for loop in self.loops[file] if loop.node.lineno <= (line or 0) <= loop.last
            ]
        return self.around[file, line]

    def _running(self) -> List[Loop]:
        """Outermost first."""
        return list(dict.fromkeys(loop for place in self.lines.stack for loop in self._loops_at(*place)))

    def _spend(self, _stack: Any, seconds: float, is_followed: bool) -> None:
        if self.has_imported:
            for loop in self._running():
                loop.began = self.seconds if loop.began is None else loop.began
                loop.seconds += seconds
                loop.marked += seconds * bool(self.parts)
                loop.followed += seconds * is_followed
            self.seconds += seconds
            self.marked += seconds * bool(self.parts)

    def _reach(self, frame: Any) -> None:
        self.seen.add((frame.f_code.co_filename, frame.f_lineno))
        for loop in self._loops_at(frame.f_code.co_filename, frame.f_lineno) if self.has_imported else ():
            loop.reach(frame)
        if self.seconds > max(self.next_look, self.patience / 6) and not self.loop_given and self.is_here():
            self.next_look = self.seconds + self.patience / 30
            self._consider_stopping()

    def _consider_stopping(self) -> None:
        """The more there is to come, the longer it waits for that."""
        loops = [loop for loop in self._running() if len(loop.marks) >= LEAST_PASSES]
        ahead, more = self._work_ahead(loops=True) if loops else ("", "")
        for loop in loops:  # the same loop may then go round for other work
            loop.ahead = ahead = ahead or loop.ahead
        finished = [place for place in self.found["parts"] if not any(own.startswith(place) for own in self.parts)]
        others = [place for place, _ in self.found["counts"]] + finished * bool(self.parts or self.found["parts"][1:])
        ahead, lasts = ahead or "".join(others[:1]), self._foreseen()
        # An update within compiled code is never heard of.
        awaits_update = self.optimizers and self.has_trained and self.found["updates"] < 2 and not has_compiled()
        waits = 4 if awaits_update or (ahead and lasts < 4 * self.patience) else 1 if more and not lasts else 0
        if loops and self.seconds > waits * self.patience:
            self._stop(running=[loop.place for loop in loops], ahead=ahead, more=more, lasts=lasts)

    def _foreseen(self) -> float:
        """The seconds by which the running loops will have ended, or 0 if their lengths do not tell."""
        passes, outermost = 1, None
        for frame in self.lines.own_frames(sys._getframe()):
            for loop in self._loops_at(frame.f_code.co_filename, frame.f_lineno):
                passes, outermost = passes * rewriting.length_of(loop.node, frame), outermost or loop
                if passes and loop.marks:
                    return (outermost.began or 0.0) + passes * loop.marks[-1] / len(loop.marks)
        return 0.0

    def _work_ahead(self, loops: bool) -> Tuple[str, str]:
        cells = list(self.program.cells)
        stack = [place for place in self.lines.stack if place[0] in self.trees]
        later = [(name, 0) for name in cells[cells.index(stack[0][0]) + 1 :]] if stack and stack[0][0] in cells else []
        timed = next((f"{name}:1" for name, _ in later if self.program.cells[name]["timed"]), "")
        varied = next(
            (
                loop.place
                for loop in self._running()
                if len(loop.marks) < LEAST_PASSES and over_variants(loop.node, self.trees)
            ),
            "",
        )
        trees = {**{name: self.program.tree(name) for name, _ in later}, **self.trees}
        work, more = work_ahead(trees, stack[::-1] + later, loops, self.seen)
        return (work and self.program.place(*work)) or timed or varied, (more and self.program.place(*more)) or ""

    def imported(self) -> None:
        super().imported()
        self.lines.mark, self.has_imported = time.perf_counter(), not self.is_over

    def switch(self, place: str) -> None:
        if not self.is_over:
            self.lines.credit()
            self.found["parts"] += [place] if place and place not in self.found["parts"] else []

    def repeat(self, place: str, run: Callable[[int], None]) -> None:
        if self.is_over:
            run(1)
            return
        self.lines.__exit__()
        self.is_over, times = True, 1  # what the statement does is no step of its own
        run(1)
        while True:
            started = time.perf_counter()
            run(times)
            if time.perf_counter() - started >= LEAST_SECONDS or times >= 10**6:
                break
            times *= 10
        self.is_over = False
        self.found["counts"].append([place, times])
        self.lines.__enter__()

    def enter_loop(self) -> None:
        pass

    def next_pass(self) -> None:
        self.found["passes"] = self.found.get("passes", 0) + (not self.is_over)
        given = [loop for loop in self._running() if len(loop.marks) >= LEAST_PASSES] if not self.is_over else []
        if given and given[-1].followed > 0.05 and self.found["passes"] > LEAST_PASSES and self.is_here():
            self._stop(running=[given[-1].place], ahead="")

    def before(self, event: str, subject: Any) -> None:
        super().before(event, subject)
        self.backwards += 1 if event == "backward" else 0
        if event == "backward" and not self.has_trained:
            self.has_trained, self.found["loss"] = True, as_number(subject)

    def after(self, event: str, subject: Any) -> None:
        if self.is_over or event not in ("made", "optimizer") or "--stmt" in self.program.cells:
            return
        own, found = self.optimizers.setdefault(id(subject), []), self.found
        if event == "made":
            return
        found["last_update"] = self.seconds
        if not found["updates"]:
            file, line = self.lines.stack[-1] if self.lines.stack else ("", 0)
            found.update(first_update=self.seconds, place=self.program.place(file, line) if file else "", names=[])
            found["loop"] = "".join(loop.place for loop in self._running()[-1:])
        # ZeRO steps its optimizer once for each group of parameters, and all of that is one update.
        is_new = not self.backwards or self.last_backward.get(id(subject)) != self.backwards
        self.last_backward[id(subject)] = self.backwards
        own += [found["updates"]] if is_new else []
        found["updates"] += 1
        found["names"] += [type(subject).__name__] if is_new and len(own) == 1 else []
        counts = list(map(len, self.optimizers.values()))
        self.lines.credit()
        is_slow = min(counts) >= 2 and self.seconds - found["first_update"] > 1
        if (min(counts) >= LEAST_PASSES or max(counts) >= ENOUGH_UPDATES or is_slow) and not self.loop_given:
            # Updates that are about to end may be a warm-up, as before a CUDA graph is captured.
            lasts = self._foreseen()
            if not 0 < lasts < self.seconds + self.patience / 30:
                ahead, more = self._work_ahead(loops=False)
                self._stop(running=[], ahead=ahead, more=more, lasts=lasts)
