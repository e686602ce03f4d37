"""envbisect benches"""

import textwrap

import click

from envbisect.cli.output import answer, check_writable, json_option


@click.command()
@json_option
def benches(json_file: str | None) -> None:
    """List the built-in benchmarks and their parameters."""
    from envbisect.measure.workload import built_in_benchmarks, describe_built_in
    from envbisect.report.words import SCHEMA

    check_writable(json_file, ())
    found = list(map(describe_built_in, built_in_benchmarks()))
    lines = []
    for about in found:
        for index, text in enumerate(filter(None, (about.summary, about.report, f"--param {', '.join(about.params)}"))):
            lines += textwrap.wrap(
                text, 110, initial_indent=f"{'' if index else about.name:<13}", subsequent_indent=" " * 13
            )
    answer("\n".join(lines), {"schema": SCHEMA, "benchmarks": [about._asdict() for about in found]}, json_file)
