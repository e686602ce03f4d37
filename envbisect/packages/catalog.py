"""The builds that the channels offer, and locks made from them that stay close to a given one."""

from collections.abc import Sequence

from envbisect.packages.cache import Cache
from envbisect.packages.changes import Change, variant
from envbisect.packages.conda_solver import CondaSolver, Unsolvable
from envbisect.packages.cuda_stack import stack_of
from envbisect.packages.distributions import with_provides
from envbisect.packages.lock import PYTHON, Key, Lock, Package
from envbisect.packages.records import exact_spec, spec_allows, spec_name


class ChannelCatalog:
    def __init__(self, solver: CondaSolver, channels: Sequence[str], cache: Cache) -> None:
        self.solver, self.channels, self.cache = solver, list(dict.fromkeys(channels)), cache
        self._builds: dict[tuple[str, ...], list[Package]] = {}
        self._locks: dict[object, Lock | None] = {}

    def builds(self, change: Change) -> Sequence[Package]:
        channels = sorted({side.details["channel"] for side in change.sides})
        question = (change.key.name, *channels)
        if question not in self._builds:
            self._builds[question] = self.solver.builds(channels, change.key.name)
        return self._builds[question]

    def nearest(self, pins: Sequence[str], near: Lock, keep: Sequence[Key]) -> Lock | None:
        question = (tuple(pins), near.id, tuple(keep))
        if question not in self._locks:
            self._locks[question] = self._nearest(list(pins), near, keep)
        return self._locks[question]

    def _nearest(self, specs: list[str], near: Lock, keep: Sequence[Key]) -> Lock | None:
        """The solver treats preferences as hints, so each package is pinned for as long as a solution remains."""
        preferred = near.managed_by("conda")
        origins = sorted({package.details["channel"] for package in preferred}.difference(self.channels))
        needs_driver = any(spec_name(spec) == "__cuda" for package in preferred for spec in package.depends)
        uses_cuda = not self.solver.has_cuda and (needs_driver or "cuda" in stack_of(near).parts)
        solution: dict[str, Package] = {}

        def accept(more: Sequence[str]) -> bool:
            if not (solution and all(_meets(solution, spec) for spec in more)):
                try:
                    found = self.solver.solve(
                        self.channels + origins, [*specs, *more], preferred=preferred, assume_cuda=uses_cuda
                    )
                except Unsolvable:
                    return False
                solution.clear()
                solution.update((package.name, package) for package in found)
            specs.extend(more)
            return True

        def hold(packages: Sequence[Package]) -> None:
            if accept([exact_spec(package) for package in packages]):
                return
            if len(packages) > 1:
                hold(packages[: len(packages) // 2])
                hold(packages[len(packages) // 2 :])
            else:
                next(filter(accept, _loosened(packages[0])), None)

        if not accept([]):
            return None
        before = {package.name: package for package in preferred}
        fixed = {spec_name(spec) for spec in specs if not _meets(before, spec)}
        wanted = [near.packages[key] for key in keep if key.name not in fixed]
        moved = [package for package in wanted if not _meets(solution, exact_spec(package))]
        specs += [exact_spec(package) for package in wanted if package not in moved]
        hold(moved)
        return self._with_other_layers(list(solution.values()), near)

    def _with_other_layers(self, conda: list[Package], near: Lock) -> Lock | None:
        """Wheels and variables stay as they are, so a Python that the wheels do not fit makes no lock."""
        known = {package.id: package for package in near.packages.values()}
        others = [package for package in near.packages.values() if package.manager != "conda"]
        fresh = [package for package in conda if package.id not in known]
        if near.managed_by("pip"):
            by_name = {package.name: package for package in conda}
            if PYTHON.name not in by_name or not all(_meets(by_name, s) for p in others for s in p.constrains):
                return None
            fresh = with_provides(fresh, self.cache)
        kept = [known[package.id] for package in conda if package.id in known]
        return Lock({package.key: package for package in (*kept, *fresh, *others)}, near.platform, near.base)


def _loosened(package: Package) -> list[list[str]]:
    """Ever looser pins. The variant is given up last: another BLAS or interpreter differs more than another release."""
    version = [f"{package.name} =={package.version}"]
    same_variant = [f"{package.name} * *{word}*" for word in sorted(variant(package))]
    return [version + same_variant, *([same_variant, version] if same_variant else []), [package.name]]


def _meets(solution: dict[str, Package], spec: str) -> bool:
    package = solution.get(spec_name(spec))
    return package is not None and spec_allows(spec, package.version, package.build)
