"""A saved baseline: an environment, its times, and the hardware that they were taken on."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from envbisect.commands.check.suite import Case
from envbisect.errors import BadInput
from envbisect.experiment.protocol import Protocol, protocol_json, read_protocol
from envbisect.experiment.stepping import Stepping
from envbisect.masking import masked
from envbisect.measure.script import Script
from envbisect.measure.workload import Benchmark, code_of
from envbisect.model.lock import Lock, digest
from envbisect.store.cache import write_atomically

BASELINE_FORMAT = 2
_MARK = "envbisect_baseline"
_SIZE_LIMIT = 2**26


@dataclass(frozen=True)
class Times:
    workload: str  # a hash of what was timed
    values: list[float]  # one for each process
    loss: float | None
    is_steady: bool = True  # a long run kept that pace, or was not tried
    stepping: Stepping | None = None  # of a script
    protocol: Protocol | None = None  # format 1 has none, and its times were taken in another way
    before: float = 0.0  # the seconds before the first step of a script


@dataclass(frozen=True)
class Baseline:
    input: str
    taken: str
    hardware: Mapping[str, Any]
    device: str | None
    sanity_loss: float | None
    times: Mapping[str, Times]  # by the name of the benchmark
    lock: Lock
    relaxed: Sequence[str] | None = None  # the pins of its input that were; None if that was not saved

    def save(self, path: Path) -> None:
        times = {
            name: asdict(own) | {"protocol": own.protocol and protocol_json(own.protocol)}
            for name, own in self.times.items()
        }
        document = {_MARK: BASELINE_FORMAT, **vars(self), "times": times, "lock": self.lock.to_json()}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(masked(document), indent=1).encode())

    def times_of(self, case: Case, variables: Mapping[str, str]) -> Times:
        times = self.times.get(case.name)
        if times is None or times.workload != workload_hash(case, variables):
            problem = (
                "has no times for" if times is None else "was taken with other code, parameters, metric or --env for"
            )
            raise BadInput(
                f"The saved baseline {problem} {case.name}.", "Run the same suite, or save the baseline again."
            )
        return times

    def require_same_hardware(self, here: Mapping[str, Any]) -> None:
        if differences := hardware_differences(self.hardware, here):
            raise BadInput(
                f"The baseline was saved on other hardware, so its times say nothing here ({differences}).",
                f"Save one on this kind of node, or give --baseline {self.input} to time both here.",
            )


def hardware_differences(then: Mapping[str, Any], here: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{name}: {was} then, {here.get(name)} here" for name, was in then.items() if here.get(name) != was
    )


def workload_hash(case: Case, variables: Mapping[str, str]) -> str:
    """Unlike a run's fingerprint, it does not depend on where the files lie."""
    workload = case.workload
    if isinstance(workload, Script):
        how: object = [workload.module, workload.arguments, workload.loop, [cell.source for cell in workload.cells]]
    else:
        how = dict(workload.params) if isinstance(workload, Benchmark) else [workload.text, workload.pattern]
    return digest(code_of(workload), how, asdict(case.metric), dict(variables), *filter(None, [workload.ranks]))


def read_baseline(path: Path) -> Baseline | None:
    """None for any other input."""
    content = b""
    with suppress(OSError):
        content = (
            path.read_bytes() if path.is_file() and path.suffix != ".sif" and path.stat().st_size < _SIZE_LIMIT else b""
        )
    if _MARK.encode() not in content.replace(b"\0", b""):
        return None
    try:
        document = json.loads(content)
        if int(document[_MARK]) > BASELINE_FORMAT:
            raise BadInput(f"{path} was written by a newer envbisect.", "Upgrade envbisect.")
        times = {
            name: Times(
                t["workload"],
                list(map(float, t["values"])),
                t["loss"],
                bool(t.get("is_steady", True)),
                Stepping.from_json(t["stepping"]) if t.get("stepping") else None,
                read_protocol(t["protocol"]) if t.get("protocol") else None,
                float(t.get("before", 0.0)),
            )
            for name, t in document["times"].items()
        }
        if not all(len(t.values) > 1 and all(0 < value < math.inf for value in t.values) for t in times.values()):
            raise ValueError
        plain = {name: document[name] for name in ("input", "taken", "device", "sanity_loss")}
        relaxed = None if document.get("relaxed") is None else list(map(str, document["relaxed"]))
        if not (isinstance(plain["input"], str) and isinstance(plain["sanity_loss"], int | float | None)):
            raise TypeError
        return Baseline(
            **plain,
            relaxed=relaxed,
            hardware=dict(document["hardware"]),
            times=times,
            lock=Lock.from_json(document["lock"]),
        )
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise BadInput(f"The saved baseline {path} is damaged.", "Save it again with --save-baseline.") from None
