"""The two kinds of file that outlast a view, since they hold no state of a job: compiled code, and downloads."""

import os
import re
import shutil
import threading
from contextlib import suppress

from envbisect.view.base import Laying, View
from envbisect.view.files import files_in, is_in_any

# Without these, each process would compile the project and list the machine's fonts, except on a side for which the
# user has done so. Their names tell the release that made them.
_BYTECODE = re.compile(r"(.*)/__pycache__/([^/.]+)\.[^/]+\.pyc")
_FONTS = re.compile(r".*/matplotlib/fontlist-[\w.]+\.json")
# Only downloads that a library lays out are kept, with what it unpacks. A job's own "if the archive is not there, fetch
# and prepare it" would skip the preparing. The hubs give a file its name only once it is whole.
_OF_A_HUB = re.compile(
    r".*/((models|datasets|spaces)--[^/]+/(blobs|refs|snapshots|\.no_exist)|(huggingface|torch)/hub/(blobs|checkpoints))"
    r"/.+(?<!\.incomplete)(?<!\.partial)(?<!\.lock)"
)
_OF_A_LIBRARY = re.compile(
    r".*/((\.keras/(datasets|models)|nltk_data|\.cache/(whisper|clip)|\w*MNIST/raw|cifar-10-batches-py|cifar-100-python)"
    r"/.+|cifar-100?-python\.tar\.gz)"
)
SMALL_FILE = 2**16


def is_a_download(path: str) -> bool:
    return bool(_OF_A_HUB.fullmatch(path) or _OF_A_LIBRARY.fullmatch(path))


class Kept:
    def __init__(self, compiled: str, downloads: str) -> None:
        """Each is a folder, in which files lie under their whole paths. The first is on the disk of the layers."""
        self._compiled, self._downloads = compiled, downloads
        self._files = {file.removeprefix(downloads): file for file in files_in(downloads)}
        self._changing = threading.Lock()

    def lay(self, view: View) -> None:
        with self._changing:
            files = dict(self._files)
        for path, file in files.items():
            is_compiled = file.startswith(f"{self._compiled}/")
            if is_compiled or not os.path.lexists(path):
                how: Laying = "shared" if is_compiled else "linked" if os.lstat(file).st_size > SMALL_FILE else "copied"
                view.lay(path, file, how)

    def take(self, view: View, is_sound: bool) -> list[str]:
        """Returns the other files that its process has written. One that is not sound may have been cut off."""
        written, others = set(view.written()), []
        for path in sorted(written):
            if code := _BYTECODE.fullmatch(path):
                if os.path.exists(source := f"{code[1]}/{code[2]}.py") and source not in written:
                    self._keep(view, path, "" if is_in_any(path, view.places.compiled) else self._compiled)
            elif is_sound and _FONTS.fullmatch(path):
                self._keep(view, path, self._compiled)
            elif _OF_A_HUB.fullmatch(path) or (is_sound and _OF_A_LIBRARY.fullmatch(path)):
                if path not in self._files:
                    self._keep(view, path, self._downloads)
            else:
                others.append(path)
        return others

    def _keep(self, view: View, path: str, top: str) -> None:
        """With no `top`, it goes into an environment of ours. A failure only costs the time to make it again."""
        source, file = view.lying(path), top + path
        draft = f"{os.path.dirname(top or file)}/envbisect-{os.getpid()}"
        with self._changing, suppress(OSError):
            os.makedirs(os.path.dirname(file), exist_ok=True)
            try:
                if os.path.islink(source):
                    os.symlink(view.real(os.readlink(source)), draft)
                else:
                    shutil.copy2(source, draft)
                os.replace(draft, file)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft)
            if top:
                self._files[path] = file
