"""envbisect doctor"""

from dataclasses import asdict

import click

from envbisect.cli.output import answer, check_writable, json_option


@click.command()
@click.option("--offline", is_flag=True, help="Do not try the solver.")
@json_option
def doctor(offline: bool, json_file: str | None) -> None:
    """Show what this machine can do: solver, runtimes, GPU, noise and free disk."""
    from envbisect.cli.live import live_progress
    from envbisect.commands.doctor import examine
    from envbisect.report.words import SCHEMA
    from envbisect.store.cache import Cache

    check_writable(json_file, ())
    with live_progress() as progress:
        items = list(examine(Cache.default(offline), progress))
    text = "\n".join(f"{item.name:<11}{item.state:<9}{item.detail}" for item in items)
    answer(text, {"schema": SCHEMA, "items": list(map(asdict, items))}, json_file)
    raise SystemExit(any(item.state == "problem" for item in items))
