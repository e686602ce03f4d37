"""Whether the candidate works at all, from one process of each side."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from envbisect.experiment.doubts import shown_loss
from envbisect.experiment.sample import Sample, losses_agree
from envbisect.model.loaded_stack import cudnn_faults
from envbisect.model.lock import Lock

Grade = Literal["pass", "fail", "inconclusive", "skipped"]

IMPORTS, SEES_GPU, LAUNCHES = "torch imports", "the GPU is seen", "a kernel runs"
OWN_CUDNN, SAME_LOSS = "the installed cuDNN is the one that loads", "the losses agree"


@dataclass(frozen=True)
class Sanity:
    name: str
    outcome: Grade
    detail: str = ""

    @property
    def stops_the_suite(self) -> bool:
        return self.outcome == "fail" and self.name in (IMPORTS, SEES_GPU, LAUNCHES)


def sanity(lock: Lock, candidate: Sample, wants_gpu: bool, loss: float | None) -> list[Sanity]:
    """`loss` is the baseline's, if it has one."""
    found = {check.name: check for check in _until_one_stops(lock, candidate, wants_gpu, loss)}
    return [found.get(name, Sanity(name, "skipped")) for name in (IMPORTS, SEES_GPU, LAUNCHES, OWN_CUDNN, SAME_LOSS)]


def loss_fault(candidate: float | None, baseline: float | None) -> str:
    shown = map(shown_loss, (candidate, baseline))
    return (
        "" if losses_agree(candidate, baseline) else "The first step returns {}, and {} in the baseline.".format(*shown)
    )


def _until_one_stops(lock: Lock, sample: Sample, wants_gpu: bool, loss: float | None) -> Iterator[Sanity]:
    seen, is_ok = sample.seen, sample.outcome == "ok"
    is_on_cpu = seen.device == "cpu" or seen.lacks == "device"
    if not (is_ok or is_on_cpu or "startup" in sample.metrics) or (
        sample.outcome == "timed-out" and "first-step" not in sample.metrics
    ):
        yield Sanity(IMPORTS, "fail", sample.problem)
        return
    yield Sanity(IMPORTS, "pass", f"torch {seen.torch}" if seen.torch else "")
    if wants_gpu and is_on_cpu:
        yield Sanity(SEES_GPU, "fail", sample.problem or "torch sees none, and ran on the CPU")
        return
    yield (
        Sanity(SEES_GPU, "pass", seen.gpu or "")
        if wants_gpu
        else Sanity(SEES_GPU, "skipped", "this is a check on the CPU")
    )
    yield Sanity(LAUNCHES, "pass" if is_ok else "fail", sample.problem)
    if not is_ok:
        return
    if copies := (seen.stack or {}).get("cudnn"):
        faults = " ".join(cudnn_faults("the candidate", lock, seen.stack, seen.cudnn_error))
        # One that lies idle beside torch's own may be there for another framework.
        is_shadowed = faults and (
            len(copies) > 1 or seen.cudnn_error or copies[0]["source"].startswith(("/", "system:"))
        )
        yield Sanity(OWN_CUDNN, "fail" if is_shadowed else "pass", faults)
    else:
        yield Sanity(OWN_CUDNN, "skipped", "none was loaded")
    if loss is not None:
        fault = loss_fault(seen.loss, loss)
        yield Sanity(SAME_LOSS, "fail" if fault else "pass", fault)
