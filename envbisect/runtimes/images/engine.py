"""Finds the image or installed environment that an argument names, and has its packages listed from inside."""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from envbisect import probe
from envbisect.errors import BadInput, Unavailable, excerpt
from envbisect.inputs.read import installed_prefix
from envbisect.masking import masked
from envbisect.progress import Progress
from envbisect.runtimes import apptainer
from envbisect.runtimes.base import Mount
from envbisect.runtimes.recipe import check_image_name
from envbisect.store.cache import Cache

# Its text is part of an image's id, which saved baselines hold. What else is to be learned goes into inventory.py.
SCRIPT = Path(probe.__file__).with_name("listing.py").read_text()

# A Path has made docker:/ of docker://.
_ARGUMENT = re.compile(r"(?:docker:/+(?P<tag>[^#]*)|(?P<file>.+\.sif))(?:#(?P<prefix>/.*))?", re.DOTALL)
_WITH_ANY_PYTHON = """
for python in "$2/bin/python" /opt/*/bin/python /opt/*/envs/*/bin/python python3 python /*/bin/python; do
    if "$python" -I -c 'f""' 2>/dev/null; then exec "$python" -I -c "$1" "$2"; fi
done
echo "it has no Python 3.6 or later" >&2
exit 1
"""


@dataclass(frozen=True)
class Found:
    label: str
    location: str  # as Lock.container has it
    state: str
    prefix: str  # that the user named, if any
    run: Callable[[list[str], Sequence[Mount]], tuple[int, bytes, bytes]]
    user: Callable[[], str] = str  # whom its recipe's later lines would run as, unless that is root
    entry_point: str = ""  # of one that Docker runs

    def listing(self) -> dict[str, Any]:
        inside = ["bash", "--noprofile", "--norc", "-c", _WITH_ANY_PYTHON, "envbisect"]
        status, output, errors = self.run(
            [*(inside if self.location else [sys.executable, "-I", "-c"]), SCRIPT, self.prefix], ()
        )
        if status or not output:
            raise BadInput(
                f"The packages of {self.label} cannot be listed:\n{excerpt(errors.decode(errors='replace'), 3)}",
                "An image needs bash and Python. Name its environment like IMAGE#/opt/conda/envs/main.",
            )
        if b"source: /.singularity.d/env/" in errors:  # Apptainer goes on without the image's variables
            raise BadInput(
                f"Apptainer cannot set the variables of {self.label}:\n{excerpt(errors.decode(errors='replace'), 3)}",
                "Mend the image. Backquotes in an ENV do not survive the conversion from Docker.",
            )
        return dict(json.loads(output.splitlines()[-1]))


def is_image(argument: Path) -> bool:
    return _ARGUMENT.fullmatch(str(argument)) is not None


def is_file_image(argument: Path) -> bool:
    return bool((match := _ARGUMENT.fullmatch(str(argument))) and match["file"])


def find(argument: Path, by_apptainer: bool, cache: Cache, progress: Progress, pull: bool = False) -> Found:
    """Docker's images are run by Docker if a daemon answers."""
    match = _ARGUMENT.fullmatch(str(argument))
    assert match
    reference = match["file"] or f"docker://{check_image_name(match['tag'], 'docker://')}"
    label, prefix = reference + (f"#{match['prefix']}" if match["prefix"] else ""), match["prefix"] or ""
    if not (match["file"] or by_apptainer):
        from envbisect.runtimes.docker.daemon import Daemon, NoDocker

        try:
            daemon = Daemon()
        except NoDocker as error:
            if not apptainer.is_installed():
                raise Unavailable(
                    f"{label} cannot be run: {error.cause}.", f"{error.next_step} Or install Apptainer."
                ) from None
        else:
            try:
                location = daemon.image_id(match["tag"], progress, cache.offline)
            except NoDocker as error:
                raise Unavailable(f"{label}: {error.cause}", "Check its name and tag.") from None
            return Found(
                label,
                location,
                location,
                prefix,
                partial(daemon.output_of, location),
                partial(daemon.user_of, location),
                masked(shlex.join(daemon.entry_point_of(location))),
            )
    file = apptainer.local_image(reference, cache, progress, pull)
    return Found(label, str(file), apptainer.state_of(file), prefix, partial(apptainer.output_of, file))


def find_here(argument: Path) -> Found | None:
    """A conda environment or a virtualenv of this machine. It has no state: it may change at any time."""
    prefix = installed_prefix(argument)
    return Found(str(argument), "", "", str(prefix), _run_here) if prefix else None


def _run_here(command: list[str], _mounts: Sequence[Mount]) -> tuple[int, bytes, bytes]:
    """With no variable of the user's shell, as it would be measured, and so with no list of the system's packages."""
    done = subprocess.run(command, env={"PATH": "/nonexistent"}, cwd="/", input=b"", capture_output=True)
    return done.returncode, done.stdout, done.stderr
