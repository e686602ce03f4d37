"""What the samples of the two ends say beside the verdict."""

import statistics
from collections.abc import Sequence

from envbisect.commands.bisect.run import Result
from envbisect.experiment.metric import PHASE
from envbisect.experiment.sample import Sample
from envbisect.model.loaded_stack import LoadedStack
from envbisect.model.lock import Lock
from envbisect.report import stack
from envbisect.search.verdict import Cause


def end_samples(result: Result) -> tuple[list[Sample], list[Sample]]:
    """Only from blocks that hold both ends, so that the two lists met the same conditions."""
    comparer, ends = result.comparer, result.ends
    old, new = (comparer.evidence.timed(end.lock, comparer.protocol) for end in (ends.old, ends.new))
    shared = {sample.block for sample in old} & {sample.block for sample in new}
    return [s for s in old if s.block in shared], [s for s in new if s.block in shared]


def inspected(result: Result, lock: Lock) -> Sample | None:
    evidence = result.comparer.evidence
    return evidence.first(lock) if evidence.is_measured(lock) else None


def inspected_ends(result: Result) -> list[Sample]:
    return list(filter(None, (inspected(result, end.lock) for end in (result.ends.old, result.ends.new))))


def typical_metrics(samples: Sequence[Sample]) -> dict[str, float]:
    """Geometric means. Where a cold cache matters, an environment's first process only counts if no other has that."""
    typical = {}
    for name in dict.fromkeys(name for sample in samples for name in sample.metrics):
        having = [sample for sample in samples if sample.metrics.get(name, 0) > 0]
        if name in ("startup", "first-step", "warm-up"):
            having = [sample for sample in having if not sample.cold] or having
        if having:
            typical[name] = statistics.geometric_mean(sample.metrics[name] for sample in having)
    return typical


def phase_growth(result: Result) -> list[tuple[str, float, float]]:
    """Name, old and new, by the time added."""
    old, new = map(typical_metrics, end_samples(result))
    phases = [
        (name.removeprefix(PHASE), old[name], new[name]) for name in old if name.startswith(PHASE) and name in new
    ]
    return sorted(phases, key=lambda phase: phase[1] - phase[2])


def device_used(result: Result) -> str:
    device, old = result.options.conditions.device, inspected(result, result.ends.old.lock)
    if device.request == "auto" and old and old.seen.device == "cpu":
        return f"cpu (the benchmark did not use {device.description})"
    return device.description


def stacks_across(result: Result, cause: Cause) -> list[LoadedStack]:
    return [stack.loaded(result.comparer.evidence.attempts(lock)) for lock in cause.closest.pair]
