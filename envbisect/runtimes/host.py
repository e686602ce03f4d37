"""What a measured process inherits from the host. Everything else could make the two sides differ, or hide that
they do."""

import os
from collections.abc import Mapping
from pathlib import Path

from envbisect.model.lock import digest
from envbisect.store.cache import Cache

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

_INHERITED = {
    *("HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    # These describe the processor to OpenBLAS builds that are too old to know it, and that crash without them.
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"),
}
_INHERITED_PREFIXES = ("LC_", "SLURM_")
_DRIVER_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*")


def inherited_variables(cache: Cache, host: Mapping[str, str] = os.environ) -> dict[str, str]:
    variables = {
        name: value for name, value in host.items() if name in _INHERITED or name.startswith(_INHERITED_PREFIXES)
    }
    if driver := _driver_folder(host.get("LD_LIBRARY_PATH", ""), cache):
        variables["LD_LIBRARY_PATH"] = str(driver)
    return variables


def _driver_folder(library_path: str, cache: Cache) -> Path | None:
    """Links to the driver's libraries alone: the folder that holds them may also hold a cuDNN, which would shadow
    the environment's."""
    found: dict[str, str] = {}
    for folder in filter(None, library_path.split(":")):
        for pattern in _DRIVER_LIBRARIES:
            for library in sorted(Path(folder).absolute().glob(pattern)):
                found.setdefault(library.name, str(library))

    def fill(folder: Path) -> None:
        for name, library in found.items():
            (folder / name).symlink_to(library)

    return cache.entry("driver", digest(found), fill) if found else None


def lasting(variables: Mapping[str, str]) -> dict[str, str]:
    """Without those that differ from job to job, so that the next job can resume a run."""
    return {name: value for name, value in variables.items() if not name.startswith("SLURM_")}
