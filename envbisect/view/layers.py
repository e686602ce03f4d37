"""Overlay mounts: the real folder below, and above it a layer for one process's writes."""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from envbisect.probe.enter import is_within
from envbisect.view.base import Places, View
from envbisect.view.files import make_folder_like, remove, walk


class Layers(View):
    def __init__(self, places: Places, scratch: str, folders: Iterable[str], mounts: Iterable[str]) -> None:
        """`folders` are to be overlaid. `mounts` are the machine's, each of which begins another file system."""
        super().__init__(places)
        self.folder, self.mounts = tempfile.mkdtemp(prefix="", dir=scratch), set(mounts)
        self.layers: dict[str, str] = {}  # by the folder that each lies over
        for folder in sorted({folder for folder in folders if folder != "/" and not places.lets_through(folder)}):
            if not self.layer_over(folder):
                self.layers[folder] = layer = f"{self.folder}/{len(self.layers)}"
                os.makedirs(f"{layer}/work")
                make_folder_like(folder, f"{layer}/upper")

    def layer_over(self, path: str) -> str:
        """The overlaid folder that takes the writes at a path, if one does."""
        for folder in (path, *map(str, PurePath(path).parents)):
            if folder in self.layers:
                return folder
            if self._ends_a_layer(folder):
                break
        return ""

    def _ends_a_layer(self, folder: str) -> bool:
        return folder in self.mounts or folder in self.places.writable

    def mounts_under(self, folder: str) -> list[str]:
        return [place for place in self.mounts if place != folder and is_within(place, folder)]

    def takes_writes(self, path: str) -> bool:
        return bool(self.layer_over(path)) or super().takes_writes(path)

    def lying(self, path: str) -> str:
        root = self.layer_over(path)
        return f"{self.layers[root]}/upper{path.removeprefix(root)}" if root else path

    def _make_room(self, path: str) -> str | None:
        if not self.layer_over(path):
            return None
        self.make_folder(os.path.dirname(path))
        remove(place := self.lying(path))
        return place

    def make_folder(self, path: str) -> None:
        """In the layer, where it merges with the real one."""
        if not os.path.isdir(self.lying(path)) and self.layer_over(path):
            self.make_folder(os.path.dirname(path))
            make_folder_like(path, self.lying(path))

    def _own_files(self) -> Iterator[str]:
        return (path for path, entry in self._in_the_layers() if entry.is_symlink() or entry.is_file())

    def removed(self) -> list[str]:
        """An overlay marks each with a device."""
        return [
            path for path, entry in self._in_the_layers() if stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode)
        ]

    def _in_the_layers(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        for root, layer in self.layers.items():
            yield from ((root + entry.path.removeprefix(f"{layer}/upper"), entry) for entry in walk(f"{layer}/upper"))

    def close(self) -> None:
        super().close()
        remove(self.folder)
