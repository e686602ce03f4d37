"""What one process has shown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, NamedTuple, TypedDict

from envbisect.experiment.protocol import Protocol, Turns, protocol_json, read_protocol
from envbisect.experiment.stepping import Stepping
from envbisect.experiment.symptom import Failure, Output
from envbisect.model.loaded_stack import LoadedStack
from envbisect.model.lock import Key

Outcome = Literal["ok", "broken", "timed-out"]

LOSS_TOLERANCE = 0.01  # wide enough for another BLAS or for TF32


def losses_agree(one: float | None, other: float | None) -> bool:
    """None stands for a step that returns no number, or none that is finite."""
    if one is None or other is None:
        return one is other
    return math.isclose(one, other, rel_tol=LOSS_TOLERANCE, abs_tol=1e-9)


class Turn(NamedTuple):
    """Or one stretch of a reference."""

    steps: int
    seconds: float
    phases: Mapping[str, float] = {}
    peaks: Mapping[str, float] = {}  # of memory so far, in a reference

    @property
    def step(self) -> float:
        return self.seconds / self.steps


class GpuState(TypedDict):
    sm_mhz: list[int] | None  # the lowest and the highest
    celsius: list[int] | None
    milliwatts: list[int] | None
    throttling: list[str] | None
    disturbed: list[str]


@dataclass(frozen=True)
class Seen:
    """All but the figures. In JSON, these are the `facts`."""

    # As the probe tells them. A command has no probe in it.
    python: str | None = None
    torch: str | None = None
    torch_commit: str | None = None
    threads: int | None = None
    gpu: str | None = None
    gpus: Sequence[str] = ()  # the UUIDs of those that it used
    short_of_memory: Literal["refused", "low"] | None = None  # on one of them
    fitted: Mapping[str, str] | None = None  # the parameters that were chosen to suit the GPU
    cuda: str | None = None
    cudnn: int | None = None
    cudnn_error: str | None = None
    loss: float | None = None  # what the first step returned
    diverged_at: int | None = None  # the first later step that returned no finite number
    finite_at: int | None = None  # the last that was seen to return one
    steps: int | None = None  # that count
    all_steps: int | None = None
    settled: bool | None = None  # whether the step time had stopped falling when the warm-up ended
    rank: int | None = None  # that is profiled
    transport: str | None = None  # between ranks: NCCL's ways, or the name of another backend
    bus_bytes: Mapping[str, float] | None = None  # by phase: what crosses each rank's link in one step
    # Of a script.
    stepping: Stepping | None = None
    passes: int | None = None  # that the loop of its steps has, where that can be told
    between: Sequence[float] = ()  # the seconds of the first stretches that were no steps
    has_ended: bool | None = None  # before it had taken all the steps that were asked for
    # Of a plain run.
    failures: Sequence[Failure] = ()
    beside_tests: Sequence[Failure] = ()  # what it would have failed of without its failed tests; last, its status
    failed_at_exit: bool | None = None  # after its last step
    tests: Mapping[str, str] = field(default_factory=dict)  # by id: passed, failed, skipped or xfailed, as pytest tells
    tracebacks: Mapping[str, str] = field(default_factory=dict)  # by each failure's name, or else its kind
    skipped_tests: int | None = None
    passed_tests: int | None = None  # None if it is no run of pytest or unittest
    stops_at_a_failure: bool | None = None  # as pytest -x does
    output: Output = field(default_factory=dict)
    uncompared: Sequence[str] = ()  # caches that it wrote to
    is_cut: bool | None = None  # by the clock
    # As the host sees them.
    device: str | None = None
    cores: int | None = None
    busy_cores: float | None = None  # that its steps kept at work
    hardware: Mapping[str, object] | None = None
    stack: LoadedStack | None = None
    gpu_state: GpuState | None = None
    gpu_need: float | None = None  # bytes that a process of its lock took of one GPU, when it was alone
    unit: str | None = None  # the word after a printed number
    imported: Sequence[str] = ()  # the user's own modules
    cached: Sequence[str] = ()  # hidden folders of HOME that it wrote to
    links: Sequence[str] = ()  # one of the user's files that it only had as a link, if there were any
    held: float | None = None  # seconds for which the guard has held up its writes
    untouched: bool | None = None  # no process of its block opened a file that differs between the block's two locks
    # Of an inspected process.
    settings: Mapping[str, object] | None = None
    names_kernels: bool | None = None  # whether its torch has Kineto
    untried: Sequence[str] = ()  # settings that might help
    shadowed: Sequence[str] = ()  # files from outside, of which the environment has its own
    bypassed: Sequence[str] = ()  # the packages that have those
    foreign_python: str | None = None
    # Of a failure.
    built: bool | None = None
    beside: int | None = None  # other processes that were alive
    lacks: Literal["device", "package"] | None = None

    def to_json(self) -> dict[str, Any]:
        always = ("loss", "device", "foreign_python")
        found = {**vars(self), "stepping": self.stepping and asdict(self.stepping)}
        return {name: value for name, value in found.items() if value is not None or name in always}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Seen":
        known = {known.name: data[known.name] for known in fields(cls) if data.get(known.name, []) != []}
        known |= {name: tuple(Failure(*own) for own in data.get(name, ())) for name in ("failures", "beside_tests")}
        known["stepping"] = Stepping.from_json(data["stepping"]) if data.get("stepping") else None
        return cls(**known)


@dataclass(frozen=True)
class Sample:
    lock: str
    node: str
    block: int
    outcome: Outcome
    metrics: Mapping[str, float] = field(default_factory=dict)  # lower bounds if it timed out
    seconds: float = 0.0  # its share of the block's wall time
    cold: bool = False  # the first process of its lock in this run
    problem: str = ""  # why it is not ok
    seen: Seen = Seen()
    loaded: tuple[Key, ...] = ()
    hot: Mapping[Key, float] = field(default_factory=dict)  # the fraction of a step spent in each package
    protocol: Protocol = field(default_factory=Turns)
    turns: tuple[Turn, ...] = ()
    processes: int = 1  # with those that warmed a cache for it, or were disturbed
    inspected: bool = False
    fits: bool = True  # in memory, beside the others of its block

    @property
    def steps(self) -> int:
        return sum(turn.steps for turn in self.turns)

    @property
    def aside(self) -> float:
        """The seconds that a script's turns took beyond its steps."""
        return self.metrics.get("aside", 0.0)

    def to_json(self) -> dict[str, Any]:
        data = {**vars(self), "hot": [[*key, share] for key, share in self.hot.items()]}
        data["protocol"] = protocol_json(self.protocol)
        data["facts"] = data.pop("seen").to_json()
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Sample":
        typed: dict[str, Any] = {
            "seen": Seen.from_json(data["facts"]),
            "loaded": tuple(Key(*key) for key in data["loaded"]),
            "hot": {Key(manager, name): share for manager, name, share in data["hot"]},
            "protocol": read_protocol(data.get("protocol", {})),
            "turns": tuple(Turn(*turn) for turn in data.get("turns", ())),
        }
        return cls(**{name: value for name, value in {**data, **typed}.items() if name != "facts"})
