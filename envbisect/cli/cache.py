"""envbisect cache"""

import time
from pathlib import Path

import click

from envbisect.cli.output import answer, check_writable, json_option
from envbisect.cli.resolving import resolving_options
from envbisect.cli.values import Size
from envbisect.resolve.options import Resolving

_UNUSED_DAYS = 30


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def cache(context: click.Context, json_file: str | None) -> None:
    """Show the cache's size; or prune, cap or fill it."""
    if context.invoked_subcommand:
        return
    from envbisect.report.words import SCHEMA, size
    from envbisect.store import pruning
    from envbisect.store.cache import Cache

    check_writable(json_file, ())
    own = Cache.default()
    sizes, cap = pruning.sizes(own), pruning.cap(own)
    lines = [f"{section:<15}{size(amount):>9}" for section, amount in sizes.items()]
    lines.append(
        f"{size(sum(sizes.values()))} in {own.root}, with {'no cap' if cap is None else 'a cap of ' + size(cap)}."
    )
    document = {"schema": SCHEMA, "path": str(own.root), "bytes": sum(sizes.values()), "sections": sizes, "cap": cap}
    answer("\n".join(lines), document, json_file)


@cache.command()
@click.option("--to", type=Size(), help="Until it is no larger than this, such as 20G. 0 empties it.")
@click.option(
    "--days",
    type=click.IntRange(min=0),
    help=f"Whatever was not used for so long.  [default without --to: {_UNUSED_DAYS}]",
)
def prune(to: int | None, days: int | None) -> None:
    """Remove what was used longest ago."""
    from envbisect.report.words import size
    from envbisect.store import pruning
    from envbisect.store.cache import Cache

    days = _UNUSED_DAYS if days is None and to is None else days
    since = 0.0 if days is None else time.time() - min(days, 10**6) * 86400
    pruned = pruning.prune(Cache.default(), float("inf") if to is None else to, since)
    click.echo(f"Freed {size(pruned.freed)}.")


@cache.command()
@click.argument("limit", metavar="SIZE|none")
def cap(limit: str) -> None:
    """Prune to SIZE after each run (50G unless set). A run may exceed it while it lasts."""
    from envbisect.store import pruning
    from envbisect.store.cache import Cache

    pruning.set_cap(Cache.default(), None if limit == "none" else Size().convert(limit, None, None))
    click.echo("The cache has no cap." if limit == "none" else f"The cache will be pruned to {limit} after each run.")


@cache.command()
@click.argument("inputs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--runtime", type=click.Choice(["auto", "apptainer"]), default="auto", help="apptainer converts docker:// images."
)
@resolving_options()
def add(inputs: tuple[Path, ...], runtime: str, resolving: Resolving) -> None:
    """Resolve and build INPUTS, for a later run with --offline. Give the baseline or the old one first."""
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands.given import Inputs
    from envbisect.resolve.resolver import Resolver
    from envbisect.store.prefix import build_prefix

    with cache_and_progress(resolving.offline) as (own, progress):
        given = Inputs(inputs, Resolver(own, progress, resolving), runtime)
        for resolved in (*given.as_they_are(), *(given.rebuilt_alike() if given.images else ())):
            progress.doing(f"Building {resolved.label}")
            build_prefix(resolved.lock, own)
    click.echo(f"Built. They stay in {own.root}.")
