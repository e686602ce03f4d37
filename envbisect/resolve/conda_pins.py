"""Solves conda pins that no longer solve as they stand, giving up as little as possible.

A pin gives up its build, then its patch version. If the input records a real environment, or was written for other
channels, it may go on to the nearest version, and at last be left out. PyTorch never leaves its minor version, and
never turns from a CUDA build into a CPU build. Beyond that, no pin that can be met moves for one that cannot.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from rattler import Version

from envbisect.errors import BadInput, excerpt
from envbisect.inputs.pins import Pin
from envbisect.model.changes import variant
from envbisect.model.cuda_stack import axis_of, dependency_names, numbers, series, stack_of, version_rank
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.records import spec_allows, spec_name
from envbisect.model.versions import nearest_first
from envbisect.resolve.conda_solver import Unsolvable, host_platform
from envbisect.resolve.dispensable import is_of_another_os, only_selects
from envbisect.resolve.incremental import Incremental, Specs
from envbisect.resolve.viable import Viable

NEAREST_TRIED = 3
TORCH = "pytorch"

# What conda-forge calls the packages of other channels.
_RENAMED = {
    "pytorch-cuda": "cuda-version",
    "cudatoolkit": "cuda-version",
    "pyg": "pytorch_geometric",
    "numpy-base": "numpy",
}
_NUMERICAL = re.compile(r"numpy|blas|libblas|mkl|libopenblas")
_SHOWN_BUILDS = 6


class NoSuchTorch(BadInput):
    pass


def renamed(name: str) -> list[str]:
    others = (_RENAMED.get(name, name), name.replace("-", "_"), name.replace("_", "-"), f"lib{name}" * (name == "blas"))
    return [other for other in dict.fromkeys(others) if other and other != name]


def wants_gpu(pins: Sequence[Pin]) -> bool | None:
    """What an input's packages say of the build of its pytorch."""
    by_name = {pin.name: pin for pin in pins}
    builds = [by_name[name].build or "" for name in (TORCH, "pytorch-mutex", "_pytorch_select") if name in by_name]
    as_package = Package("conda", TORCH, "0", "_".join(builds))
    if variant(as_package) & {"cuda", "gpu"} or {"pytorch-cuda", "pytorch-gpu"} & by_name.keys():
        return True
    if "cpu" in variant(as_package) or {"cpuonly", "pytorch-cpu"} & by_name.keys():
        return False
    return True if any(axis_of(Key("conda", name)) == "cuda" for name in by_name) else None


@dataclass(frozen=True)
class Problem:
    label: str
    pins: Sequence[Pin]
    solve: Callable[..., list[Package]]  # takes specs, and `among` as CondaSolver.solve does
    builds: Callable[[str], Sequence[Package]]  # oldest first
    may_go_far: bool
    gpu: bool | None
    torch_is_unused: bool  # pip installs another over it
    is_settling: Callable[[int], None]  # is told how many pins are left


def relaxed_specs(problem: Problem) -> list[str]:
    """That can be solved, in the order of the pins."""
    return _Relaxer(problem).solve()


def explain(problem: Problem, pins: Sequence[Pin]) -> BadInput:
    """Why these pins, as they stand, have no solution."""
    label = problem.label
    for pin in pins:
        if not (builds := problem.builds(pin.name)):
            return BadInput(
                f"{label}: there is no package '{pin.name}' for {host_platform()} in its channels.",
                "Check the spelling, add the channel that has it, or move it under pip:.",
            )
        if not any(spec_allows(pin.text, build.version, build.build) for build in builds):
            near = [f"{b.version}={b.build}" for b in builds if spec_allows(pin.text, b.version, None)]
            offered = list(dict.fromkeys(near or [build.version for build in builds]))[-_SHOWN_BUILDS:]
            return BadInput(
                f"{label}: nothing in its channels matches '{pin.text}'. The newest are {', '.join(offered)}.",
                "Pin one that exists, or " + ("drop the build string." if near else "loosen the version."),
            )
    try:
        problem.solve([pin.text for pin in problem.pins])
        explanation = ", ".join(pin.text for pin in pins)
    except Unsolvable as error:
        explanation = "\n".join(str(error).splitlines()[:12])
    return BadInput(
        f"{label}: the pins cannot be met together.\n{excerpt(explanation)}",
        "Loosen or remove one of the pins named above.",
    )


