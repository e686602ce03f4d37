"""Offers torch's CPU build, before CUDA's gigabytes are downloaded for a run that has no GPU."""

from collections.abc import Sequence

from envbisect.inputs.requirement_list import FORMAT
from envbisect.measure.conditions import Conditions
from envbisect.model.cuda_stack import axis_of, release, stack_of
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolved
from envbisect.store.cache import Cache
from envbisect.store.prefix import downloads

_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def offer_cpu_build(ends: Sequence[Resolved], conditions: Conditions, cache: Cache, progress: Progress) -> None:
    if conditions.device.gpus or (conditions.slurm and conditions.slurm.gpus) or any(end.lock.image for end in ends):
        return
    stacks = [stack_of(end.lock) for end in ends]
    wanted = {key: size for end in ends for key, size in downloads(end.lock, cache).items()}
    of_cuda = (end.lock for end, stack in zip(ends, stacks, strict=True) if stack.gpu_build)
    if not any(package.id in wanted and axis_of(key) for lock in of_cuda for key, package in lock.packages.items()):
        return
    torches = [stack.torch for stack in stacks if stack.torch]
    if all(end.spec.format == FORMAT for end in ends):
        way = f"give {' '.join(f'pytorch={release(torch.version)}' for torch in torches)} for conda-forge's CPU build"
    else:
        way = "add --with 'pytorch=*=cpu*'" if torches[0].manager == "conda" else "pin torch's +cpu build"
    if torches[0].manager == "pip":
        way += f". For pip's, add to each input: --extra-index-url {_CPU_INDEX}"
    size = f"{sum(wanted.values()) / 1e9:.1f} GB" if sum(wanted.values()) >= 1e9 else "gigabytes"
    progress.say(
        f"No GPU will be used, but torch is a CUDA build here, with {size} to download. A CPU build is a few hundred "
        f"MB, though it need not have the same slowdown. For that, press Ctrl-C, and {way}"
    )
