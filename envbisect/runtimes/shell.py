"""The variables of the user's shell that no process inherits, although they may decide what it does."""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from envbisect.model.lock import Lock

# They decide what raises and what is printed, and cannot shadow a package.
_SWITCHES = re.compile(
    r"PYTHON(WARNINGS|OPTIMIZE|DEVMODE|HASHSEED|UTF8|IOENCODING|COERCECLOCALE|WARNDEFAULTENCODING|INTMAXSTRDIGITS"
    r"|ASYNCIODEBUG|MALLOC|_GIL|_JIT)"
)
# Any library may read any other name.
_OF_NO_WORKLOAD = re.compile(
    # the shell, the terminal and the session
    r"_+|_+(?:CE|LM|LMFILES|ModuleTable|conda|vsc)\w*|HOME|PATH|(OLD)?PWD|SHELL|SHLVL|HOSTNAME|HIST[A-Z]+|PS\d|MAIL"
    r"|PROMPT_\w+|EDITOR|VISUAL|(MAN)?PAGER|BROWSER|LESS\w*|LS_?COLORS|(MAN|INFO)PATH|(COLOR)?TERM(INFO|_\w+)?"
    r"|COLUMNS|LINES|TMUX\w*|STY|WINDOWID|(SSH|SUDO|XDG|DBUS|GNOME|GTK|KDE|GPG|ZSH|VTE|VSCODE|WSL|SYSTEMD|DEBIAN|MOTD)_\w+"
    # what installs, runs and schedules
    r"|(CONDA|MAMBA|PIXI|UV|PIP|POETRY|PYENV|ENVBISECT|DOCKER|APPTAINER|SINGULARITY|SLURM|SBATCH|LMOD|NVM)_\w+"
    r"|CONDARC|VIRTUAL_ENV\w*|MODULE(PATH\w*|SHOME|S_\w+)|LOADEDMODULES|(CI|GITHUB|GITLAB|RUNNER|ACTIONS)_\w+"
    r"|PYTHONDONTWRITEBYTECODE|PYTHONNOUSERSITE|PYTHONSTARTUP"
)


def pythons_switches(ends: Iterable[Lock], host: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Less those that an end sets. The shell may have them from that end, and the other must not get them."""
    own = {name for lock in ends for name in lock.variables}
    return {name: value for name, value in host.items() if _SWITCHES.fullmatch(name) and name not in own}


def withheld(
    inherited: Mapping[str, str], given: Collection[str], ends: Collection[Lock], host: Mapping[str, str] = os.environ
) -> list[str]:
    """Their names. One that is `given`, or that every end sets, would have been overridden anyway."""
    left = (name for name, value in host.items() if value and name.isidentifier() and inherited.get(name) != value)
    unset = (name for name in left if name not in given and any(name not in lock.variables for lock in ends))
    return sorted(name for name in unset if not _OF_NO_WORKLOAD.fullmatch(name))
