"""What a measured process inherits from the host: who runs it, and where things are and how to reach them. All else
could shadow a package, or hide that the two sides differ."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envbisect.masking import hidden, is_secret
from envbisect.model.lock import digest
from envbisect.runtimes.nccl_plugins import plugin_libraries
from envbisect.store.cache import Cache

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# Each lock has its own.
JIT_CACHES = (
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "VLLM_CACHE_ROOT",
)

_INHERITED = {
    *("HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    # These describe the processor to OpenBLAS builds that are too old to know it, and that crash without them.
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"),
}
_INHERITED_PREFIXES = ("LC_", "SLURM_")
# These choose how GPUs talk to each other, or give access to them.
_FABRIC = re.compile(r"(NCCL|GLOO|FI|UCX|CUDA_MPS)_\w+")
_CERTIFICATES = re.compile(r"\w*(CA_BUNDLE|CA_CERTS?|CAINFO|SSL_CERT|SSL_ROOTS)\w*")
_WHEREABOUTS = re.compile(
    r"(?i:(https?|ftp|all|no)_proxy)|CC|CXX|FC|CUDAHOSTCXX|SCRATCH|KUBECONFIG|SSH_AUTH_SOCK|KRB5CCNAME|NETRC"
    r"|(HF|HUGGINGFACE|HUGGING_FACE|TRANSFORMERS|WANDB|MLFLOW|COMET|KAGGLE|AWS|AZURE|GOOGLE)_\w+|PG[A-Z]+"
    r"|\w+_(HOME|CACHE|DIR|ROOT|DATA|PATH|FILE|URL|URI|ENDPOINT|HOST)"
)
_NEVER = re.compile(
    r"(_?CONDA|MAMBA|PIXI|UV|PIP|POETRY|PYENV|VIRTUAL_ENV|ENVBISECT|LD|DOCKER|APPTAINER|SINGULARITY|QT|GCONV)_\w+"
    r"|PYTHON\w*|CUDA_CACHE_PATH|\w*(LIBRARY|PLUGIN|INCLUDE|DRIVER|PTXAS)_PATH|\w*COMPILATION_CACHE_DIR"
    r"|(SPARK|R|CUDNN|NCCL|NVRTC|TENSORRT|MKL)_(HOME|PATH|ROOT|DIR)"  # each stands in for a package's own files
)
# How a failure names what it did not find on each of these paths, and an ending that the file may have.
_SEARCHED = {
    "PYTHONPATH": (r"No module named '(\w+)", ".py"),
    "LD_LIBRARY_PATH": (r"([\w.+-]+): cannot open shared", ""),
    "PATH": (r"([\w.+-]+): (?:command )?not found|directory: '([\w.+-]+)'", ""),
}
_DRIVER_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*")


def inherited_variables(cache: Cache, host: Mapping[str, str] = os.environ) -> dict[str, str]:
    variables = {
        name: value for name, value in host.items() if name in _INHERITED or name.startswith(_INHERITED_PREFIXES)
    }
    variables |= fabric(host)
    if driver := _driver_folder(host, cache):
        variables["LD_LIBRARY_PATH"] = str(driver)
    return variables


def fabric(host: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: value for name, value in host.items() if _FABRIC.fullmatch(name) and not _NEVER.fullmatch(name)}


def shared_with_a_daemon(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Where NVIDIA's multi-process service runs, a process reaches the GPU through that service's files."""
    pipes = variables.get("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps"
    return (os.path.realpath(pipes), "/dev/shm") if os.path.exists(f"{pipes}/control") else ()


def whereabouts(visible: Sequence[Path] | None = None, host: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Certificates, proxies, logins, caches of models and data, compilers and tools. A container gets only the
    paths that lie in its `visible` folders."""
    found = {}
    for name, value in host.items():
        is_certificate = _CERTIFICATES.fullmatch(name)
        if (
            _NEVER.fullmatch(name)
            or name in JIT_CACHES
            or not (is_certificate or _WHEREABOUTS.fullmatch(name) or is_secret(name, value))
        ):
            continue
        paths = [Path(part) for part in value.split(":") if part.startswith("/") and "://" not in value]
        is_seen = visible is None or all(any(map(path.is_relative_to, visible)) for path in paths)
        if is_seen and (is_certificate or not any(map(_is_in_an_environment, paths))):
            found[name] = value
    hidden(found)  # should the workload print one
    if visible is None:
        folders = (Path(folder) for folder in host.get("PATH", "").split(":") if folder.startswith("/"))
        found["PATH"] = ":".join(str(folder) for folder in folders if not _is_in_an_environment(folder)) or SYSTEM_PATH
    return found


def what_was_withheld(problem: str, passed: Mapping[str, str], host: Mapping[str, str] = os.environ) -> Iterator[str]:
    """Advice, where a failure speaks of something that only a variable of the user's shell would have given it."""
    words = set(re.findall(r"\b[A-Z][A-Z\d_]{2,}\b", problem))
    for name in sorted((words & host.keys()) - passed.keys() - {"HOME", "PWD", "PATH"}):
        mount = f" --mount {host[name]}" if "PATH" not in passed and host[name].startswith("/") else ""
        yield f"{name} is set in your shell, and was not passed on. To pass it: --env {name}{mount}"
    for variable, (pattern, ending) in _SEARCHED.items():
        withheld = [f for f in host.get(variable, "").split(":") if f and f not in passed.get(variable, "").split(":")]
        for name in sorted({match[match.lastindex or 0] for match in re.finditer(pattern, problem)}):
            places = (folder for folder in withheld for end in ("", ending) if os.path.exists(f"{folder}/{name}{end}"))
            if folder := next(places, None):
                yield (
                    f"{name} is in {folder}, which your {variable} names and which was not passed on. Add it to the "
                    f"environments, or pass that folder: --env {variable}={folder}"
                )


def _is_in_an_environment(path: Path) -> bool:
    """Of conda's, a virtualenv, or pyenv's stand-ins for one."""
    marks = (folder / mark for folder in (path, *path.parents)[:-1] for mark in ("conda-meta", "pyvenv.cfg"))
    return ".pyenv" in path.parts or any(map(os.path.exists, marks))


def _driver_folder(host: Mapping[str, str], cache: Cache) -> Path | None:
    """Links to the driver's libraries and NCCL's plugins alone: the folders that hold them may also hold a cuDNN,
    which would shadow the environment's."""
    folders = [Path(folder).absolute() for folder in host.get("LD_LIBRARY_PATH", "").split(":") if folder]
    found = plugin_libraries([folder for folder in folders if not _is_in_an_environment(folder)], host)
    for folder in folders:
        for pattern in _DRIVER_LIBRARIES:
            for library in sorted(folder.glob(pattern)):
                found.setdefault(library.name, str(library))

    def fill(folder: Path) -> None:
        for name, library in found.items():
            (folder / name).symlink_to(library)

    return cache.entry("driver", digest(found), fill) if found else None


def lasting(variables: Mapping[str, str]) -> dict[str, str]:
    """Without those that differ from job to job, so that the next job can resume a run."""
    return {name: value for name, value in variables.items() if not name.startswith("SLURM_")}
