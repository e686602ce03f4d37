"""envbisect inspect"""

from dataclasses import replace
from pathlib import Path

import click

from envbisect.cli.output import answer, check_writable, json_option


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def inspect(file: Path, json_file: str | None) -> None:
    """Show what is read from one input. Uses no network."""
    from envbisect.inputs.read import read_input
    from envbisect.progress import Progress
    from envbisect.report.inspection import inspection_json, inspection_text
    from envbisect.resolve.conda_solver import host_platform
    from envbisect.runtimes.images.engine import find, is_image
    from envbisect.runtimes.images.image import Image
    from envbisect.store.cache import Cache

    check_writable(json_file, (file,))
    if is_image(file):
        cache, quiet = Cache.default(offline=True), Progress()
        image = Image.read(find(file, False, cache, quiet), cache, quiet)
        spec, system = replace(image.spec, variables=image.variables), image.as_it_is.contents.managed_by("system")
    else:
        spec, system = read_input(file, host_platform()), []
    answer(inspection_text(spec, system), inspection_json(spec, system), json_file)
