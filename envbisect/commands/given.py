"""The inputs of one command, of which any may be an image."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envbisect.errors import BadInput
from envbisect.inputs.read import read_input
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.lock import Lock
from envbisect.resolve.conda_solver import host_platform
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.runtimes.images.engine import find, is_file_image, is_image
from envbisect.runtimes.images.image import Image


class Inputs:
    def __init__(
        self, arguments: Sequence[Path], resolver: Resolver, runtime: str = "auto", pull: bool = False
    ) -> None:
        """With `pull`, what Apptainer has fetched from a registry before is fetched again."""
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

    def as_they_are(self) -> list[Resolved]:
        """Beside an image, any other input is built and mounted into it."""
        if not self.images:
            return self.resolver.read(*self.arguments)
        found = []
        for index, argument in enumerate(self.arguments):
            if image := self.images.get(argument):
                found.append(Resolved(image.found.label, image.as_it_is, (), image.notes, (), (), None, image.spec))
            else:
                (resolved,) = self.resolver.resolve(self.resolver.dated(self._spec(argument), index))
                found.append(self._on_the_first_image(resolved))
        return found

    def rebuilt(self) -> list[Resolved]:
        """From their lists of packages."""
        return self.resolver.resolve(*(self.resolver.dated(self._spec(a), i) for i, a in enumerate(self.arguments)))

    def rebuilt_alike(self) -> list[Resolved]:
        """All on the first image, and all images with its variables: only the packages are left to differ."""
        first = next(iter(self.images.values()))
        specs = [
            replace(spec, label=f"{spec.label} (rebuilt)", variables=first.portable_variables)
            if spec.format == "image"
            else spec
            for spec in map(self._spec, self.arguments)
        ]
        resolved = self.resolver.resolve(*(self.resolver.dated(spec, index) for index, spec in enumerate(specs)))
        return list(map(self._on_the_first_image, resolved))

    def _spec(self, argument: Path) -> EnvironmentSpec:
        return self.images[argument].spec if argument in self.images else read_input(argument, host_platform())

    def _on_the_first_image(self, resolved: Resolved) -> Resolved:
        lock = resolved.lock
        base = lock.base if lock.uses_host_files else next(iter(self.images.values())).base
        return replace(resolved, lock=Lock(lock.packages, lock.platform, base))
