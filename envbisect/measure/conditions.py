"""What an executor is told: the conditions of a whole run, and what its earlier blocks have shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from envbisect.experiment.metric import Metric
from envbisect.experiment.sample import Sample
from envbisect.experiment.stepping import Stepping
from envbisect.experiment.symptom import Symptom
from envbisect.measure.device import Device
from envbisect.measure.gpu_checks import GPU_CHECKS
from envbisect.measure.slurm.options import Slurm
from envbisect.measure.workload import Workload
from envbisect.runtimes.base import RuntimeChoice


@dataclass(frozen=True)
class Conditions:
    """Everything about a measurement but the lock and the protocol."""

    workload: Workload
    device: Device
    metric: Metric = field(default_factory=Metric)
    variables: Mapping[str, str] = field(default_factory=dict)
    runtime: RuntimeChoice = field(default_factory=RuntimeChoice)
    gpu_checks: frozenset[str] = frozenset(GPU_CHECKS)  # that are in force
    slurm: Slurm | None = None  # else blocks run on this machine
    symptom: Symptom | None = None  # that is sought in place of a slowdown

    @property
    def gpus(self) -> int:
        """On offer, here or in a job."""
        return self.slurm.gpus if self.slurm and self.device.request != "cpu" else len(self.device.gpus)


@dataclass(frozen=True)
class Past:
    """All that one block passes on to the next. It follows from their samples, and so from the journal."""

    blocks: int = 0
    warm: frozenset[str] = frozenset()  # the locks that have filled the machine's caches
    largest: float = 0.0  # bytes, of one process
    is_disturbed: bool = False  # the last block was kept although its GPU was
    gpus: frozenset[str] = frozenset()  # that were used
    gpu_needs: Mapping[str, float] = field(default_factory=dict)  # bytes, of each lock that has run alone
    stepping: Stepping | None = None  # of a script
    untouched: bool = True  # all blocks have been
    of_one_core: Mapping[str, bool] = field(default_factory=dict)  # by lock: whether each of its processes was

    def after(self, samples: Sequence[Sample]) -> "Past":
        needs = {s.lock: s.seen.gpu_need for s in samples if s.seen.gpu_need is not None}
        ran = {s.lock: is_of_one_core(s.seen.busy_cores) and self.of_one_core.get(s.lock, True) for s in samples}
        return Past(
            self.blocks + 1,
            self.warm | {sample.lock for sample in samples},
            max(self.largest, *(sample.metrics.get("memory", 0) for sample in samples)),
            any(sample.seen.gpu_state and sample.seen.gpu_state["disturbed"] for sample in samples),
            self.gpus | {uuid for sample in samples for uuid in sample.seen.gpus},
            {**self.gpu_needs, **{lock: max(need, self.gpu_needs.get(lock, 0)) for lock, need in needs.items()}},
            self.stepping or next(filter(None, (sample.seen.stepping for sample in samples)), None),
            self.untouched and all(sample.seen.untouched for sample in samples),
            {**self.of_one_core, **ran},
        )


def is_of_one_core(busy_cores: float | None) -> bool:
    """It neither has threads at work, nor waits for something that another process could take from it."""
    return 0.85 < (busy_cores or 0) < 1.15
