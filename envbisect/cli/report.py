"""envbisect report"""

from pathlib import Path

import click

from envbisect.cli.output import verbose_option
from envbisect.errors import printable


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default="envbisect-out")
@click.option("--markdown", is_flag=True, help="Print Markdown, ready to paste.")
@verbose_option
def report(folder: Path, markdown: bool, verbose: bool) -> None:
    """Write the reports of the run in FOLDER again. Uses no network, and times nothing."""
    from envbisect.report.folder import render_again
    from envbisect.report.pages.text import as_markdown, as_terminal

    for page, file in render_again(folder):
        click.echo(printable(as_markdown(page) if markdown else as_terminal(page, verbose)))
        click.echo(printable(f"Wrote {file} and {file.with_suffix('.md').name}."), err=True)
