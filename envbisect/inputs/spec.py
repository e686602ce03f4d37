"""What every reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class EnvironmentSpec:
    """An environment as it was asked for: constraints, not yet packages."""

    label: str  # names the input in messages
    folder: Path  # relative paths in the input start here
    channels: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()  # match specs
    pip: tuple[str, ...] = ()  # requirements
    pip_constraints: tuple[str, ...] = ()  # these limit a package without asking for it
    pip_options: tuple[str, ...] = ()  # whole lines, such as "--index-url URL"
    variables: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what was assumed or left out
