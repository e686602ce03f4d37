"""The options of every command that resolves an input."""

import functools
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from envbisect.cli.values import assignments
from envbisect.errors import BadInput
from envbisect.resolve.options import Resolving

Command = Callable[..., Any]


def resolving_options(*dates: str) -> Callable[[Command], Command]:
    """Passes them on as one argument, `resolving`. `dates` are the names of the date options, one for each input."""
    options = [
        *(
            click.option(
                f"--{name}",
                type=click.DateTime(["%Y-%m-%d"]),
                metavar="YYYY-MM-DD",
                help="Solve as of the end of that day (UTC).",
            )
            for name in dates
        ),
        click.option("--with", "added", metavar="SPEC", multiple=True, help="Add this requirement to every input."),
        click.option("--offline", is_flag=True, help="Use only what the cache has from an earlier run."),
        click.option("--strict", is_flag=True, help="Refuse a pin that cannot be met, instead of relaxing it."),
        click.option("--channel", "channels", metavar="CHANNEL", multiple=True, help="Search this channel first."),
        click.option(
            "--channel-map", metavar="FROM=TO", multiple=True, help="Use another channel in place of one, or of '*'."
        ),
        click.option("--python", metavar="VERSION", default="", help="For an input that has only pip packages."),
        click.option(
            "--solver",
            type=click.Choice(["rattler", "conda-lock"]),
            default="rattler",
            show_default=True,
            help="What solves the conda packages.",
        ),
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(
            solver: str, strict: bool, channels: list[str], channel_map: list[str], python: str, **others: Any
        ) -> Any:
            if not re.fullmatch(r"([0-9]+\.[0-9]+(\.[0-9]+)?)?", python):
                raise BadInput(f"--python {python} is not a version.", "Write it like --python 3.11.")
            targets = {name.rstrip("/"): to for name, to in assignments(channel_map, "--channel-map", "FROM=TO")}
            if not all(targets.values()):
                raise BadInput("A --channel-map has no target.", "Write it like --channel-map pytorch=conda-forge.")
            offline, added = others.pop("offline"), _requirements(others.pop("added"))
            days: list[datetime | None] = [others.pop(name.replace("-", "_")) for name in dates]
            ends = [day and day.replace(hour=23, minute=59, second=59, tzinfo=UTC) for day in days]
            return command(
                resolving=Resolving(solver, strict, channels, targets, python, ends, offline, added=added), **others
            )

        for option in reversed(options):
            gathered = option(gathered)
        return gathered

    return decorate


def _requirements(texts: Sequence[str]) -> tuple[str, ...]:
    from envbisect.inputs.requirement_list import split

    return tuple(word for text in texts for word in split(text, "--with"))


def the_same_input(old: Path, resolving: Resolving) -> Path:
    if not resolving.dates[0]:
        raise BadInput(
            f"There is nothing to compare {old} with.",
            "Give a second environment, or the day on which it was still good: --old-date 2025-03-01.",
        )
    return old
