"""The local runtime: a prefix on this machine, activated as conda would."""

import json
from collections.abc import Mapping, Sequence

from envbisect.packages.cache import Cache
from envbisect.packages.lock import Lock
from envbisect.packages.prefix import Prefix
from envbisect.runtimes.host import SYSTEM_PATH, inherited_variables
from envbisect.runtimes.process import Process

# Moves our channel to descriptors 3 and 4 before anything can print into it, and sends one empty line when the
# environment is active. The command comes as arguments, so no text of the user's is parsed here.
_ACTIVATE = """
exec 3<&0 4>&1 </dev/null 1>&2
activate() { for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script"; done; }
activate 3<&- 4>&-
echo >&4
exec "$@"
"""

_JIT_CACHES = (
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


class LocalRuntime:
    name = "local"

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.inherited = inherited_variables(cache)

    def start(self, lock: Lock, prefix: Prefix, command: Sequence[str], extra: Mapping[str, str]) -> Process:
        """The first line that the process sends says that activation is over. The lock's variables win over `extra`,
        as a conda environment's do over the shell's."""
        variables = {
            "PATH": SYSTEM_PATH,
            "PYTHONNOUSERSITE": "1",
            **{name: str(self.cache.folder("jit", lock.id, name.lower())) for name in _JIT_CACHES},
            **self.inherited,
            **extra,
            **_package_variables(prefix),
            **lock.variables,
            "CONDA_PREFIX": str(prefix.path),
            "CONDA_DEFAULT_ENV": str(prefix.path),
            "CONDA_SHLVL": "1",
        }
        variables["PATH"] = f"{prefix.path}/bin:{variables['PATH']}:{SYSTEM_PATH}"
        if extra.get("CUDA_VISIBLE_DEVICES") is not None:  # the choice of device is the same for every lock
            variables["CUDA_VISIBLE_DEVICES"] = extra["CUDA_VISIBLE_DEVICES"]
        return Process(["bash", "--noprofile", "--norc", "-c", _ACTIVATE, "envbisect", *command], variables)


def _package_variables(prefix: Prefix) -> dict[str, str]:
    files = sorted((prefix.path / "etc" / "conda" / "env_vars.d").glob("*.json"))
    return {name: str(value) for file in files for name, value in json.loads(file.read_text()).items()}
