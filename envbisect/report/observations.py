"""What the samples of the two ends say beside the verdict."""

import math
import statistics
from collections.abc import Iterator, Sequence

from envbisect.commands.bisect.run import Result
from envbisect.errors import redact
from envbisect.experiment.sample import PHASE, Metric, Sample, losses_agree
from envbisect.measure.checks import disturbances, doubts
from envbisect.report import stack
from envbisect.report.words import listing
from envbisect.search.verdict import Cause

# Start-up and warm-up are mentioned when every process of new took this much longer than every process of old.
NOTABLE_RATIO = 2.0
NOTABLE_SECONDS = 0.5


def end_samples(result: Result) -> tuple[list[Sample], list[Sample]]:
    """Only from blocks that hold both ends, so that the two lists met the same conditions."""
    old, new = result.samples_of(result.ends.old.lock), result.samples_of(result.ends.new.lock)
    shared = {sample.block for sample in old} & {sample.block for sample in new}
    return [s for s in old if s.block in shared], [s for s in new if s.block in shared]


def typical_metrics(samples: Sequence[Sample]) -> dict[str, float]:
    """Geometric means. The first process of an environment is left out of the figures that a cold cache affects."""
    warm = [sample for sample in samples if not sample.cold] or samples
    typical = {}
    for name in dict.fromkeys(name for sample in samples for name in sample.metrics):
        chosen = warm if name in ("startup", "first-step", "warm-up") else samples
        if values := [sample.metrics[name] for sample in chosen if sample.metrics.get(name, 0) > 0]:
            typical[name] = statistics.geometric_mean(values)
    return typical


def phase_growth(result: Result) -> list[tuple[str, float, float]]:
    """Name, old and new, by the time added."""
    old, new = map(typical_metrics, end_samples(result))
    phases = [
        (name.removeprefix(PHASE), old[name], new[name]) for name in old if name.startswith(PHASE) and name in new
    ]
    return sorted(phases, key=lambda phase: phase[1] - phase[2])


def device_used(result: Result) -> str:
    device = result.options.conditions.device
    old = result.samples_of(result.ends.old.lock)
    if device.request == "auto" and old and old[0].facts.get("device") == "cpu":
        return f"cpu (the benchmark did not use {device.description})"
    return device.description


def stacks_across(result: Result, cause: Cause) -> list[stack.Loaded]:
    return [stack.loaded(result.samples_of(lock)) for lock in cause.closest.pair]


def warnings(result: Result) -> list[str]:
    return [
        *map(redact, result.ends.notes),
        *_about_relaxations(result),
        *_about_the_ends(result),
        *_about_the_gpu(result),
    ]


def _about_relaxations(result: Result) -> Iterator[str]:
    ends = result.ends
    blamed = {blamed.change.key for culprit in result.verdict.culprits for blamed in culprit.packages}
    for end in (ends.old, ends.new):
        for found in (
            found for found in end.relaxations if not blamed.isdisjoint([found.key, found.got and found.got.key])
        ):
            got = f"{found.got.key} {found.got.version} {found.got.build}".strip() if found.got else "nothing"
            yield (
                f"A relaxation touches the culprit: {end.label} asks for {redact(found.pin.text)}, and {got} was timed "
                "in its place. The original may behave otherwise."
            )
    if (others := [key for key in ends.lost if key not in blamed]) and not result.verdict.untried:
        yield f"The inputs also differ in these, which could not be built as they are: {listing(others)}."


def _about_the_gpu(result: Result) -> Iterator[str]:
    for end in (result.ends.old, result.ends.new):
        yield from stack.cudnn_warnings(end.label, end.lock, result.samples_of(end.lock))
    yield from disturbances([sample for samples in result.samples.values() for sample in samples])


def _about_the_ends(result: Result) -> Iterator[str]:
    old, new = end_samples(result)
    if not old:
        return
    labels = result.ends.old.label, result.ends.new.label
    before, after = old[0].facts, new[0].facts
    if "loss" in before and "loss" in after and not losses_agree(before["loss"], after["loss"]):
        shown = [
            f"{facts['loss']:.6g}" if facts["loss"] is not None else "no finite number" for facts in (before, after)
        ]
        yield (
            f"The first step returned {shown[0]} in {labels[0]} and {shown[1]} in {labels[1]}: "
            "the two sides may not be doing the same work."
        )
    if before.get("threads") and after.get("threads") and before["threads"] != after["threads"]:
        yield f"torch uses {before['threads']} thread(s) in {labels[0]} and {after['threads']} in {labels[1]}."
    for label, samples in zip(labels, (old, new), strict=True):
        first = samples[0]
        if first.outcome == "timed-out":
            yield f"In {label}, {first.problem}. Its times are lower bounds; --timeout raises the limit."
        yield from doubts(label, first.facts)
        if sum(sample.facts.get("settled") is False for sample in samples) > len(samples) / 2:
            yield f"In {label} the step time was still changing when warm-up ended."
    if result.options.conditions.metric.name == "step":
        yield from _slower_starts(old, new)


def _slower_starts(old: Sequence[Sample], new: Sequence[Sample]) -> Iterator[str]:
    for name, what in (("startup", "Start-up (imports and setup)"), ("first-step", "The first step")):
        before, after = ([s.metrics[name] for s in side if name in s.metrics and not s.cold] for side in (old, new))
        # A first step is notable only for what it costs beyond an ordinary one.
        ordinary = typical_metrics(new).get("step", math.inf) if name == "first-step" else 0.0
        if before and after and min(after) - ordinary > max(max(before) * NOTABLE_RATIO, max(before) + NOTABLE_SECONDS):
            times = (Metric(name).show(statistics.geometric_mean(values)) for values in (before, after))
            yield "{} also grew, {} -> {}. To bisect that: --metric {}".format(what, *times, name)
