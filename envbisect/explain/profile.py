"""Where one environment's time goes."""

import linecache
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbisect.experiment.sample import Seen
from envbisect.explain.operators import Operators
from envbisect.masking import masked
from envbisect.measure.profiling import Recording


@dataclass(frozen=True)
class Line:
    place: str = ""  # file:number
    code: str = ""

    @classmethod
    def at(cls, place: str) -> "Line":
        file, _, number = place.rpartition(":")
        if not number.isdigit():
            return cls()
        return cls(f"{short_path(file)}:{number}", masked(linecache.getline(file, int(number))).strip()[:120])


@dataclass(frozen=True)
class Nodes:
    """The autograd nodes of one type that one line made."""

    type: str
    line: Line
    count: int
    seconds: float
    made: Sequence[int]  # the shape of the gradient that the first of them passed on
    given: Sequence[int]  # and of the one that it received

    @property
    def growth(self) -> float:
        return math.prod(self.made) / max(1, math.prod(self.given))


@dataclass(frozen=True)
class Planning:
    """Convolutions that met a shape for the first time, after warm-up."""

    steps: float = 0.0  # the fraction that had one
    seconds: float = 0.0  # a step, beyond a second run with the same shape
    ratio: float = 1.0  # of the first run to the second
    shapes: Sequence[Sequence[int]] = ()
    line: Line = field(default_factory=Line)


@dataclass(frozen=True)
class Profile:
    step: float
    first_steps: Sequence[float] = ()
    phases: Mapping[str, float] = field(default_factory=dict)
    forward: float = 0.0  # all that comes before a backward pass
    backward: float = 0.0
    nodes: Sequence[Nodes] = ()  # longest first, scaled to add up to `backward`
    operators: Operators = field(default_factory=Operators)
    planning: Planning = field(default_factory=Planning)
    functions: Mapping[str, float] = field(default_factory=dict)  # the fraction of a step spent in each
    packages: Mapping[str, float] = field(
        default_factory=dict
    )  # of the running threads' time, in each one's machine code
    seen: Seen = field(default_factory=Seen)
    notes: Sequence[str] = ()
    lines: Mapping[Line, float] = field(default_factory=dict)  # of a script: the fraction of a step in each

    @classmethod
    def of(cls, recording: Recording) -> "Profile":
        readings = recording.readings
        later = readings["steps"]["later"]

        def mean(name: str) -> float:
            return statistics.fmean(step.get(name, 0.0) for step in later)

        names = sorted(dict.fromkeys(name for step in later for name in step.get("phases", ())), key="other".__eq__)
        return cls(
            mean("seconds"),
            [step["seconds"] for step in readings["steps"]["first"]],
            {name: statistics.fmean(step["phases"].get(name, 0.0) for step in later) for name in names},
            mean("forward"),
            mean("backward"),
            _nodes(readings.get("graph", {}).get("nodes", ()), mean("backward")),
            Operators.of(**readings.get("operators", {"steps": ()})),
            _planning(readings.get("shapes", {}).get("steps", ())),
            _functions(readings.get("functions", {}).get("functions", ())),
            {str(key): share for key, share in recording.native.items()},
            recording.seen,
            recording.notes,
            _lines(readings.get("lines", {}).get("lines", {})),
        )

    @property
    def on_gpu(self) -> bool:
        return self.seen.device == "cuda"

    def setting(self, name: str) -> object:
        return (self.seen.settings or {}).get(name)

    @property
    def warm_up(self) -> float:
        """What the first step takes beyond a later one."""
        return max(0.0, self.first_steps[0] - self.step) if self.first_steps else 0.0

    def line_of(self, node_type: str) -> Line:
        return next((nodes.line for nodes in self.nodes if nodes.type == node_type), Line())


def short_path(file: str) -> str:
    """Reports get posted, so they name no folder of the user's."""
    path = Path(file)
    if "site-packages" in path.parts:
        return file.rpartition("site-packages/")[2]
    return "/".join(path.parts[-2:]) if path.name == "__init__.py" else path.name


def _nodes(rows: Sequence[Mapping[str, Any]], backward: float) -> list[Nodes]:
    scale = backward / (sum(row["seconds"] for row in rows) or 1)
    found = (
        Nodes(r["type"], Line.at(r["line"]), r["count"], r["seconds"] * scale, r["made"], r["given"]) for r in rows
    )
    return sorted(found, key=lambda nodes: -nodes.seconds)


def _planning(steps: Sequence[Mapping[str, Any]]) -> Planning:
    if not (fresh := [step for step in steps if "shape" in step]):
        return Planning()
    return Planning(
        len(fresh) / len(steps),
        statistics.median(step["first"] - step["again"] for step in fresh),
        statistics.median(step["first"] / max(step["again"], 1e-9) for step in fresh),
        [step["shape"] for step in fresh[:3]],
        Line.at(fresh[0]["line"]),
    )


def _functions(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    total, shares = sum(row["seconds"] for row in rows) or 1, dict[str, float]()
    for row in rows:
        name = f"{row['name']} ({short_path(row['file'])})" if row["file"] else row["name"].strip("<>")
        shares[name] = shares.get(name, 0.0) + row["seconds"] / total
    return shares


def _lines(seconds: Mapping[str, float]) -> dict[Line, float]:
    return {Line.at(place): amount / sum(seconds.values()) for place, amount in seconds.items()}
