"""Adds pins for as long as a solution remains. The solver treats preferences as hints, so this is how they are made
to count, in order."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from envbisect import strays
from envbisect.model.lock import Package
from envbisect.model.records import spec_allows, spec_name
from envbisect.resolve.conda_solver import Unsolvable

Specs = Sequence[str]  # match specs that are taken together


def meets(solution: Mapping[str, Package], spec: str) -> bool:
    package = solution.get(spec_name(spec))
    return package is not None and spec_allows(spec, package.version, package.build)


class Incremental:
    def __init__(self, solve: Callable[[Sequence[str]], list[Package]]) -> None:
        self._solve = solve
        self.specs: list[str] = []
        self.solution: dict[str, Package] = {}

    def accept(self, more: Specs) -> bool:
        if not (self.solution and all(meets(self.solution, spec) for spec in more)):
            try:
                with strays.helping():  # so that Ctrl-C reaches a thread
                    self.solution = {package.name: package for package in self._solve([*self.specs, *more])}
            except Unsolvable:
                return False
        self.specs += more
        return True

    def take_first(self, choices: Sequence[Sequence[Specs]]) -> list[int]:
        """Takes the first option of each choice that fits, earlier choices first. Returns those of which none does."""
        offered = [index for index, options in enumerate(choices) if options]
        failed = self._take_first([choices[index] for index in offered], range(len(offered)))
        return sorted({*range(len(choices))} - {*offered} | {offered[index] for index in failed})

    def _take_first(self, choices: Sequence[Sequence[Specs]], some: range, must_fail: bool = False) -> Iterable[int]:
        """It `must_fail` if their first options together are known not to fit."""
        if len(some) == 1:
            return [] if any(map(self.accept, choices[some[0]][1 if must_fail else 0 :])) else some
        if not some or (not must_fail and self.accept(_firsts(choices, some))):
            return []
        before, (early, late) = len(self.specs), (some[: len(some) // 2], some[len(some) // 2 :])
        failed = list(self._take_first(choices, early))
        return [*failed, *self._take_first(choices, late, self.specs[before:] == _firsts(choices, early))]


def _firsts(choices: Sequence[Sequence[Specs]], some: range) -> list[str]:
    return [spec for index in some for spec in choices[index][0]]
