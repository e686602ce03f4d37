"""A container's view of the files: the daemon mounts each overlay as a volume."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from envbisect.probe import enter
from envbisect.runtimes.base import Mount
from envbisect.view.base import Places, Protection, View
from envbisect.view.files import outermost
from envbisect.view.layers import Layers


class Volumes(Protection):
    name, description = "overlay", "an overlay, mounted by Docker"

    def __init__(self, scratch: str, options: str) -> None:
        super().__init__(scratch)
        self.options = options

    def open(self, places: Places, is_timed: bool) -> View:
        return _Volumes(places, self)


class ReadOnly(Protection):
    name, description = "read-only", "read-only mounts, since Docker cannot mount an overlay here"

    def open(self, places: Places, is_timed: bool) -> View:
        return View(places)


class _Volumes(Layers):
    def __init__(self, places: Places, protection: Volumes) -> None:
        super().__init__(places, protection.folder, (*places.work, *places.environment), enter.mounts())
        self._protection = protection

    def instead_of(self, mount: Mount) -> Iterator[Mount]:
        folder = os.path.realpath(mount.source)
        if not (root := self.layer_over(folder)):
            yield mount
        elif root == folder:
            layer = self.layers[folder]
            if not os.path.lexists(f"{layer}/lower"):
                os.symlink(folder, f"{layer}/lower")  # the folder's own name may have a comma in it
            options = f"lowerdir={layer}/lower,upperdir={layer}/upper,workdir={layer}/work,{self._protection.options}"
            yield replace(mount, overlay=options)
            yield from (Mount.in_place(Path(place)) for place in outermost(self.mounts_under(folder)))
            if enter.is_within(self._protection.folder, folder):  # other processes' layers
                os.makedirs(empty := f"{self.folder}/empty", exist_ok=True)
                yield Mount(Path(empty), Path(self._protection.folder))
        elif folder != str(mount.target):  # it is reached through a link, which a container need not have
            yield mount


def with_overlays(own: Sequence[Mount], view: View) -> list[Mount]:
    """Of the folders whose writes are the process's own."""
    if isinstance(view, _Volumes):
        return [found for mount in own for found in view.instead_of(replace(mount, writable=False))]
    return [replace(mount, writable=view.takes_writes(os.path.realpath(mount.source))) for mount in own]
