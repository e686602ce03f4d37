"""Narrows the builds that the solver is shown. Loading them all takes it a third of a second for each question about a
large environment, and relaxing one asks hundreds.

A build is viable if each of its dependencies has one that could go with the specs so far.
That never rules out too much.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from envbisect.model.lock import Package
from envbisect.model.records import spec_allows, spec_name


class Viable:
    def __init__(self, builds: Callable[[str], Sequence[Package]], specs: Iterable[str]) -> None:
        self._builds, self._limits = builds, _by_name(specs)
        self._of_spec: dict[str, bool] = {}
        self._of_build: dict[str, bool] = {}
        self._candidates = cache(self._candidates_and_needs)
        self._required = set(self._limits)
        for name in sorted(self._required):
            if len(only := [build for build in builds(name) if _meets(build, self._limits[name])]) == 1:
                for spec in filter(_is_plain, (*only[0].depends, *only[0].constrains)):
                    self._limits[spec_name(spec)].append(spec)

    def allows(self, option: Sequence[str]) -> bool:
        """Specs on one package."""
        return any(_meets(b, option) and self._is_viable(b) for b in reversed(self._builds(spec_name(option[0]))))

    def reached_by(self, specs: Sequence[str]) -> list[Package]:
        """The builds that a solution could hold. The specs include those that were given at first."""
        asked = _by_name(specs)
        found, seen, waiting = list[Package](), set(asked), list(asked)
        for name in waiting:
            builds, needs = self._candidates(name, tuple(asked[name]))
            found += builds
            waiting += sorted(needs - seen)
            seen |= needs
        return found

    def _candidates_and_needs(self, name: str, specs: Sequence[str]) -> tuple[list[Package], set[str]]:
        builds = [build for build in self._builds(name) if _meets(build, specs) and self._is_viable(build)]
        names = {spec_name(spec) for build in builds for spec in build.depends}
        return builds, {name for name in names if name and not name.startswith("__")}

    def _is_viable(self, build: Package) -> bool:
        if build.url not in self._of_build:
            self._of_build[build.url] = True  # for a package that needs itself, through others
            needed = (*build.depends, *(spec for spec in build.constrains if spec_name(spec) in self._required))
            self._of_build[build.url] = _meets(build, self._limits[build.name]) and all(map(self._can_be_met, needed))
        return self._of_build[build.url]

    def _can_be_met(self, spec: str) -> bool:
        if spec not in self._of_spec:
            self._of_spec[spec] = not _is_plain(spec) or self.allows([spec])
        return self._of_spec[spec]


def _by_name(specs: Iterable[str]) -> defaultdict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    for spec in specs:
        found[spec_name(spec)].append(spec)
    return found


def _meets(build: Package, specs: Iterable[str]) -> bool:
    return all(spec_allows(spec, build.version, build.build) for spec in specs)


def _is_plain(spec: str) -> bool:
    """Neither on the machine, nor under a condition."""
    return not spec.startswith("__") and "when=" not in spec and bool(spec_name(spec))
