"""envbisect doctor"""

from dataclasses import asdict

import click

from envbisect.cli.output import answer, check_writable, json_option
from envbisect.errors import BadInput


@click.command()
@click.option("--offline", is_flag=True, help="Do not try the solver.")
@click.option("--gpu", is_flag=True, help="Instead, test the whole GPU path. It takes a few minutes.")
@click.option("--python", metavar="PATH", help="With --gpu: an interpreter that has torch. Else one is built.")
@click.option("--device", metavar="cuda[:N]|cpu", help="With --gpu: the card. cpu rehearses the test without one.")
@json_option
def doctor(offline: bool, gpu: bool, python: str | None, device: str | None, json_file: str | None) -> None:
    """Show what this machine can do: solver, runtimes, GPU, noise and free disk."""
    from envbisect.cli.live import live_progress
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands.doctor import examine
    from envbisect.commands.self_test import self_test
    from envbisect.report.words import SCHEMA
    from envbisect.store.cache import Cache

    check_writable(json_file, ())
    if (python or device) and not gpu:
        raise BadInput("--python and --device belong to the test of a GPU.", "Add --gpu.")
    if gpu:
        with cache_and_progress(offline) as (cache, progress):
            items = list(self_test(device or "cuda", python, cache, progress))
    else:
        with live_progress() as progress:
            items = list(examine(Cache.default(offline), progress))
    text = "\n".join(f"{item.name:<11}{item.state:<9}{item.detail}" for item in items)
    is_sound = all(item.state != "problem" for item in items)
    if gpu:
        outcome = "All that was tried works" if is_sound else "Some of it does not work"
        text = f"{outcome}. To report that, paste:\n\n```\n{text}\n```"
    answer(text, {"schema": SCHEMA, "items": list(map(asdict, items))}, json_file)
    raise SystemExit(not is_sound)
