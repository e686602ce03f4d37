"""The options of every command that measures, and the conditions that they describe."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.shell_completion import CompletionItem

from envbisect.cli.slurm import SLURM_OPTIONS, chosen_slurm
from envbisect.cli.values import Between, Duration, assignments
from envbisect.errors import BadInput
from envbisect.masking import hidden
from envbisect.measure.gpu_checks import GPU_CHECKS
from envbisect.resolve.options import Resolving

if TYPE_CHECKING:
    from envbisect.commands.options import RunOptions
    from envbisect.experiment.symptom import Symptom
    from envbisect.measure.conditions import Conditions

F = TypeVar("F", bound=Callable[..., Any])


def _benchmarks(_context: click.Context, _parameter: click.Parameter, start: str) -> list[CompletionItem]:
    from envbisect.measure.workload import built_in_benchmarks

    names = [CompletionItem(name) for name in built_in_benchmarks() if name.startswith(start)]
    return names or [CompletionItem(start, type="file")]


def _files(_context: click.Context, _parameter: click.Parameter, start: str) -> list[CompletionItem]:
    return [CompletionItem(start, type="file")]


def _image_name(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str:
    if not name or name.endswith(".sif") or name.startswith(("/", ".")):  # a file or a folder is Apptainer's
        return name or ""
    from envbisect.runtimes.recipe import check_image_name

    return check_image_name(name, "--base-image")


base_image_option = click.option(
    "--base-image", metavar="IMAGE", callback=_image_name, help="Needs glibc and bash.  [default: debian:12-slim]"
)


def measuring_options(command: F, *, several: bool = False, plans: bool = True) -> F:
    """`several` lets --bench be repeated, and `plans` adds --dry-run."""
    options = [
        click.option(
            "--script",
            metavar='"FILE [ARG]..."',
            shell_complete=_files,
            help="A script, a notebook or -m MODULE, as it stands. Its steps are found.",
        ),
        click.option("--loop", metavar="FILE:LINE", help="The loop of --script whose passes are its steps."),
        click.option("--stmt", metavar="CODE", multiple=True, help="A statement to time, as timeit takes it."),
        click.option("--setup", metavar="CODE", multiple=True, help="What runs once before --stmt."),
        click.option(
            "--bench",
            metavar="NAME|FILE.py",
            multiple=several,
            shell_complete=_benchmarks,
            help="One that 'envbisect benches' lists, or a file with step(state).",
        ),
        click.option(
            "--param", "params", metavar="KEY=VALUE", multiple=True, help="An argument of the benchmark's setup()."
        ),
        click.option("--command", metavar="CMD", help="A shell command to time from start to end."),
        click.option(
            "--ranks",
            type=click.IntRange(1, 1024),
            metavar="N",
            help="Start the benchmark or script N times, as torchrun would.",
        ),
        click.option(
            "--device", metavar="auto|cpu|cuda[:N]", default="auto", help="auto takes CUDA when there is one."
        ),
        click.option(
            "--runtime",
            type=click.Choice(["auto", "local", "docker", "apptainer"]),
            default="auto",
            help="auto takes Docker when a daemon answers and can reach the device.",
        ),
        base_image_option,
        click.option(
            "--mount", "mounts", metavar="PATH[:TARGET][:rw]", multiple=True, help="Data for the containers to see."
        ),
        click.option(
            "--writable",
            metavar="PATH",
            multiple=True,
            shell_complete=_files,
            help="Let the workload's writes there be real. All others are thrown away.",
        ),
        click.option("--bake", is_flag=True, help="Build an image of each environment, instead of mounting it."),
        click.option(
            "--no-gpu-checks", is_flag=True, help="Go on although the GPU is busy, throttled or seems not to fit."
        ),
        click.option(
            "--skip-gpu-check", "skipped_checks", type=click.Choice(GPU_CHECKS), multiple=True, help="Only this one."
        ),
        click.option(
            "--env",
            "variables",
            metavar="NAME[=VALUE]",
            multiple=True,
            help="Set or pass on a variable, on both sides.",
        ),
        click.option(
            "--timeout", type=Duration(), help="Limit for start-up and for one step (5m), or for the command (1h)."
        ),
        click.option(
            "--metric",
            metavar="NAME",
            help="step (default), a phase such as backward, startup, first-step, memory, held-memory, device-memory; "
            "for a script, before or between; or, for a number that --command prints, lower:REGEX or higher:REGEX, "
            "whichever is better.",
        ),
        click.option(
            "--threshold",
            type=Between(1, math.inf, "a ratio above 1, such as 1.05 for 5%"),
            default=1.05,
            show_default=True,
            help="The smallest ratio that counts as a slowdown.",
        ),
        click.option(
            "--confidence",
            type=Between(0.5, 1, "between 0.5 and 1, such as 0.99"),
            default=0.95,
            show_default=True,
            help="Of every interval that a verdict rests on.",
        ),
        click.option(
            "--budget", type=Duration(), help="Wall time to spend at most, such as 20m. Lifts the cap on samples."
        ),
        click.option(
            "--watch",
            type=Duration(),
            default="30s",
            show_default=True,
            help="How long each environment runs uninterrupted before it is called no slower.",
        ),
        *[click.option("--dry-run", is_flag=True, help="Show the plan and the download size. Needs no GPU.")] * plans,
        click.option(
            "--out", type=click.Path(path_type=Path), default="envbisect-out", show_default=True, help="The run folder."
        ),
        click.option("--fresh", is_flag=True, help="Do not resume an unfinished run."),
        *SLURM_OPTIONS,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def run_options(
    out: Path,
    threshold: float,
    confidence: float,
    budget: float | None,
    watch: float,
    fresh: bool,
    resolving: Resolving,
    no_explain: bool = False,
    **measuring: Any,
) -> "RunOptions":
    from envbisect.commands.options import RunOptions

    chosen = _conditions(**measuring)
    resolving = replace(resolving, for_gpu=bool(chosen.slurm and chosen.slurm.gpus and chosen.device.request != "cpu"))
    return RunOptions(
        chosen, out, threshold, confidence, budget, watch, fresh, resolving, not no_explain, not measuring["metric"]
    )


def _writable(text: str) -> Path:
    if not text or not os.path.exists(path := os.path.expanduser(text)):
        raise BadInput(f"--writable {text} does not exist.", "Make it first, or name the folder round it.")
    return Path(path).resolve()


def _conditions(
    bench: str | None,
    params: Sequence[str],
    command: str | None,
    script: str | None,
    loop: str | None,
    stmt: Sequence[str],
    setup: Sequence[str],
    device: str,
    runtime: str,
    variables: Sequence[str],
    timeout: float | None,
    metric: str | None,
    base_image: str,
    mounts: Sequence[str],
    writable: Sequence[str],
    bake: bool,
    no_gpu_checks: bool,
    skipped_checks: Sequence[str],
    ranks: int | None = None,
    dry_run: bool = False,
    symptom: "Symptom | None" = None,
    **executor: Any,
) -> "Conditions":
    from envbisect.measure.conditions import Conditions
    from envbisect.measure.device import choose_device, device_of_a_job
    from envbisect.measure.workload import chosen_workload, with_ranks
    from envbisect.runtimes.base import Mount, RuntimeChoice

    if dry_run and not (bench or command or script or stmt):
        command = "true"  # a plan does not depend on what is timed
    assigned = dict(assignments(params, "--param", "KEY=VALUE"))
    workload, chosen = chosen_workload(
        metric or "step", bench, assigned, command, script, loop, stmt, setup, is_timed=not symptom
    )
    choice = RuntimeChoice(runtime, base_image, tuple(map(Mount.parse, mounts)), bake, tuple(map(_writable, writable)))
    if runtime == "local" and choice.needs_containers:
        raise BadInput("--bake, --base-image and a --mount with a target need containers.", "Use --runtime docker.")
    given = [f"{text}={os.environ[text]}" if text in os.environ else text for text in variables]
    chosen_variables = dict(assignments(given, "--env", "NAME=VALUE, or as the name of a variable that is set"))
    hidden({**chosen_variables, **assigned})  # should it print them
    slurm = chosen_slurm(device, **executor)
    conditions = Conditions(
        replace(workload, timeout=timeout) if timeout else workload,
        device_of_a_job(slurm.device, slurm.gpus) if slurm else choose_device(device, must_exist=not dry_run),
        chosen,
        chosen_variables,
        choice,
        gpu_checks=frozenset(() if no_gpu_checks else GPU_CHECKS).difference(skipped_checks),
        slurm=slurm,
        symptom=symptom,
    )
    return replace(conditions, workload=with_ranks(conditions.workload, ranks, conditions.gpus))
