"""The lines of a pip: section, which have the syntax of requirements.txt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from envbisect.errors import BadInput
from envbisect.inputs.text import read_text

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_LOCATION = re.compile(r"[\w+]+://|[./~]|\S+\.(whl|tar\.gz|zip)$")
_MAX_INCLUDE_DEPTH = 16


@dataclass
class PipLines:
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)

    def add(self, lines: Iterable[str], source: Path, depth: int = 0) -> None:
        for raw in lines:
            line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", raw).strip()
            if option := _OPTION.fullmatch(line):
                self._add_option(option[1], option[2], source, depth)
            elif line:
                self.requirements.append(_checked(line, source))

    def _add_option(self, name: str, value: str, source: Path, depth: int) -> None:
        if name in ("-r", "--requirement", "-c", "--constraint"):
            if depth >= _MAX_INCLUDE_DEPTH:
                raise BadInput(f"{source}: '{name} {value}' includes itself.", "Remove the loop of -r lines.")
            included = source.parent / value
            is_constraint = name in ("-c", "--constraint")
            into = PipLines(self.constraints, self.constraints, self.options) if is_constraint else self
            into.add(read_text(included).replace("\\\n", " ").splitlines(), included, depth + 1)
        elif name in ("-e", "--editable"):
            raise BadInput(
                f"{source}: '{name} {value}' is an editable install, which has no fixed content to compare.",
                "For a URL, drop the -e. For your own code, remove the line and pass --env PYTHONPATH=FOLDER.",
            )
        else:
            self.options.append(f"{name} {value}".strip())


def _checked(line: str, source: Path) -> str:
    if not _LOCATION.match(line):
        try:
            Requirement(line)
        except InvalidRequirement:
            raise BadInput(
                f"{source}: '{line}' is not a pip requirement.", "Write it as name or name==version (two = signs)."
            ) from None
    return line
