"""The builds that the channels offer, and locks made from them that stay close to a given one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from envbisect.model.changes import Change, variant
from envbisect.model.cuda_stack import stack_of
from envbisect.model.lock import PYTHON, Key, Lock, Package, digest
from envbisect.model.records import exact_spec, spec_name
from envbisect.resolve.conda_solver import CondaSolver
from envbisect.resolve.incremental import Incremental, meets
from envbisect.resolve.memory import Unknown, remembered
from envbisect.resolve.wheel_catalog import WheelCatalog
from envbisect.store.cache import Cache
from envbisect.store.distributions import with_provides

T = TypeVar("T")


class ChannelCatalog:
    def __init__(
        self, solver: CondaSolver, channels: Sequence[str], cache: Cache, wheels: WheelCatalog | None = None
    ) -> None:
        self.wheels = wheels
        self.solver, self.channels, self.cache = solver, list(dict.fromkeys(channels)), cache
        self._answers: dict[str, Any] = {}

    def builds(self, change: Change) -> Sequence[Package]:
        if change.key.manager == "pip":
            question = ["releases", self._indexes, [side.id for side in change.sides]]
            return self._answer(question, lambda: self.wheels.releases(change) if self.wheels else []) or []
        channels = sorted({side.details["channel"] for side in change.sides})
        return (
            self._answer(["builds", change.key, channels], lambda: self.solver.builds(channels, change.key.name)) or []
        )

    def nearest(self, pins: Sequence[str], near: Lock, keep: Sequence[Key]) -> Lock | None:
        return self._answer(
            ["nearest", self.channels, pins, near.id, keep], lambda: self._nearest(list(pins), near, keep)
        )

    def with_wheel(self, name: str, version: str, near: Lock) -> Lock | None:
        question = ["wheel", self._indexes, name, version, near.id]
        return self._answer(question, lambda: self.wheels.nearest(name, version, near) if self.wheels else None)

    @property
    def _indexes(self) -> object:
        return self.wheels and self.wheels.spec.pip_options

    def _answer(self, question: object, ask: Callable[[], T]) -> T | None:
        """With --offline, what was never asked before does not exist."""
        if (key := digest(question)) not in self._answers:
            with suppress(Unknown):
                self._answers[key] = remembered(self.cache, question, ask)
        return self._answers.get(key)

    def _nearest(self, specs: list[str], near: Lock, keep: Sequence[Key]) -> Lock | None:
        preferred = near.managed_by("conda")
        origins = sorted({package.details["channel"] for package in preferred}.difference(self.channels))
        needs_driver = any(spec_name(spec) == "__cuda" for package in preferred for spec in package.depends)
        uses_cuda = not self.solver.has_cuda and (needs_driver or "cuda" in stack_of(near).parts)
        state = Incremental(
            partial(self.solver.solve, self.channels + origins, preferred=preferred, assume_cuda=uses_cuda)
        )
        if not state.accept(specs):
            return None
        before = {package.name: package for package in preferred}
        fixed = {spec_name(spec) for spec in specs if not meets(before, spec)}
        wanted = [near.packages[key] for key in keep if key.name not in fixed]
        moved = [package for package in wanted if not meets(state.solution, exact_spec(package))]
        state.accept([exact_spec(package) for package in wanted if package not in moved])
        state.take_first([[[exact_spec(package)], *_loosened(package)] for package in moved])
        return self._with_other_layers(list(state.solution.values()), near)

    def _with_other_layers(self, conda: list[Package], near: Lock) -> Lock | None:
        """Wheels and variables stay as they are, so a Python that the wheels do not fit makes no lock."""
        known = {package.id: package for package in near.packages.values()}
        others = [package for package in near.packages.values() if package.manager != "conda"]
        fresh = [package for package in conda if package.id not in known]
        if near.managed_by("pip"):
            by_name = {package.name: package for package in conda}
            if PYTHON.name not in by_name or not all(meets(by_name, s) for p in others for s in p.constrains):
                return None
            fresh = with_provides(fresh, self.cache)
        kept = [known[package.id] for package in conda if package.id in known]
        return Lock({package.key: package for package in (*kept, *fresh, *others)}, near.platform, near.base)


def _loosened(package: Package) -> list[list[str]]:
    """Ever looser pins. The variant is given up last: another BLAS or interpreter differs more than another release."""
    version = [f"{package.name} =={package.version}"]
    same_variant = [f"{package.name} * *{word}*" for word in sorted(variant(package))]
    return [version + same_variant, *([same_variant, version] if same_variant else []), [package.name]]
