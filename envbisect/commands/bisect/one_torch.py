"""A torch that is only needed is one build on both sides. With no GPU, that is conda-forge's for the CPU: PyPI's brings
gigabytes of CUDA."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envbisect.inputs.pins import requirement
from envbisect.measure.conditions import Conditions
from envbisect.model.cuda_stack import release, stack_of
from envbisect.model.lock import PYTHON, Key, Package
from envbisect.model.needs import requirement_allows
from envbisect.model.records import spec_allows, spec_name
from envbisect.resolve.memory import Unknown, remembered
from envbisect.resolve.pip_pins import TORCH
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.store import wheels
from envbisect.store.cache import Cache
from envbisect.store.distributions import requires_dist

MOST_BUILDS = 3  # that are tried

Choice = tuple[list[str], str]  # pins, and what the answer says of them


def one_torch(
    given: Sequence[Resolved], is_wanted: bool, conditions: Conditions, resolver: Resolver
) -> Iterator[Choice]:
    """The best first. Unless it `is_wanted` anyway, only where a package has brought one."""
    stacks = [stack_of(end.lock) for end in given]
    torches = [stack.torch for stack in stacks if stack.torch]
    tied = {p.name for end in given for p in end.lock.managed_by("pip") if any(map(_pins_torch, p.depends))}
    named = {name for end in given for name in end.named}
    pinned = {pin.name for end in given for pin in end.pins if pin.version}
    if not (torches or is_wanted) or not (named | pinned).isdisjoint({TORCH, "pytorch", *tied}):
        yield from [([TORCH], "torch was added to both sides.")] if is_wanted and not torches[1:] else []
        return
    lines = [line for end in given for package in end.lock.managed_by("pip") for line in package.depends]
    lines += [line for end in given for line in declared_by(end, resolver.cache)]
    limits = [own for own in map(requirement, lines) if own and own.name == TORCH and not _pins_torch(str(own))]
    has_gpu = conditions.device.gpus or (conditions.slurm and conditions.slurm.gpus)
    if not has_gpu and (not torches or any(stack.gpu_build is not False for stack in stacks)):
        for build in _cpu_builds(given, limits, resolver):
            pins = [f"pytorch={build.version}={build.build}", *(f"{name}=*=cpu*" for name in sorted(tied))]
            yield pins, f"torch is not what is compared, so both sides have conda-forge's {build.version} for the CPU."
    for torch in torches:
        if all(requirement_allows(limit, torch.version) for limit in limits):
            pin = f"{TORCH}=={torch.version}" if torch.manager == "pip" else f"pytorch={torch.version}={torch.build}"
            yield [pin], f"torch is not what is compared, so both sides have {release(torch.version)}."
    if is_wanted and not torches:
        days = [end.spec.date for end in given if end.spec.date]
        index = given[0].side and given[0].side.index
        files = (file for file in index.files(TORCH) if not file.version.is_prerelease) if index and days else ()
        fitting = [f.version for f in files if all(requirement_allows(limit, str(f.version)) for limit in limits)]
        if fitting:
            yield [f"{TORCH}=={fitting[-1]}"], f"torch is not what is compared, so both sides have {fitting[-1]}."
        yield [TORCH], "Each side has the torch of its day, since no one release suits both."


def declared_by(end: Resolved, cache: Cache) -> Iterator[str]:
    """What the packages that the user has named require, under any of their extras."""
    for name in end.named:
        if package := end.lock.packages.get(Key("pip", name)):
            with suppress(FileNotFoundError):
                metadata = wheels.metadata(package, end.lock.packages[PYTHON].version, cache)
                yield from map(str, metadata.get_all("Requires-Dist", []))
        elif package := end.lock.packages.get(Key("conda", name)):
            yield from (line for own, _ in package.provides for line in requires_dist(package, own, cache))


def _pins_torch(line: str) -> bool:
    """Then the package is compiled against that very build."""
    parsed = requirement(line)
    return bool(parsed and canonicalize_name(parsed.name) == TORCH and "==" in str(parsed.specifier))


def _cpu_builds(given: Sequence[Resolved], limits: Sequence[Requirement], resolver: Resolver) -> list[Package]:
    """The newest release that was out on the earlier day. Else the first after it, which moves that day on."""
    pythons = {end.lock.packages[PYTHON].version for end in given if PYTHON in end.lock.packages}
    day = min((end.spec.date for end in given if end.spec.date), default=datetime.now(UTC))

    def fits(build: Package) -> bool:
        on_python = [spec for spec in build.depends if spec_name(spec) == PYTHON.name]
        suits_both = all(spec_allows(spec, python, None) for spec in on_python for python in pythons)
        is_allowed = all(requirement_allows(limit, build.version) for limit in limits)
        return build.build.startswith("cpu") and suits_both and is_allowed

    def ask(channels: Sequence[str]) -> list[Package]:
        then = resolver.solver.builds(channels, "pytorch", date=day)
        later = (build for build in resolver.solver.builds(channels, "pytorch") if build not in then)
        # Of one release, MKL's build is the one that is like PyPI's.
        by_release = {build.version: build for build in sorted(filter(fits, then), key=_has_mkl)}
        best = [by_release[version] for version in dict.fromkeys(b.version for b in then[::-1] if fits(b))]
        return [*best, *filter(fits, later)][:MOST_BUILDS]

    question = ["cpu torch", given[0].channels, sorted(pythons), f"{day:%F}", sorted(map(str, limits))]
    with suppress(Unknown):
        return remembered(resolver.cache, question, partial(ask, given[0].channels))
    return []


def _has_mkl(build: Package) -> bool:
    return "mkl" in map(spec_name, build.depends)
