"""The environment for each combination of values, as close to the base as the solver allows, or why there is none."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

from packaging.utils import canonicalize_name

from envbisect.commands.matrix.axes import Axis
from envbisect.errors import BadInput
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.changes import Change, families, variant
from envbisect.model.cuda_stack import axis_of, numbers, series, stack_of
from envbisect.model.lock import PYTHON, Key, Lock
from envbisect.model.needs import parse_requirement
from envbisect.model.records import spec_allows, spec_name
from envbisect.resolve.catalog import ChannelCatalog
from envbisect.resolve.resolver import Resolved, Resolver

Choice = tuple[Axis, str]


@dataclass(frozen=True)
class Cell:
    values: tuple[str, ...]
    name: str
    lock: Lock | None = None
    reason: str = ""  # why it has no lock, or cannot be timed here
    forced: bool = False  # its cuDNN is not the one that torch asks for


class _Impossible(Exception):
    pass


class Cells:
    def __init__(self, base: Resolved, axes: Sequence[Axis], resolver: Resolver) -> None:
        assert base.side
        self.side, spec = base.side, base.spec
        self.spec, self.base, self.axes, self.resolver = spec, base.lock, axes, resolver
        self.channels = base.channels
        self.catalog = ChannelCatalog(resolver.solver, base.channels, resolver.cache)
        self.conda = base.lock.without(key for key in base.lock.packages if key.manager != "conda")
        self.stack = stack_of(base.lock)
        asked = [Key("conda", spec_name(text)) for text in spec.conda]
        # A part follows its whole. Kept for itself, libcudnn would stay and overwrite the files of an older cudnn.
        wholes = (family[0].key for family in families([Change(p.key, p, p) for p in self.conda.packages.values()]))
        self.keep = sorted(wholes, key=lambda key: (key != PYTHON, axis_of(key) is None, key not in asked, key))
        for axis in axes:
            for value in axis.values if axis.kind in ("conda", "cuda", "cudnn") else ():
                if not spec_name(_conda_pin(axis.name, value)):
                    raise BadInput(f"--vary {axis.title}={value} cannot be read.", "Write VERSION or VERSION=BUILD.")
            if spec.interpreter and axis.kind != "variable":
                raise BadInput(
                    f"--vary {axis.title}: {spec.label} is an interpreter.", "Only variable:NAME can vary on it."
                )
            if axis.kind == "conda" and not resolver.solver.builds(self.channels, axis.name):
                raise BadInput(
                    f"--vary {axis.title}: the channels of {spec.label} have no such package.",
                    f"Check the spelling, or write pip:{axis.name} or variable:{axis.title}.",
                )

    def __iter__(self) -> Iterator[Cell]:
        for values in product(*(axis.values for axis in self.axes)):
            choices = list(zip(self.axes, values, strict=True))
            cell = Cell(values, ", ".join(f"{axis.title}={value}" for axis, value in choices))
            self.resolver.progress.doing(f"Resolving {cell.name}")
            try:
                lock = self._lock(choices)
                swapped = self._with_cudnn_wheel(lock, choices)
            except _Impossible as impossible:
                yield replace(cell, reason=str(impossible))
            else:
                yield replace(cell, lock=swapped, forced=swapped != lock)

    def _lock(self, choices: Sequence[Choice]) -> Lock:
        in_conda = [choice for choice in choices if choice[0].kind in ("conda", "cuda", "cudnn")]
        conda = self._solve(in_conda)
        if conda is None:
            raise _Impossible(self._why_not(in_conda))
        variables = {**self.spec.variables, **{axis.name: value for axis, value in choices if axis.kind == "variable"}}
        unset = {axis.name for axis, value in choices if axis.kind == "variable" and not value}
        spec = replace(self.spec, variables={name: value for name, value in variables.items() if name not in unset})
        lock = self._complete(self._with_wheels(spec, [c for c in choices if c[0].kind == "pip"]), conda)
        for axis, value in in_conda:
            varied = lock.packages.get(Key("conda", axis.name)) if axis.kind == "conda" else stack_of(conda).torch
            for name, _ in lock.packages[varied.key].provides if varied else ():
                if wheel := lock.packages.get(Key("pip", name)):
                    raise _Impossible(f"with {axis.title} {value}, pip installs {name} {wheel.version} over it")
        return lock

    def _complete(self, spec: EnvironmentSpec, conda: Lock) -> Lock:
        try:
            return self.side.complete(conda.managed_by("conda"), spec.has_pip, spec)
        except BadInput as error:
            raise _Impossible(" ".join(error.cause.split())[:300]) from None

    def _solve(self, choices: Sequence[Choice]) -> Lock | None:
        if not choices:
            return self.conda
        for held in self._holds(choices):
            for pins in product(*(self._pins(*choice) for choice in choices)):
                lock = self.catalog.nearest([*pins, *held], self.conda, self.keep)
                if lock and self._is_faithful(lock, choices):
                    return lock
        return None

    def _holds(self, choices: Sequence[Choice]) -> list[list[str]]:
        """Ever fewer pins on what the user did not ask to vary. A CUDA build never becomes a CPU build unasked."""
        varied = {axis.name: value for axis, value in choices if axis.kind == "conda"}
        plain = [self.conda.packages.get(Key("conda", name)) for name, value in varied.items() if _is_version(value)]
        variants = [f"{p.name} * *{word}*" for p in plain if p for word in sorted(variant(p))]
        python, torch = self.conda.packages.get(PYTHON), self.stack.torch
        minor = [f"python {series(python.version)}.*"] if python and PYTHON.name not in varied else []
        device = []
        if torch and torch.manager == "conda" and _is_version(varied.get(torch.name, "0")):
            device = [f"{torch.name} * *{word}*" for word in sorted(variant(torch) & {"cuda", "cpu"})] or [torch.name]
        return [variants + minor + device, minor + device, device]

    def _pins(self, axis: Axis, value: str) -> list[str]:
        """The ways in which a value may be packaged."""
        if axis.kind == "conda":
            return [_conda_pin(axis.name, value)]
        part = self.stack.parts.get("cuda" if axis.kind == "cuda" else "cudnn")
        names = ["cudatoolkit", "cuda-version", "pytorch-cuda"] if axis.kind == "cuda" else ["cudnn"]
        names = list(dict.fromkeys([*([part.package.name] if part and part.package else []), *names]))
        linked_in = [f"{self.stack.torch.name} * *{axis.kind}{value}*"] if self.stack.torch else []
        return [pin for pin in (*(_conda_pin(name, value) for name in names), *linked_in) if self._exists(pin)]

    def _exists(self, pin: str) -> bool:
        return any(spec_allows(pin, b.version, b.build) for b in self.resolver.solver.builds(self.channels, pin))

    def _is_faithful(self, lock: Lock, choices: Sequence[Choice]) -> bool:
        """A package that is installed and not used by torch would vary nothing."""
        stack = stack_of(lock)
        for axis, value in choices:
            found = stack.version("cuda" if axis.kind == "cuda" else "cudnn") or ""
            if axis.kind != "conda" and not is_version_of(found, value):
                return False
        return len({p.version for p in lock.managed_by("conda") if axis_of(p.key) == "cudnn"}) < 2

    def _why_not(self, choices: Sequence[Choice]) -> str:
        for axis, value in choices:
            if not any(map(self._exists, self._pins(axis, value))):
                return f"the channels have no {axis.title} {value}"
        subsets = (some for size in range(1, len(choices) + 1) for some in combinations(choices, size))
        first, *others = (f"{a.title} {value}" for a, value in next(s for s in subsets if self._solve(s) is None))
        return f"no build has {first} together with {' and '.join(others) or 'the rest of the base'}"

    def _with_wheels(self, spec: EnvironmentSpec, choices: Sequence[Choice]) -> EnvironmentSpec:
        """The base's pins give way for a varied wheel, and for whatever that wheel itself pins."""
        if not choices:
            return spec
        free = {axis.name for axis, _ in choices}
        for wheel in (wheel for wheel in self.base.managed_by("pip") if wheel.name in set(free)):
            free |= {parse_requirement(text).name for text in wheel.depends if "==" in text}
        lines = (
            [f"{wheel.name}=={wheel.version}" for wheel in self.base.managed_by("pip")] if spec.is_record else spec.pip
        )
        kept = [line for line in lines if canonicalize_name(re.split(r"[^\w.-]", line)[0]) not in free]
        return replace(spec, locked=(), pip=(*kept, *(_pip_pin(axis.name, value) for axis, value in choices)))

    def _with_cudnn_wheel(self, lock: Lock, choices: Sequence[Choice]) -> Lock:
        """torch's wheel pins one cuDNN, and runs with others of that major version."""
        value = next((value for axis, value in choices if axis.kind == "cudnn wheel"), None)
        if value is None:
            return lock
        part = stack_of(lock).parts.get("cudnn")
        if part is None or part.package is None:
            raise _Impossible("this torch has its cuDNN built in")
        if numbers(part.package.version)[: len(numbers(value))] == numbers(value):
            return lock
        if numbers(part.version)[0] != numbers(value)[0]:
            raise _Impossible(f"this torch is built for cuDNN {numbers(part.version)[0]}, whose files have other names")
        options = (*self.spec.pip_options, "--no-deps")
        alone = replace(self.spec, locked=(), pip=(_pip_pin(part.package.name, value),), pip_options=options)
        return lock.taking([part.package.key], self._complete(replace(alone, pip_constraints=()), lock))


def is_version_of(found: str, wanted: str) -> bool:
    """As far as both go."""
    return bool(found) and all(a == b for a, b in zip(numbers(found), numbers(wanted), strict=False))


def _is_version(value: str) -> bool:
    return value[:1].isdigit() and "=" not in value


def _conda_pin(name: str, value: str) -> str:
    version, _, build = value.partition("=")
    if not (version[0].isdigit() or version[0] == "*"):
        return f"{name} * *{version}*"
    return f"{name} {version if version.endswith('*') else version + '.*'} {build}".strip()


def _pip_pin(name: str, value: str) -> str:
    return f"{name}=={value}" + (".*" if re.fullmatch(r"[\d.]+", value) else "")
