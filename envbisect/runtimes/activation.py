"""Activates a prefix as conda would, the same way in every runtime."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envbisect.masking import revealed
from envbisect.model.lock import Lock, digest
from envbisect.runtimes.host import JIT_CACHES, SYSTEM_PATH
from envbisect.store.cache import Cache, mark_used
from envbisect.store.prefix import Prefix
from envbisect.view.base import View

STDOUT = "ENVBISECT_STDOUT"  # the variable that names a file which keeps standard output apart
PLAIN_SHELL = ("bash", "--noprofile", "--norc", "-p", "-c")  # without -p, it would run the file that BASH_ENV names

# Moves our channel to descriptors 3 and 4 before anything can print into it. The second shell runs BASH_ENV's file, as
# a part of the activation that no timed shell repeats. It sends one empty line when the environment is active.
# The command comes as arguments, so no text of the user's is parsed here.
_REDIRECT = 'exec 3<&0 4>&1 </dev/null 1>&2; exec "$BASH" --noprofile --norc -c "$@"'
_ACTIVATE = """
unset BASH_ENV
activate() { for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script"; done; }
activate 3<&- 4>&-
[ -z "$ENVBISECT_STDOUT" ] || exec >"$ENVBISECT_STDOUT"
unset ENVBISECT_STDOUT BASH_ENV
echo >&4
exec "$@"
"""


def with_python_path(folder: str, command: Sequence[str], *assignments: str) -> list[str]:
    """Puts the folder first, after the activation, which may set that variable too."""
    script = f'export PYTHONPATH="$1${{PYTHONPATH:+:$PYTHONPATH}}" {shlex.join(assignments)}; shift; exec "$@"'
    return [*PLAIN_SHELL, script, "envbisect", folder, *command]


def activated(command: Sequence[str]) -> list[str]:
    return [*PLAIN_SHELL, _REDIRECT, "envbisect", _ACTIVATE, "envbisect", *command]


def jit_folder(lock: Lock, cache: Cache) -> Path:
    return mark_used(cache.folder("jit", lock.id))


def kernel_cache(cache: Cache) -> Path:
    """One for all locks. The driver files what it compiles by content, and may take minutes over it."""
    return mark_used(cache.folder("jit", digest("kernels")))


def variables_for(
    lock: Lock, prefix: Prefix, cache: Cache, given: Mapping[str, str], view: View, driver: str = ""
) -> dict[str, str]:
    """The lock's variables win over the given ones, as a conda environment's do over the shell's. None of them takes
    away the folder of the GPU's `driver`."""
    jit = jit_folder(lock, cache)
    variables = {
        "PATH": SYSTEM_PATH,
        "PYTHONNOUSERSITE": "1",
        "CUDA_CACHE_PATH": str(kernel_cache(cache)),
        "CUDA_CACHE_MAXSIZE": str(2**32),  # the most that it takes
        **{name: str(cache.folder("jit", jit.name, name.lower())) for name in JIT_CACHES},
        **given,
        **prefix.variables,
        **{name: prefix.relocated(value) for name, value in revealed(lock.variables).items()},
        **(_bytecode_elsewhere(prefix, jit) if prefix.is_the_users else {}),
        "CONDA_PREFIX": str(prefix.path),
        "CONDA_DEFAULT_ENV": str(prefix.path),
        "CONDA_SHLVL": "1",
    }
    variables["PATH"] = f"{prefix.path}/bin:{variables['PATH']}:{SYSTEM_PATH}"
    if driver or prefix.libraries:
        folders = dict.fromkeys([prefix.libraries, variables.get("LD_LIBRARY_PATH"), driver])
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    if "CUDA_VISIBLE_DEVICES" in given:  # the choice of device is the same for every lock
        variables["CUDA_VISIBLE_DEVICES"] = given["CUDA_VISIBLE_DEVICES"]
    variables = view.seen_variables(variables)
    if view.copy and lock.projects:  # their editable installs lead to the real folders
        roots = map(view.seen, project_roots(lock, prefix))
        variables["PYTHONPATH"] = ":".join(filter(None, [variables.get("PYTHONPATH"), *roots]))
    return variables


def project_roots(lock: Lock, prefix: Prefix) -> Iterator[str]:
    for key, folder in lock.projects.items():
        files = (prefix.path / path for path, owner in prefix.owners.items() if owner == key and path.endswith(".pth"))
        lines = (line for file in files for line in os.fsdecode(file.read_bytes()).splitlines())
        yield from [line for line in lines if line.startswith("/")] or [folder]


def _bytecode_elsewhere(prefix: Prefix, folder: Path) -> dict[str, str]:
    """Before 3.8, Python can only do without."""
    is_old = any(prefix.path.glob("lib/python3.[67]"))
    return {"PYTHONDONTWRITEBYTECODE": "1"} if is_old else {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