class _Relaxer:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.builds = problem, cache(problem.builds)
        self.viable = Viable(self.builds, ())
        self.state = Incremental(lambda specs: problem.solve(specs, among=self.viable.reached_by(specs)))

    def solve(self) -> list[str]:
        pins = list(self.problem.pins)
        torch = [pin for pin in pins if pin.name == TORCH and not self.problem.torch_is_unused]
        for pin in torch:
            self._require_torch(pin)
        for pin in (pin for pin in pins if pin.name == PYTHON.name):
            self._take_first([pin], [self._minors(pin)])
        self._take_first(torch, [self._options_for(pin, may_go_far=False) for pin in torch])
        importable = {
            pin for pin in pins if any(PYTHON.name in dependency_names(b) for b in self.builds(pin.name)[-1:])
        }

        def urgency(pin: Pin) -> tuple[bool, ...]:
            is_stack = version_rank(Key("conda", pin.name)) is not None
            return not is_stack, not _NUMERICAL.fullmatch(pin.name), pin.name != PYTHON.name, pin not in importable

        rest = sorted((pin for pin in pins if pin not in torch), key=urgency)
        self.viable = Viable(self.builds, self.state.specs)
        as_asked = [pin for pin in rest if self.viable.allows([pin.text])]
        self.problem.is_settling(len(rest))
        met = set(as_asked) - {as_asked[index] for index in self.state.take_first([[[pin.text]] for pin in as_asked])}
        rest = [pin for pin in rest if pin not in met]
        self.problem.is_settling(len(rest))
        # What a benchmark may import comes before the nearest version of some library, which could rule it out.
        self.viable = Viable(self.builds, self.state.specs)
        present = ([pin.name, *self._device(pin)] for pin in rest if pin in importable)
        self.state.take_first([[option] for option in present if self.viable.allows(option)])
        self._take_first(rest, [self._options_for(pin, self._may_go_far(pin)) for pin in rest])
        places = {pin.name: place for place, pin in enumerate(pins)}
        return sorted(self.state.specs, key=lambda spec: places.get(spec_name(spec), len(pins)))

    def _minors(self, python: Pin) -> list[Specs]:
        if not python.is_exact:
            return [[python.text], *[[PYTHON.name]] * self.problem.may_go_far]
        others = self._nearest(python.name, str(python.version)) if self.problem.may_go_far else []
        return [[f"python {minor}.*"] for minor in dict.fromkeys(map(series, [str(python.version), *others]))]

    def _may_go_far(self, pin: Pin) -> bool:
        return self.problem.may_go_far or (pin.name == TORCH and self.problem.torch_is_unused)

    def _take_first(self, pins: Sequence[Pin], choices: Sequence[Sequence[Specs]]) -> None:
        failed = (pins[index] for index in self.state.take_first(choices))
        keys = {pin: Key("conda", pin.name) for pin in failed if not self._may_go_far(pin)}
        if stuck := [pin for pin, key in keys.items() if not (is_of_another_os(key) or only_selects(key))]:
            raise explain(self.problem, stuck)

    def _require_torch(self, pin: Pin) -> None:
        gpu, wanted = self.problem.gpu, f"{TORCH} {series(str(pin.version))}.*" if pin.is_exact else pin.text
        fitting = [b for b in self.builds(TORCH) if gpu is None or stack_of(Lock.of([b], "")).gpu_build == gpu]
        own = [build for build in fitting if spec_allows(wanted, build.version, None)]
        words = [[f"{TORCH} * *{word}*"] for word in ({True: "cuda", False: "cpu", None: ""}[gpu],) if word]
        exact = [[f"{TORCH} =={build.version} {build.build}"] for build in reversed(own[-NEAREST_TRIED:])]
        if own and any(self.state.accept([wanted, *option]) for option in ([[]] if gpu is None else [*words, *exact])):
            return
        kind = {True: "CUDA build", False: "CPU build", None: "build"}[gpu]
        minors = ", ".join(dict.fromkeys(series(build.version) for build in fitting)) or "none"
        raise NoSuchTorch(
            f"{self.problem.label}: '{pin.text}' stands in the way: its channels have no {kind} of that minor version"
            f"{' that can be installed' if own else ''}, and another would not be the same comparer. "
            f"They have: {minors}.",
            "Add or map a channel that has it (--channel, --channel-map), or edit the pin.",
        )

    def _options_for(self, pin: Pin, may_go_far: bool) -> list[Specs]:
        names = [pin.name, *renamed(pin.name)]
        near = [option for name in names for option in self._near(self._as(pin, name))]
        far = [option for name in names for option in self._far(self._as(pin, name))] if may_go_far else []
        device = self._device(pin)
        options = dict.fromkeys((*option, *([] if option == [pin.text] else device)) for option in (*near, *far))
        return [option for option in options if self.viable.allows(option)]

    def _device(self, pin: Pin) -> list[str]:
        """A CUDA build stays one, where the channels have builds for each device."""
        is_cuda = re.search(r"cuda|gpu|(?<![a-z])cu\d", pin.build or "")
        offered = {word for build in self.builds(pin.name) for word in variant(build)}
        return [f"{pin.name} * *{'gpu' if 'gpu' in offered and 'cuda' not in offered else 'cuda'}*"] * bool(
            is_cuda and "cpu" in offered
        )

    def _as(self, pin: Pin, name: str) -> Pin:
        """The BLAS metapackage has a version of its own, and only its build says something."""
        if name == pin.name:
            return pin
        version = None if pin.name == "blas" else pin.version
        limit = f"{version}.*" if version and pin.is_exact else version or "*"
        words = [f"{name} {limit} *{word}*" for word in self._words(replace(pin, name=name))]
        return replace(pin, name=name, version=version, text=next(iter(words), f"{name} {limit}"))

    def _near(self, pin: Pin) -> Iterator[Specs]:
        yield [pin.text]
        version = str(pin.version)
        limits = [f"=={version}", f"{version}.*"] if pin.is_exact else [pin.version or "*"]
        if pin.is_exact and len(numbers(version)) > 2:
            patches = [
                other for other in self._nearest(pin.name, version) if numbers(other)[:2] == numbers(version)[:2]
            ]
            limits += [*(f"=={patch}" for patch in patches[:NEAREST_TRIED]), f"{series(version)}.*"]
        yield from self._with_and_without_variant(pin, limits)

    def _far(self, pin: Pin) -> Iterator[Specs]:
        nearest = self._nearest(pin.name, str(pin.version))[:NEAREST_TRIED] if pin.is_exact else []
        return self._with_and_without_variant(pin, [*(f"=={version}" for version in nearest), "*"])

    def _with_and_without_variant(self, pin: Pin, limits: Sequence[str]) -> Iterator[Specs]:
        """Another BLAS or threading model differs more than another patch, so the variant is given up last."""
        words = [f"{pin.name} * *{word}*" for word in self._words(pin)]
        for held in dict.fromkeys((tuple(words), ())):
            yield from ([f"{pin.name} {limit}", *held] for limit in limits)

    def _words(self, pin: Pin) -> list[str]:
        """Those of its build string that mean something in these channels."""
        asked = variant(Package("conda", pin.name, "0", pin.build or ""))
        return sorted(word for word in asked if any(word in variant(build) for build in self.builds(pin.name)))

    def _nearest(self, name: str, version: str) -> list[str]:
        """Of those that fit the Python chosen so far."""
        python = self.state.solution.get(PYTHON.name) if name != PYTHON.name else None
        fitting = (b for b in self.builds(name) if python is None or _fits(b, python))
        return nearest_first((build.version for build in fitting), version, Version)


def _fits(build: Package, python: Package) -> bool:
    needs = (spec for spec in build.depends if spec.startswith("python "))
    return all(spec_allows(spec, python.version, python.build) for spec in needs)
