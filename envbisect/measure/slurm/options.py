"""What to ask Slurm for."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Slurm:
    partition: str = ""
    gpus: int = 0
    cpus: int = 0  # Slurm's default
    minutes: int = 30  # for one job
    more: Mapping[str, str] = field(default_factory=dict)  # further options of sbatch
    device: str = "auto"  # as --device has it. It is chosen on the node.

    @property
    def nodes(self) -> list[object]:
        """What decides the kind of node that a job gets."""
        return ["slurm", self.partition, self.gpus, self.cpus, dict(self.more), self.device]
