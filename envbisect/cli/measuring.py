"""The options of every command that measures, and the conditions that they describe."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from envbisect.errors import BadInput

if TYPE_CHECKING:
    from envbisect.measure.executor import Conditions
    from envbisect.measure.samples import Metric

F = TypeVar("F", bound=Callable[..., Any])

_BENCHMARK_METRICS = ("step", "startup", "first-step", "memory", "device-memory")
_COMMAND_METRICS = ("step", "memory")


class Duration(click.ParamType[float]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(s|m|min|h|)", str(value).strip())
        if not match or not float(match[1]):
            self.fail(f"'{value}' is not a time such as 90, 90s, 20m or 2h.", param, ctx)
        return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)


class Between(click.ParamType[float]):
    """A number strictly between two others. click's own range lets 'nan' through."""

    name = "number"

    def __init__(self, low: float, high: float, example: str) -> None:
        self.low, self.high, self.example = low, high, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = float(click.FLOAT.convert(value, param, ctx))
        if not self.low < number < self.high:
            self.fail(f"{value} is not {self.example}.", param, ctx)
        return number


def _image_name(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str:
    from envbisect.runtimes.recipe import check_image_name

    return check_image_name(name, "--base-image") if name else ""


base_image_option = click.option(
    "--base-image", metavar="IMAGE", callback=_image_name, help="Needs glibc and bash.  [default: debian:12-slim]"
)


def measuring_options(command: F) -> F:
    options = [
        click.option(
            "--bench",
            metavar="NAME|FILE.py",
            help="One that 'envbisect benches' lists, or a file with step(state).",
        ),
        click.option(
            "--param", "params", metavar="KEY=VALUE", multiple=True, help="An argument of the benchmark's setup()."
        ),
        click.option("--command", metavar="CMD", help="A shell command to time from start to end, instead of --bench."),
        click.option(
            "--device", metavar="auto|cpu|cuda[:N]", default="auto", help="auto takes CUDA when there is one."
        ),
        click.option(
            "--runtime",
            type=click.Choice(["auto", "local", "docker", "apptainer"]),
            default="auto",
            help="auto takes Docker when a daemon answers and can reach the device. apptainer is not available.",
        ),
        base_image_option,
        click.option(
            "--mount", "mounts", metavar="PATH[:TARGET][:rw]", multiple=True, help="Data for the containers to see."
        ),
        click.option("--bake", is_flag=True, help="Build an image of each environment, instead of mounting it."),
        click.option(
            "--no-gpu-checks", is_flag=True, help="Go on although the GPU is busy, throttled or seems not to fit."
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
            default="step",
            help="step (default), a phase such as backward, startup, first-step, memory, device-memory; or, for a "
            "number that --command prints, lower:REGEX or higher:REGEX, whichever is better.",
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
        click.option("--dry-run", is_flag=True, help="Show the plan and the download size. Needs no GPU."),
        click.option(
            "--out", type=click.Path(path_type=Path), default="envbisect-out", show_default=True, help="The run folder."
        ),
        click.option("--fresh", is_flag=True, help="Do not resume an unfinished run."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def assignments(texts: Sequence[str], option: str, form: str) -> list[tuple[str, str]]:
    pairs = []
    for text in texts:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise BadInput(f"{option} {text} is incomplete.", f"Write it as {option} {form}.")
        pairs.append((name, value))
    return pairs


def conditions(
    bench: str | None,
    params: Sequence[str],
    command: str | None,
    device: str,
    runtime: str,
    variables: Sequence[str],
    timeout: float | None,
    metric: str,
    base_image: str,
    mounts: Sequence[str],
    bake: bool,
    no_gpu_checks: bool,
    dry_run: bool,
) -> "Conditions":
    from envbisect.measure.device import choose_device
    from envbisect.measure.executor import Conditions
    from envbisect.measure.workload import Benchmark, Command, Workload
    from envbisect.runtimes.base import Mount, RuntimeChoice

    if dry_run and not (bench or command):
        command = "true"  # a plan does not depend on what is timed
    if bool(bench) == bool(command and command.strip()):
        raise BadInput("Give exactly one of --bench and --command.", "For example: --bench unet3d")
    if command and params:
        raise BadInput("--param only applies to --bench.", "Put the arguments into the command itself.")
    if runtime == "apptainer":
        raise BadInput("This version has no apptainer runtime.", "Use --runtime local, which needs nothing installed.")
    choice = RuntimeChoice(runtime, base_image, tuple(map(Mount.parse, mounts)), bake)
    if runtime == "local" and choice.needs_containers:
        raise BadInput("--bake, --base-image and a --mount with a target need containers.", "Use --runtime docker.")
    chosen, pattern = _metric(metric, bool(command))
    workload: Workload = (
        Benchmark.named(bench, dict(assignments(params, "--param", "KEY=VALUE")))
        if bench
        else Command(str(command), pattern)
    )
    given = [f"{text}={os.environ[text]}" if text in os.environ else text for text in variables]
    return Conditions(
        replace(workload, timeout=timeout) if timeout else workload,
        choose_device(device, must_exist=not dry_run),
        chosen,
        dict(assignments(given, "--env", "NAME=VALUE, or as the name of a variable that is set")),
        choice,
        gpu_checks=not no_gpu_checks,
    )


def _metric(text: str, for_command: bool) -> tuple["Metric", str]:
    from envbisect.measure.samples import PHASE, Metric

    direction, colon, pattern = text.partition(":")
    if colon and direction in ("lower", "higher"):
        if not for_command:
            raise BadInput(f"--metric {direction}: reads the output of a command.", "Use it with --command.")
        example = f"For example: --metric '{direction}:rate ([0-9.]+)'"
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise BadInput(f"--metric {text} is not a regular expression: {error}.", example) from None
        if groups != 1:
            raise BadInput(f"--metric {text} needs one pair of parentheses, round the number.", example)
        return Metric("printed", higher_is_better=direction == "higher"), pattern
    if for_command and text not in _COMMAND_METRICS:
        raise BadInput(f"A command has no metric '{text}'.", "Use step, memory, lower:REGEX or higher:REGEX.")
    return Metric(text if text in _BENCHMARK_METRICS else PHASE + text.removeprefix(PHASE)), ""
