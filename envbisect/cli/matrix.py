"""envbisect matrix"""

from pathlib import Path
from typing import Any

import click

from envbisect.cli.measuring import measuring_options, run_options
from envbisect.cli.output import answer, check_writable, json_option, write_text
from envbisect.cli.resolving import resolving_options


@click.command()
@click.argument("base", type=click.Path(path_type=Path))
@click.option(
    "--vary",
    "varied",
    metavar="NAME=A,B,...",
    multiple=True,
    required=True,
    help="An axis: pytorch, cuda, cudnn, any package, pip:NAME or variable:NAME.",
)
@measuring_options
@click.option("--rounds", type=click.IntRange(min=2), default=5, show_default=True, help="Processes for each cell.")
@click.option("--csv", "csv_file", metavar="FILE", help="Also write the table as CSV.")
@json_option
@resolving_options("date")
def matrix(
    base: Path,
    varied: tuple[str, ...],
    rounds: int,
    dry_run: bool,
    csv_file: str | None,
    json_file: str | None,
    **measuring: Any,
) -> None:
    """Time every combination of some packages' versions on BASE."""
    from envbisect.cli.using import cache_and_progress
    from envbisect.commands.matrix import run
    from envbisect.report.folder import save
    from envbisect.report.matrix import matrix_csv, matrix_json
    from envbisect.resolve.resolver import Resolver

    check_writable(json_file, (base,))
    check_writable(csv_file, (base,), "--csv")
    options = run_options(dry_run=dry_run, **measuring)
    with cache_and_progress(options.resolving.offline) as (cache, progress):
        result = run.plan(base, varied, options, Resolver(cache, progress, options.resolving))
        if not dry_run:
            result = run.measure(result, rounds, cache, progress)
    document, table = matrix_json(result), matrix_csv(result)
    if not dry_run:
        save(options.out, "matrix", document)
        write_text(options.out / "matrix.csv", table)
    if csv_file not in (None, "-"):
        write_text(Path(str(csv_file)), table)
    answer(table.replace("\r\n", "\n").rstrip() if csv_file == "-" else document["summary"], document, json_file)
