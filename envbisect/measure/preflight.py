"""What can be told about an environment and a GPU from metadata alone, before gigabytes are downloaded."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from envbisect.errors import RunError
from envbisect.measure.device import Device, Gpu
from envbisect.measure.gpu_checks import GPU_CHECKS
from envbisect.model.cuda_stack import Stack, generation, numbers, stack_of, written
from envbisect.model.lock import Key, Lock

Version = tuple[int, ...]

# From a toolkit on: the oldest and the newest compute capability that it compiles for.
_CAPABILITIES: dict[Version, tuple[Version, Version]] = {
    (0,): ((2, 0), (6, 2)),
    (9, 0): ((3, 0), (7, 0)),
    (10, 0): ((3, 0), (7, 5)),
    (11, 0): ((3, 5), (8, 0)),
    (11, 1): ((3, 5), (8, 6)),
    (11, 8): ((3, 5), (9, 0)),
    (12, 0): ((5, 0), (9, 0)),
    (12, 8): ((5, 0), (12, 0)),
    (13, 0): ((7, 5), (99, 0)),
}
_DRIVERS: dict[Version, str] = {(9, 0): "384", (9, 1): "390", (9, 2): "396", (10, 0): "410", (10, 1): "418"}
_DRIVERS |= {(10, 2): "440", (11,): "450", (12,): "525", (13,): "580"}
_CUDNN_NEEDS_TURING = (9, 11)


class Unfit(RunError):
    """An environment cannot use the GPU."""


@dataclass(frozen=True)
class Obstacle:
    problem: str
    next_step: str
    check: str  # one of GPU_CHECKS
    is_fatal: bool = True


def obstacles(locks: Mapping[str, Lock], device: Device, checks: Collection[str] = GPU_CHECKS) -> list[Obstacle]:
    """About environments, by label, that are to be compared on a device. Only those of `checks` can be fatal."""
    stacks, found = {label: stack_of(lock) for label, lock in locks.items()}, []
    if device.fault and (label := next((label for label, stack in stacks.items() if _is_for_cuda(stack)), None)):
        problem = f"{label} is built for CUDA, but the NVIDIA driver does not start: {device.fault}."
        found.append(Obstacle(problem, "Check nvidia-smi, or compare on the CPU with --device cpu.", "device"))
    if device.request != "cpu":
        found += _cpu_builds(stacks, device)
    for label, lock in locks.items() if device.gpus else ():
        found += _against_gpu(label, lock, device.gpus[0])
    return [replace(obstacle, is_fatal=obstacle.is_fatal and obstacle.check in checks) for obstacle in found]


def expects_gpu(lock: Lock, device: Device) -> bool:
    return device.request == "cuda" or (device.request == "auto" and _is_for_cuda(stack_of(lock)))


def _is_for_cuda(stack: Stack) -> bool:
    return bool(stack.gpu_build) or "cuda" in stack.parts


def _cpu_builds(stacks: Mapping[str, Stack], device: Device) -> Iterator[Obstacle]:
    on_gpu = [label for label, stack in stacks.items() if stack.gpu_build]
    for label, stack in stacks.items():
        if stack.gpu_build is False and stack.torch and (on_gpu or device.request == "cuda"):
            build = f"{stack.torch.key} {stack.torch.version} {stack.torch.build}".strip()
            other = f", while {on_gpu[0]} has a CUDA build. That alone makes training far slower" if on_gpu else ""
            yield Obstacle(
                f"{label} has a CPU build of PyTorch ({build}){other}.",
                "Pin a CUDA build there, such as pytorch=*=cuda*, or compare on the CPU with --device cpu.",
                "build",
            )


def _against_gpu(label: str, lock: Lock, gpu: Gpu) -> Iterator[Obstacle]:
    stack = stack_of(lock)
    toolkit = numbers(stack.version("cuda") or "")
    if not toolkit:
        return
    needed = generation(written(toolkit))
    if needed > gpu.driver_cuda:
        driver = f"NVIDIA driver {_DRIVERS[needed]} or later" if needed in _DRIVERS else "a newer NVIDIA driver"
        brings_one, next_step = _may_bring_libcuda(lock), "Upgrade the driver, or use a build for an older CUDA."
        if not brings_one and any(key.name.startswith("cuda-compat") for key in lock.packages):
            next_step += (
                " Its cuda-compat does not put its libcuda on the library path. To use that one, install it and start "
                "envbisect with LD_LIBRARY_PATH=PREFIX/cuda-compat."
            )
        yield Obstacle(
            f"{label} has CUDA {written(toolkit)}, which needs {driver}. This one goes up to CUDA "
            f"{written(gpu.driver_cuda)}.{' It may bring a newer libcuda of its own.' * brings_one}",
            next_step,
            "driver",
            not brings_one,
        )
    card = f"the {gpu.name} (compute capability {written(gpu.capability)})"
    other_gpu = "Use a GPU of that toolkit's time, or a build for another CUDA."
    oldest, newest = _range(toolkit)
    cudnn = numbers(stack.version("cudnn") or "")
    # Kernels serve the later minor versions of their capability, and no other major one.
    if gpu.capability < oldest or gpu.capability[0] > newest[0]:
        # From CUDA 12 on, the libraries carry code that the driver can compile for later GPUs; cuDNN does from 9.
        compiles = gpu.capability > newest and toolkit >= (12,) and (not cudnn or cudnn >= (9,))
        outcome = " The driver may compile some, which can take minutes." if compiles else ""
        yield Obstacle(
            f"{label} has CUDA {written(toolkit)}, which has no kernels for {card}.{outcome}",
            other_gpu,
            "kernels",
            not compiles,
        )
    elif cudnn >= _CUDNN_NEEDS_TURING and gpu.capability < (7, 5):
        yield Obstacle(
            f"{label} has cuDNN {written(cudnn)}, which has no kernels for {card}.", "Pin cudnn<9.11 there.", "kernels"
        )
    elif stack.built_for and gpu.capability[0] > _range(numbers(stack.built_for))[1][0]:
        yield Obstacle(
            f"The PyTorch of {label} was built with CUDA {stack.built_for}, and so has no kernels of its own for "
            f"{card}. The driver may compile some, which can take minutes.",
            other_gpu,
            "kernels",
            is_fatal=False,
        )


def _may_bring_libcuda(lock: Lock) -> bool:
    """Whether it works shows in the first process."""
    # An image may hold one without a package, as NVIDIA's do.
    if (lock.image and lock.container) or "compat" in lock.variables.get("LD_LIBRARY_PATH", ""):
        return True
    # Up to the first build of 13.2.0, conda-forge's has no activation script, and the loader never looks in its folder.
    compat = lock.packages.get(Key("conda", "cuda-compat"))
    return compat is not None and (numbers(compat.version), numbers(compat.build)[-1:]) > ((13, 2, 0), (0,))


def _range(toolkit: Version) -> tuple[Version, Version]:
    return _CAPABILITIES[max(first for first in _CAPABILITIES if first <= (*toolkit, 0))]
