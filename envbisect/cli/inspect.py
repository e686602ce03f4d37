"""envbisect inspect"""

from pathlib import Path

import click

from envbisect.cli.output import answer, check_writable, json_option


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def inspect(file: Path, json_file: str | None) -> None:
    """Show what is read from one input. Uses no network."""
    from envbisect.inputs.read import read_input
    from envbisect.packages.conda_solver import host_platform
    from envbisect.report.inputs import inspection_json, inspection_text

    check_writable(json_file, (file,))
    spec = read_input(file, host_platform())
    answer(inspection_text(spec), inspection_json(spec), json_file)
