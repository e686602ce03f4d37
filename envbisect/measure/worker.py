"""The host's end of a probe process."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from envbisect import probe
from envbisect.errors import BadInput, excerpt
from envbisect.experiment.metric import BETWEEN, PHASE
from envbisect.experiment.protocol import Counted, Reference, Turns, Untimed, takes_turns
from envbisect.experiment.reach import TO_FINISH
from envbisect.experiment.references import LEAST_SECONDS, SHORT_JOB
from envbisect.experiment.sample import Turn
from envbisect.experiment.stepping import Stepping
from envbisect.masking import remember
from envbisect.measure import procfs
from envbisect.measure.script import Script
from envbisect.measure.trial import Trial
from envbisect.measure.workload import Stepped, no_step
from envbisect.model.lock import PYTHON
from envbisect.runtimes.process import Process, describe_exit

BURST_SECONDS = 0.1
WARM_UP_SECONDS = 10.0  # after the first step, which may take any time. Also the longest turn on a GPU.
WARM_UP_BURSTS, LEAST_STEPS = 12, 5  # two slow steps may well be alike
SETTLED_WITHIN = 1.12
STRETCH_SECONDS = 1.0  # after which a long turn is heard from
QUEUED_STEPS = 40  # of a turn: a queue that starts empty and is waited for adds up to one step
PROFILE_SECONDS = 0.35
EXIT_SECONDS = 30.0  # for a benchmark or a statement, which has no work left by then

_PROBE = Path(probe.__file__).with_name("worker.py")


class WorkerFailed(Exception):
    """The reason is on the trial."""


def _joined(turns: Sequence[Turn]) -> Turn:
    names = dict.fromkeys(name for turn in turns for name in turn.phases)
    phases = {name: sum(turn.phases.get(name, 0.0) for turn in turns) for name in names}
    return Turn(sum(turn.steps for turn in turns), sum(turn.seconds for turn in turns), phases)


def has_settled(step_times: Sequence[float]) -> bool:
    """Whether the mean step times of the windows after the first step have stopped falling."""
    if len(step_times) < 2:
        return False
    still_falling = step_times[-1] * SETTLED_WITHIN < min(step_times[:-1])
    # A compiler that starts on the second or third step makes a window slower, and the next one is the fast one.
    just_rose = step_times[-1] > step_times[-2] * SETTLED_WITHIN and len(step_times) < 4
    return not (still_falling or just_rose)


class Worker:
    """While others take their turns the process is stopped, because an idle thread pool spins."""

    def __init__(self, trial: Trial, benchmark: Stepped, device: str) -> None:
        self.trial, self.protocol, self.benchmark, self.device = trial, trial.protocol, benchmark, device
        launcher = [str(_PROBE.with_name("ranks.py")), str(benchmark.ranks)] * bool(benchmark.ranks)
        self.process: Process = trial.start([str(trial.prefix.python), *launcher, str(_PROBE)])
        self.cycle = 1
        self._loading_since = self._spent_on_warming = 0.0
        self.windows: list[Turn] = []  # of the warm-up, after the first step
        self.first: list[Turn] = []
        self.aside = 0.0  # seconds of a script's that were no steps, since its warm-up
        self.has_ended = self.has_queue = self._is_waiting = False
        self._pauses = takes_turns(self.protocol)

    @property
    def seconds(self) -> float:
        return sum(turn.seconds for turn in self.trial.turns) + self.aside

    @property
    def steps(self) -> int:
        return sum(turn.steps for turn in self.trial.turns)

    @property
    def _stepping(self) -> Stepping | None:
        return self.benchmark.stepping if isinstance(self.benchmark, Script) else None

    def begin_loading(self, **more: bool | str) -> None:
        self._receive("startup")
        self._loading_since = time.perf_counter()
        self._send(
            do="load",
            device=self.device,
            by_phase=self.trial.by_phase,
            seeded=self.trial.is_seeded,
            **more,
            **self.benchmark.request(self.trial.view.seen),
        )

    def run_plainly(self, protocol: Untimed, keeps_values: bool, layers: bool = False) -> list[str]:
        """Returns the lines of what its steps have returned."""
        self.begin_loading(values=keeps_values, layers=layers, ending=protocol.ending)
        self.finish_loading()
        limit = max(protocol.within, self.benchmark.timeout) if protocol.within else math.inf
        deadline = time.monotonic() + limit
        self._send(do="run", steps=protocol.steps, seconds=self._patience(protocol.seconds))
        while (told := self._read("step", STRETCH_SECONDS))["more"]:
            self.trial.note(all_steps=told["steps"])
            if time.monotonic() > deadline:
                self.trial.fail(f"the script did not finish within {limit:g} s", "timed-out")
                raise WorkerFailed
        self.trial.note(is_cut=told["is_cut"])
        self._observe()
        is_over = not isinstance(self.benchmark, Script) or self.trial.seen.has_ended
        if protocol.ending == "leave" or (protocol.ending == "exit" and is_over):
            self._await_exit()
        return list(told["returned"])

    def _patience(self, seconds: float) -> float:
        """A script gets longer, unless its loops show that it would not end then either."""
        return TO_FINISH * seconds if self._stepping and self._stepping.lasts <= TO_FINISH * seconds else seconds

    def _await_exit(self) -> None:
        """Through exit handlers, threads and destructors, and whatever a script has left to do."""
        has_work = isinstance(self.benchmark, Script) and not self.benchmark.is_statement
        limit = min(self.benchmark.timeout, self.trial.block.step_limit or math.inf)
        limit = limit if has_work else min(limit, EXIT_SECONDS)
        is_done = self.trial.seen.has_ended or not isinstance(self.benchmark, Script)
        self._send(do="exit")
        if (status := self.process.wait(limit)) is None:
            self.trial.fail(f"the process did not exit within {limit:g} s of its last step", "timed-out")
        elif status:
            self._note_death(status, " on its way out" if status < 0 and is_done else "")
        self.trial.note(failed_at_exit=status != 0 or None)

    def _note_death(self, status: int | None, when: str = "") -> None:
        self.trial.fail(f"the process {describe_exit(status)}{when}\n{excerpt(self.process.output(), 4)}".rstrip())

    def layers(self) -> Any:
        return self._ask("report", do="layers")["layers"]

    def survey(self, patience: float) -> Any:
        assert isinstance(self.benchmark, Script)
        self._receive("startup")
        terms = {"patience": patience, "loop": self.benchmark.loop, "seeded": self.trial.is_seeded}
        terms["ending"] = "kill" if self.trial.is_timed else "exit"
        return self._ask(
            "survey", do="survey", device=self.device, **terms, **self.benchmark.request(self.trial.view.seen)
        )

    def finish_loading(self) -> None:
        self.cycle = self._reply("startup")["cycle"]
        self.trial.metrics["startup"] = time.perf_counter() - self._loading_since

    def take_first_step(self) -> None:
        self.first = [self._burst(0)]
        self.trial.metrics["first-step"] = self.first[0].seconds
        self._note_memory()

    def warm_up(self) -> None:
        self.take_first_step()
        match self.protocol:
            case Turns(warm_up=seconds):
                if seconds:
                    self._warm(seconds)
                while not self._is_warm():
                    self._warm(BURST_SECONDS)
                paces = [window.step for window in self.windows]
                self.trial.note(settled=len(paces) < 2 or has_settled(paces) or self.has_ended)
                if self._may_end_in_its_turns and self._is_worth_profiling(min(paces, default=math.inf)):
                    self.find_hot_packages()
                    if not self._is_waiting:
                        self._reply("profile")
            case Counted(skip=skip, warm_up=seconds):
                self._warm(seconds, skip)
        family = self._note_memory()
        self.aside, self._spent_on_warming = 0.0, procfs.cpu_seconds(family)

    @property
    def _may_end_in_its_turns(self) -> bool:
        return bool(self._stepping and 0 < self._stepping.lasts < SHORT_JOB)

    def _is_worth_profiling(self, step: float) -> bool:
        is_wanted = self.trial.block.inspect and not self.trial.hot
        return is_wanted and not self.has_ended and step * self.cycle < WARM_UP_SECONDS

    def _is_warm(self) -> bool:
        windows, spent = self.windows, sum(window.seconds for window in self.windows)
        has_begun = sum(window.steps for window in windows) >= LEAST_STEPS or spent >= LEAST_SECONDS
        is_settled = has_begun and has_settled([window.step for window in windows])
        return self.has_ended or is_settled or len(windows) >= WARM_UP_BURSTS or spent >= WARM_UP_SECONDS

    def _warm(self, seconds: float, steps: int = 0) -> None:
        window = self._burst(seconds, steps)
        self.windows += [window] if window.steps else []
        self.trial.metrics["warm-up"] = self.trial.metrics["first-step"] + sum(w.seconds for w in self.windows)

    def take_turn(self) -> None:
        protocol = self.protocol
        assert isinstance(protocol, Turns | Counted)
        least = QUEUED_STEPS if self.has_queue else 0
        if isinstance(protocol, Counted):
            turn = self._burst(0, min(protocol.steps - self.steps, max(least, -(-protocol.steps // protocol.rounds))))
        else:
            turn = self._burst(BURST_SECONDS, least, at_most=WARM_UP_SECONDS)
        self.trial.turns += [turn] if turn.steps else []

    def run_unpaused(self, seconds: float, steps: int = 0) -> None:
        """As a reference: for so long, or with `steps` no further than those. What came before a crash is kept."""
        stretch, room = max(BURST_SECONDS, seconds / 300), procfs.available_memory() / 3  # it may leak
        least, at_most = (0.0, seconds) if steps else (seconds, 0.0)
        self._send(
            do="step", seconds=least, steps=steps or LEAST_STEPS + 1, stretch=stretch, room=room, at_most=at_most
        )
        self._follow(self.trial.turns, seconds if self.has_queue else stretch)

    def _burst(self, seconds: float, steps: int = 0, at_most: float = 0.0) -> Turn:
        self._send(do="step", seconds=seconds, steps=steps, stretch=STRETCH_SECONDS, at_most=at_most)
        # With a queue, it is not heard from until the end.
        foreseen = seconds + 2 * steps * (self.windows or self.first)[-1].step if self.has_queue else 0.0
        stretches = self._follow([], STRETCH_SECONDS + min(foreseen, at_most or math.inf))
        self._stop()
        return _joined(stretches)

    def _follow(self, stretches: list[Turn], seconds: float) -> list[Turn]:
        while True:
            told = self._read("step", seconds if "first-step" in self.trial.metrics else 0)
            stretches += [Turn(told["steps"], told["seconds"], told["phases"], told["peaks"])] if told["steps"] else []
            self.has_ended, self.has_queue = self.has_ended or "ended" in told, told["queue"]
            self.aside += told["aside"] if isinstance(self.benchmark, Script) else 0.0
            if not told["more"]:
                return stretches

    def _note_memory(self) -> list[int]:
        self.trial.metrics["memory"] = procfs.peak_memory(family := self.process.family())
        return family

    def finish(self) -> None:
        """A script that ended before its turns is timed by the last steps that it took."""
        trial = self.trial
        whole = phased = _joined(trial.turns or self.windows[-2:] or self.first)
        trial.metrics["step"] = whole.step
        if isinstance(self.benchmark, Script):
            trial.metrics |= {"aside": self.aside} | ({BETWEEN: whole.step} if self.benchmark.times_between else {})
        if trial.turns:
            spent = procfs.cpu_seconds(self.process.family()) - self._spent_on_warming
            trial.note(busy_cores=round(spent / max(self.seconds, 1e-9), 2))
        self._observe()
        trial.note(steps=whole.steps)
        if self.has_queue and self.first[0].phases and isinstance(self.protocol, Turns | Counted):
            told = self._ask("step", do="phases", seconds=BURST_SECONDS)  # they take waits, and so a pass of their own
            phased = Turn(told["steps"], told["seconds"], told["phases"]) if told["steps"] else whole
        trial.metrics |= {PHASE + name: seconds / phased.steps for name, seconds in phased.phases.items()}
        if self._is_worth_profiling(trial.metrics["step"]):
            self.find_hot_packages()

    def _observe(self) -> None:
        trial, seen = self.trial, self._ask("report", do="observe", closely=self.trial.block.inspect)
        family = self.process.family()
        memory = max(trial.metrics.get("memory", 0), seen["metrics"]["memory"], procfs.peak_memory(family))
        trial.metrics |= {**seen["metrics"], **seen["times"], "memory": memory}
        trial.note(**seen["facts"])
        if trial.gpu_use:
            trial.gpu_use.look(family, seen["rooms"])
        trial.files = set(seen["modules"]) | procfs.mapped_files(family)

    def find_hot_packages(self) -> None:
        """A hint for the search, so a failure here costs only the hint."""
        self._send(do="profile", seconds=PROFILE_SECONDS)
        deadline = time.monotonic() + 3 * WARM_UP_SECONDS
        native = procfs.sample_native_code(
            self.process, lambda: self.process.has_reply() or time.monotonic() > deadline
        )
        try:
            interpreted, self._is_waiting = json.loads(self.process.receive(0)).get("files", {}), True
        except (EOFError, TimeoutError):
            interpreted = {}
        self._stop()
        in_native, in_source = self.trial.shares(native), self.trial.shares(interpreted)
        self.trial.native = dict(in_native)
        in_native.pop(PYTHON, None)  # the interpreter's time belongs to the package whose source it runs
        for key in sorted(in_native.keys() | in_source.keys()):
            self.trial.hot[key] = round(max(in_native.get(key, 0.0), in_source.get(key, 0.0)), 3)

    def look(self, instrument: str, once: bool = False) -> Any:
        """What one of the probe's instruments shows."""
        shown = self._ask("profile", do="look", at=instrument, once=once, rank=self.trial.seen.rank)
        self.trial.note(rank=shown.pop("rank", None))
        return shown

    def _ask(self, stage: str, **request: Any) -> Any:
        self._send(**request)
        return self._reply(stage)

    def _send(self, **request: Any) -> None:
        self._is_waiting = False
        if self._pauses:
            self.process.resume()
        self.process.send(json.dumps(request).encode())

    def _stop(self) -> None:
        if self._pauses:
            self.process.pause()

    def close(self) -> None:
        if not (self.trial.is_timed or self.trial.output):
            self.trial.output = self.process.output()
        if self._is_waiting and isinstance(self.benchmark, Script):
            self._send(do="tidy")
            with suppress(EOFError, TimeoutError):
                self.process.receive(2 * STRETCH_SECONDS)
        self.process.close()

    def _reply(self, stage: str) -> Any:
        try:
            return self._read(stage)
        finally:
            self._stop()

    def _read(self, stage: str, grace: float = 0.0) -> Any:
        reply = json.loads(self._receive(stage, grace))
        self._is_waiting = not reply.get("more")
        for name, value in reply.pop("variables", {}).items():
            remember(name, value)
        if "error" in reply:
            if reply["kind"] == "input" and isinstance(self.benchmark, Script):
                raise BadInput(f"The script cannot be used: {reply['error']}.", "Check --loop.")
            if reply["kind"] == "no step":
                raise no_step(self.benchmark.name)
            if reply["kind"] == "input":
                raise BadInput(
                    f"The benchmark {self.benchmark.name} cannot be used: {reply['error']}.",
                    "A benchmark defines step(state), and may define setup(), whose arguments --param sets.",
                )
            self.trial.fail(reply["error"])
            self.trial.note(lacks="device" if reply["kind"] == "device" else None, all_steps=reply.get("steps"))
            raise WorkerFailed
        return reply

    def _receive(self, stage: str, grace: float = 0.0) -> bytes:
        is_limited = stage == "step"
        if is_limited and isinstance(self.benchmark, Script):  # one that loops may evaluate between two steps
            stepping = self.benchmark.stepping
            is_limited = self.trial.is_timed and stepping is not None and stepping.kind in ("run", "statement")
        limit = min(self.benchmark.timeout, (is_limited and self.trial.block.step_limit) or math.inf)
        try:
            return self.process.receive(limit * self.cycle + grace)
        except TimeoutError:
            is_first = "first-step" not in self.trial.metrics and self.trial.is_timed
            which_step = "the first step, which may include one-off work," if is_first else "a step"
            unstepped = "the script, in which no optimizer stepped and no loop went round,"
            doing = {
                "startup": "starting",
                "step": which_step,
                "report": "reporting",
                "profile": "profiling",
                "survey": unstepped,
            }[stage]
            self.trial.fail(f"{doing} did not finish within {limit:g} s", "timed-out")
            self.trial.metrics[stage] = limit
            if self.trial.gpu_use and self.trial.gpu_use.taken:  # it may be so slow because it is on the CPU
                self.trial.gpu_use.look(family := self.process.family())
                self.trial.files = procfs.mapped_files(family)
            if stage == "step" and is_first:
                self.trial.metrics["first-step"] = limit
            elif stage == "step" and isinstance(self.protocol, Reference):
                self.trial.turns.append(Turn(1, limit))
        except EOFError:
            self._note_death(self.process.exit_status(1.0))
        raise WorkerFailed
