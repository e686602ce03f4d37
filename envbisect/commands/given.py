"""The inputs of one command, of which any may be an image or an installed environment."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from envbisect.errors import BadInput, Unavailable
from envbisect.inputs.installed import with_packages
from envbisect.inputs.read import read_input
from envbisect.inputs.requirement_list import is_list
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.lock import Key, Lock
from envbisect.resolve.conda_solver import host_platform
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.runtimes.images.apart import differing
from envbisect.runtimes.images.engine import find, find_here, is_file_image, is_image
from envbisect.runtimes.images.image import Image
from envbisect.store.prefix import OWN_PREFIX
from envbisect.store.repacking import installable


class Inputs:
    def __init__(
        self,
        arguments: Sequence[Path],
        resolver: Resolver,
        runtime: str = "auto",
        pull: bool = False,
        in_place: bool = False,
    ) -> None:
        """With `pull`, what Apptainer has fetched from a registry before is fetched again. With `in_place`, two
        environments of this machine count as images."""
        self.arguments, self.resolver = arguments, resolver
        cache, progress = resolver.cache, resolver.progress
        if resolver.options.added and any(map(is_image, arguments)):
            raise BadInput("--with cannot add to an image, which runs as it is.", "Build the package into the image.")
        by_apptainer = runtime == "apptainer" or any(map(is_file_image, arguments))
        self.images = {
            argument: Image.read(find(argument, by_apptainer, cache, progress, pull), cache, progress)
            for argument in arguments
            if is_image(argument)
        }
        is_altered = resolver.options.added or any(resolver.options.dates)
        is_wanted = in_place and not is_altered and len(arguments) == 2 and all(map(find_here, arguments))
        # Only a rebuilt one can borrow the other's editable project.
        if is_wanted and len(self._here) == 2 and len({bool(own.spec.editable) for own in self._here.values()}) == 1:
            self.images = self._here

    @staticmethod
    def is_a_list(argument: Path) -> bool:
        return not os.path.exists(argument) and not is_image(argument) and is_list(str(argument))

    @cached_property
    def _here(self) -> dict[Path, Image]:
        """One whose Python does not run without the user's shell can only be rebuilt."""
        listed = {}
        for argument in self.arguments:
            with suppress(BadInput):
                if not is_image(argument) and (found := find_here(argument)):
                    listed[argument] = Image.read(found, self.resolver.cache, self.resolver.progress)
        return listed

    @property
    def pair(self) -> tuple[Image, Image] | None:
        """If both run as they are."""
        old, new = map(self.images.get, self.arguments)
        return (old, new) if old and new else None

    @cached_property
    def differ_in_private_builds(self) -> bool:
        if not (pair := self.pair):
            return False
        keys, (old, new) = differing(*pair), (image.as_it_is.contents.packages for image in pair)
        # Another Python brings other files of the same release anyway.
        wheels = {key for key in keys if key.manager == "pip" and pair[0].python == pair[1].python}
        is_rebuilt = any(old[key].version == new[key].version for key in wheels & old.keys() & new.keys())
        return is_rebuilt or any(not (image.private | image.editable.keys()).isdisjoint(keys) for image in pair)

    def as_they_are(self) -> list[Resolved]:
        """Beside an image, any other input is built and mounted into it."""
        if not self.images:
            return self.rebuilt()
        found = []
        for argument in self.arguments:
            if image := self.images.get(argument):
                found.append(Resolved(image.found.label, image.as_it_is, (), image.notes, (), (), None, image.spec))
            else:
                found += map(self._on_the_first_image, self._resolve([argument]))
        return found

    def rebuilt(self) -> list[Resolved]:
        """From their lists of packages."""
        return self._resolve(self.arguments)

    def rebuilt_alike(self) -> list[Resolved]:
        """All on the first image, and all images with its variables: only the packages are left to differ."""
        variables = next(iter(self.images.values())).portable_variables

        def alike(spec: EnvironmentSpec) -> EnvironmentSpec:
            return (
                replace(spec, label=f"{spec.label} (rebuilt)", variables=variables) if spec.format == "image" else spec
            )

        return list(map(self._on_the_first_image, self._resolve(self.arguments, alike)))

    @classmethod
    def as_packages(cls, lock: Lock, resolver: Resolver) -> Resolved:
        """A lock that stands on an installed environment, rebuilt."""
        assert lock.image
        inputs = cls([argument := Path(lock.image.version)], resolver)
        image = inputs.images.get(argument) or inputs._here.get(argument)
        if image is None or image.id != lock.image.details.get("listing", lock.image.sha256):
            raise BadInput(f"{argument} has changed since that run, or is not here.", "Repeat the run.")
        swapped = {key: package and installable(package, resolver.cache) for key, package in lock.swapped.items()}
        variables = {name: value for name, value in lock.variables.items() if OWN_PREFIX not in value}
        return inputs._resolve([argument], lambda spec: replace(with_packages(spec, swapped), variables=variables))[0]

    def _resolve(
        self, arguments: Sequence[Path], alter: Callable[[EnvironmentSpec], EnvironmentSpec] = lambda spec: spec
    ) -> list[Resolved]:
        """An installed wheel that no index has is captured: one that is known to be private, or that was not found."""
        given = {
            a: self.images[a].spec if is_image(a) else read_input(a, host_platform()) for a in dict.fromkeys(arguments)
        }
        images = {
            a: image
            for a, image in {**self._here, **self.images}.items()
            if a in given and not any(self.resolver.options.dates)
        }

        def resolve(private: dict[Path, set[Key]]) -> list[Resolved]:
            specs = (alter(_with_own(given[a], images.get(a), private.get(a, ()))) for a in arguments)
            places = range(len(arguments)) if arguments == self.arguments else map(self.arguments.index, arguments)
            return self.resolver.resolve(*map(self.resolver.dated, specs, places))

        private = {argument: image.private for argument, image in images.items()}
        try:
            found = resolve(private)
        except Unavailable:
            if not (self.resolver.cache.offline and any(private.values())):
                raise
            return resolve({})  # as an earlier release has left it in the cache
        lacking = {
            a: {r.key for r in end.relaxations if r.key.manager == "pip" and r.pin.text not in end.spec.editable}
            for a, end in zip(arguments, found, strict=True)
            if a in images
        }
        with suppress(Unavailable):
            return resolve({a: private[a] | lacking[a] for a in images}) if any(lacking.values()) else found
        return found

    def _on_the_first_image(self, resolved: Resolved) -> Resolved:
        lock, first = resolved.lock, next(iter(self.images.values()))
        base = lock.base if lock.uses_host_files or not first.found.location else first.base
        return replace(resolved, lock=Lock(lock.packages, lock.platform, base))


def _with_own(spec: EnvironmentSpec, image: Image | None, keys: Collection[Key]) -> EnvironmentSpec:
    return with_packages(spec, image.wheels(keys)) if image and keys else spec
