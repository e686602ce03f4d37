"""What was run, for programs."""

from dataclasses import replace
from typing import Any

from envbisect.experiment.sample import Seen
from envbisect.experiment.stepping import Stepping
from envbisect.masking import hidden, without_secrets
from envbisect.measure.workload import Benchmark, Command, Workload

_FACTS = ("python", "torch", "cuda", "cudnn", "threads", "loss", "gpu_state")  # that are there even if unknown


def workload_json(workload: Workload, stepping: Stepping | None) -> dict[str, Any]:
    return _what(workload, stepping) | ({"ranks": workload.ranks} if workload.ranks else {})


def facts_json(seen: Seen) -> dict[str, Any]:
    return dict.fromkeys(_FACTS) | replace(seen, output={}).to_json()


def _what(workload: Workload, stepping: Stepping | None) -> dict[str, Any]:
    if isinstance(workload, Benchmark):
        return {"kind": "bench", "text": workload.name, "params": hidden(workload.params)}
    if isinstance(workload, Command):
        return {"kind": "command", "text": without_secrets(workload.text)}
    step = stepping and {"kind": stepping.kind, "description": stepping.description, "loop": stepping.loop or None}
    if workload.is_statement:
        return {"kind": "stmt", "text": workload.name, "setup": workload.cells[0].source, "step": step}
    return {"kind": "script", "text": without_secrets(workload.name), "step": step}
