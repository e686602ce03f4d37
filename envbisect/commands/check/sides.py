"""The candidate of a check, and as much of its baseline as has been needed."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from envbisect.commands.check.baseline import read_baseline
from envbisect.commands.gaps import Gaps
from envbisect.commands.given import Inputs
from envbisect.commands.options import RunOptions
from envbisect.errors import EnvbisectError, Unavailable
from envbisect.experiment.doubts import Doubt
from envbisect.experiment.evidence import Pair
from envbisect.inputs.read import installed_prefix, read_input
from envbisect.model.lock import Lock
from envbisect.resolve.conda_solver import host_platform
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.runtimes.images.engine import is_image
from envbisect.store.prefix import require_downloaded
from envbisect.store.writers import conda_lock_yml

GONE = "The saved environment cannot be had any more."


class Sides:
    def __init__(
        self, candidate: Path, baseline: Path | None, options: RunOptions, resolver: Resolver, saves: bool, waits: bool
    ) -> None:
        """If it `waits`, the baseline is resolved only once `pair` is asked for."""
        self.options, self.resolver, self._saves = options, resolver, saves
        self.saved = read_baseline(baseline) if baseline else None
        self.arguments = [candidate] if baseline is None or self.saved else [baseline, candidate]
        # The candidate is the last.
        self.inputs = (self._without_the_baseline() if waits else None) or self._read(self.arguments, pull=True)
        self.label = self.inputs[0].label if self.inputs[1:] else str(baseline) if baseline else None
        if self.saved:
            self.label = f"{self.saved.input} as saved on {self.saved.taken}"

    @property
    def candidate(self) -> Lock:
        return self.inputs[-1].lock

    def pair(self) -> Pair | None:
        """None if there is no baseline, or a saved one. Two inputs that name no Python get the same, so the candidate
        may be another from here on."""
        if self.saved or len(self.arguments) < 2:
            return None
        if len(self.inputs) < 2:
            self.inputs = self._read(self.arguments)
        return Pair(self.inputs[0].lock, self.candidate)

    @property
    def gaps(self) -> Gaps:
        inputs = self.inputs
        if len(inputs) == 1:
            own = [found.pin.text for found in inputs[0].relaxations]
            return Gaps.of_one(inputs[0], self.saved.relaxed if self.saved else own)
        return Gaps.beside_images(*inputs) if any(end.lock.image for end in inputs) else Gaps.between(*inputs)

    @property
    def doubts(self) -> list[Doubt]:
        """That rule out a pass."""
        return [doubt for doubt in self.gaps.all_doubts() if doubt.is_grave]

    @property
    def notes(self) -> list[str]:
        return [*(doubt.text for doubt in self.gaps.all_doubts()), *(note for end in self.inputs for note in end.notes)]

    @cached_property
    def revived(self) -> Pair | None:
        """The saved environment and the candidate, if the former can still be had exactly as it was."""
        if not self.saved:
            return None
        lock, argument = self.saved.lock, Path(self.saved.input)
        if lock.is_portable:
            argument = self.options.out / "baseline.conda-lock.yml"
            argument.parent.mkdir(parents=True, exist_ok=True)
            argument.write_text(conda_lock_yml(lock))
        with suppress(EnvbisectError):
            then, now = self._read(arguments := [argument, *self.arguments])
            if {p.id for p in then.lock.packages.values()} == {p.id for p in lock.packages.values()}:
                self.arguments = arguments
                return Pair(then.lock, now.lock)
        with suppress(EnvbisectError):  # offline, no file can be read anew. Running takes only the packages.
            if lock.is_portable and self.resolver.cache.offline:
                require_downloaded(lock, self.resolver.cache)
                return Pair(lock, self.candidate)
        return None

    def _without_the_baseline(self) -> list[Resolved] | None:
        """None where the baseline decides what the candidate is, or whether it stands for its input."""
        if len(self.arguments) < 2 or any(is_image(own) or installed_prefix(own) for own in self.arguments):
            return None
        old, new = (read_input(argument, host_platform()) for argument in self.arguments)
        lends_the_project = old.projects and not new.projects
        if lends_the_project or set(old.unapplied) != set(new.unapplied):
            return None
        try:
            (alone,) = self._read(self.arguments[1:])
        except Unavailable:
            if not self.resolver.cache.offline:
                raise
            return None  # the cache may know the two together
        return None if Gaps.of_one(alone, accepted=alone.spec.editable).all_doubts() else [alone]

    def _read(self, arguments: Sequence[Path], pull: bool = False) -> list[Resolved]:
        # Saved times are met by one input alone, which is rebuilt.
        runtime = self.options.conditions.runtime
        in_place = not (runtime.needs_containers or self._saves or self.saved)
        inputs = Inputs(arguments, self.resolver, runtime.name, pull, in_place).as_they_are()
        for end in inputs:  # that an end cannot be had says nothing about it
            require_downloaded(end.lock, self.resolver.cache)
        return inputs
