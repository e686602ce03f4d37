"""The options of --executor slurm."""

import math
import re
from collections.abc import Sequence

import click

from envbisect.cli.values import Duration
from envbisect.errors import BadInput
from envbisect.measure.slurm.options import Slurm

SLURM_OPTIONS = [
    click.option(
        "--executor",
        type=click.Choice(["local", "slurm"]),
        default="local",
        help="slurm builds here, and times in jobs.",
    ),
    click.option("--slurm-partition", metavar="NAME", default=""),
    click.option("--slurm-gpus", type=click.IntRange(min=0), metavar="N", default=0, help="For each job."),
    click.option("--slurm-cpus", type=click.IntRange(min=0), metavar="N", default=0, help="For each job."),
    click.option("--slurm-time", type=Duration(), help="For each job.  [default: 30m]"),
    click.option(
        "--slurm-option",
        "slurm_options",
        metavar="NAME[=VALUE]",
        multiple=True,
        help="Another of sbatch's, such as mem=32G.",
    ),
]


def chosen_slurm(
    device: str,
    executor: str = "local",
    slurm_partition: str = "",
    slurm_gpus: int = 0,
    slurm_cpus: int = 0,
    slurm_time: float | None = None,
    slurm_options: Sequence[str] = (),
) -> Slurm | None:
    if executor != "slurm":
        if slurm_partition or slurm_gpus or slurm_cpus or slurm_time or slurm_options:
            raise BadInput("The --slurm options apply to jobs.", "Add --executor slurm.")
        return None
    for text in (*slurm_options, f"partition={slurm_partition}"):
        # A line break would end the #SBATCH comment, and start a command.
        if not (re.fullmatch(r"(--)?[a-z][a-z-]*(=.*)?", text) and text.isprintable()):
            raise BadInput(
                f"'{text}' is not an option of sbatch.", "Write it on one line, like --slurm-option mem=32G."
            )
    more = dict(text.removeprefix("--").partition("=")[::2] for text in slurm_options)
    if refused := [
        name for name in more if re.fullmatch("clusters?|array|wait|hold|output|chdir|parsable|quiet", name)
    ]:
        raise BadInput(f"With --slurm-option {refused[0]}, envbisect could not follow its jobs.", "Leave it out.")
    asks_for_gpus = any(
        re.fullmatch(r"gpus(-per-\w+)?", name) or (name == "gres" and re.search(r"\b(gpu|shard|mps)\b", value))
        for name, value in more.items()
    )
    if slurm_gpus and asks_for_gpus:
        raise BadInput("--slurm-gpus and a --slurm-option both ask for GPUs.", "Leave one of them out.")
    gpus = slurm_gpus or int(device.startswith("cuda") and not asks_for_gpus)
    minutes = math.ceil(slurm_time / 60) if slurm_time else Slurm.minutes
    return Slurm(
        slurm_partition, gpus, slurm_cpus, minutes, more, "cuda" if asks_for_gpus and device == "auto" else device
    )
