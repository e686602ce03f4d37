"""The events of torch's profiler, summed by operator, by kernel, and by the work that they do for the model."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Event = Mapping[str, Any]

_ENGINE = "autograd::engine::evaluate_function: "
_NODE = re.compile(r".*(Backward\w*|AccumulateGrad|CopySlices|GraphRoot)")
_WAITING = re.compile(r"cuda\w*Synchronize")


@dataclass
class Spent:
    """Seconds and calls a step."""

    name: str
    host: float = 0.0
    device: float = 0.0
    calls: float = 0.0
    shapes: list[Any] = field(default_factory=list)  # of the inputs of its longest call
    node: str = ""  # the type of autograd node that its longest call ran in
    longest: float = field(default=-1.0, repr=False)

    def add(self, host: float, device: float, calls: float, shapes: list[Any], node: str) -> None:
        self.host, self.device, self.calls = self.host + host, self.device + device, self.calls + calls
        if (device or host) > self.longest:
            self.longest, self.shapes, self.node = device or host, [shape for shape in shapes if shape], node

    def seconds(self, on_device: bool) -> float:
        return self.device if on_device else self.host


@dataclass(frozen=True)
class Work:
    """One call that the model makes, or its backward pass. Releases agree on this where they differ in operators."""

    name: str
    is_backward: bool


@dataclass
class Operators:
    by_work: dict[Work, dict[str, Spent]] = field(default_factory=dict)
    by_name: dict[str, Spent] = field(default_factory=dict)
    kernels: dict[str, Spent] = field(default_factory=dict)
    calls: float = 0.0  # a step, from Python or from the autograd engine
    step: float = 0.0  # under the profiler, which slows the host

    @classmethod
    def of(cls, steps: Sequence[Sequence[Event]], seconds: Sequence[float] = ()) -> "Operators":
        found = cls(step=sum(seconds) / max(1, len(seconds)))
        for events in steps:
            found._add(events, 1 / len(steps))
        return found

    def total(self, on_device: bool) -> float:
        return sum(spent.seconds(on_device) for spent in self.by_name.values())

    def host_scale(self, step: float) -> float:
        """What turns the host's times into shares of a step that was timed without the profiler."""
        return step / (max(self.step, self.total(on_device=False)) or 1)

    def _add(self, events: Sequence[Event], weight: float) -> None:
        on_host = [event for event in events if event["device_type"].endswith("CPU")]
        rooted = list(_with_roots(on_host))
        # Calls that make no node carry the number of the next one that does, so the last one is its maker.
        makers = {e["sequence_nr"]: root["name"] for e, root in rooted if e["sequence_nr"] >= 0 and not _node(root)}
        launchers: dict[str, tuple[list[Any], str]] = {}
        for event, root in rooted:
            node = _node(root)
            name = makers.get(root["sequence_nr"], node) if node else root["name"]
            work = Work(re.sub(r"^aten::|(?<=Backward)\d+$|#.*", "", name), bool(node))
            own = event["name"].removeprefix(_ENGINE)
            host = 0.0 if _WAITING.fullmatch(own) else max(0.0, event["self_cpu_us"])
            calls = weight * (own == event["name"])  # the engine's wrapper is no call of its own
            amounts = (host * weight / 1e6, event["self_device_us"] * weight / 1e6, calls, event["shapes"], node)
            for table in (self.by_name, self.by_work.setdefault(work, {})):
                table.setdefault(own, Spent(own)).add(*amounts)
            self.calls += weight * (event is root)
            launchers |= dict.fromkeys(event["kernels"], (event["shapes"], node))
        annotations = {event["name"] for event in on_host}  # these appear on the device's timeline too
        for event in events:
            if not event["device_type"].endswith("CPU") and event["name"] not in annotations:
                kernel = self.kernels.setdefault(event["name"], Spent(event["name"]))
                kernel.add(0, event["self_device_us"] * weight / 1e6, weight, *launchers.get(event["name"], ([], "")))


def _node(root: Event) -> str:
    name: str = root["name"]
    is_node = name.startswith(_ENGINE) or _NODE.fullmatch(name)
    return name.removeprefix(_ENGINE).rpartition("::")[2] if is_node else ""


def _with_roots(events: Sequence[Event]) -> Iterator[tuple[Event, Event]]:
    """Each operator, with the outermost one round it. A label of the user's, such as record_function makes, is none."""
    has_namespaces = any(event["name"].startswith("aten::") for event in events)

    def is_operator(event: Event) -> bool:
        name = event["name"]
        return not has_namespaces or "::" in name or name.startswith("Optimizer.") or bool(_node(event))

    open_events: defaultdict[object, list[Event]] = defaultdict(list)
    for event in events:
        around = open_events[event["thread"]]
        while around and around[-1]["name"] != event["parent"]:
            around.pop()
        around.append(event)
        if root := next(filter(is_operator, around), None):
            yield event, root
