"""A site's plugins of NCCL. Where NCCL_NET names a network whose plugin is not found, NCCL does not start."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path


def plugin_libraries(folders: Sequence[Path], variables: Mapping[str, str]) -> dict[str, str]:
    """By the name that the loader asks for: the plugins in the `folders` of a library path, and what they need."""
    named = [entry for name, value in variables.items() if _names_a_plugin(name) for entry in value.split(",")]
    plugins: dict[str, str] = {}
    for folder in folders:
        for file in (*sorted(folder.glob("libnccl-*.so*")), *(folder / name for name in named if "/" not in name)):
            if os.path.isfile(file):
                plugins.setdefault(file.name, str(file))
    found: dict[str, str] = {}
    for plugin in (*plugins.values(), *(name for name in named if "/" in name)):
        found = _needs(plugin, folders) | found
    # CUDA's libraries, cuDNN and NCCL itself have to be the environment's.
    return {
        name: file for name, file in (found | plugins).items() if not re.match(r"lib(cu(?!rl)|nv|npp|nccl\.)", name)
    }


def without_plugins(variables: Mapping[str, str]) -> dict[str, str]:
    """For a container, which has neither the site's plugins nor the libraries for its InfiniBand."""
    return {
        name: value
        for name, value in variables.items()
        if not (name == "NCCL_NET" or _names_a_plugin(name)) or value.lower() in ("socket", "none")
    }


def _names_a_plugin(variable: str) -> bool:
    return variable.startswith("NCCL_") and variable.endswith("_PLUGIN")


def _needs(plugin: str, folders: Sequence[Path]) -> dict[str, str]:
    """Also what it finds relative to itself, which a link to it would not. The system's own are found anyway."""
    variables = {"PATH": os.defpath, "LD_LIBRARY_PATH": ":".join(map(str, folders))}
    with suppress(OSError):
        listed = os.fsdecode(subprocess.run(["ldd", plugin], env=variables, capture_output=True).stdout)
        return {
            name: file
            for name, file in re.findall(r"^\s*([^\s/]+) => (/.*) \(0x", listed, re.MULTILINE)
            if not re.fullmatch(r"(/usr)?/lib(64|/\w+-linux-gnu)?", os.path.realpath(os.path.dirname(file)))
        }
    return {}
