"""Runs the user's own tool in a view of their files, so that it finds the whole project and can change none of it."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from envbisect import strays
from envbisect.editing.draft import NotTried
from envbisect.errors import excerpt
from envbisect.masking import hidden
from envbisect.model.lock import PYTHON, Lock
from envbisect.store.cache import Cache, mark_used
from envbisect.store.prefix import build_interpreter
from envbisect.store.projects import view_for_a_build

_MOST_SECONDS = 900
_TIMED_OUT = 124
# These would lead a tool to another project or environment, or out of the view, or keep it from locking.
_MISLEADING = re.compile(
    r"VIRTUAL_ENV|CONDA_PREFIX|PYTHON(PATH|HOME)|(UV|PIXI)_(FROZEN|LOCKED)|UV_(PROJECT.*|WORKING_DIR.*)"
    r"|PIXI_(PROJECT_.*|IN_SHELL|ENVIRONMENT_.*)|PDM_(PROJECT|LOCKFILE|FROZEN_LOCKFILE)|PIPENV_(PIPFILE|ACTIVE)"
    r"|XDG_(CACHE|STATE)_HOME|.*_CACHE_DIR|WORKON_HOME|CONDA_PKGS_DIRS|MAMBA_ROOT_PREFIX"
)
_FOR_AN_INDEX = re.compile(
    r"(UV|PIP)_(DEFAULT_|EXTRA_)?(INDEX|FIND_LINKS).*|POETRY_HTTP_BASIC_.*|PDM_PYPI_.*|PIPENV_PYPI_MIRROR|(?i:.*_proxy)"
)
_LOGIN = re.compile(r"(?:://|url ?=? ?|password ?= ?)\S*\$\S+")
_UNATTENDED = {
    "NO_COLOR": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_NO_INPUT": "1",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
    "UV_PYTHON_DOWNLOADS": "never",
}


class Programs:
    def __init__(self, cache: Cache, tested: Lock, folders: Sequence[Path]) -> None:
        """`folders` are those of the user's own code, which a tool may build."""
        self.cache, self.tested, self.folders = cache, tested, folders
        self.notes: list[str] = []
        self.named: set[str] = set()  # variables that the user's files name for the login of an index

    def find(self, name: str) -> str | None:
        found = shutil.which(name)
        if found is None and name == "uv":
            from uv import find_uv_bin

            self.notes[:] = ["uv is not on PATH, so envbisect's own was used. It may write a newer revision of a lock."]
            return find_uv_bin()
        return found and os.path.abspath(found)

    def says(self, name: str, *arguments: str) -> str:
        """Such as its version. Empty if it is absent."""
        program = self.find(name)
        return strays.run([program, *arguments], self._variables(), folder="/").stdout if program else ""

    def run(
        self,
        command: Sequence[str],
        folder: Path,
        laid: Mapping[Path, bytes],
        lock: Path,
        own: Mapping[str, str],
    ) -> dict[Path, bytes]:
        """With the `laid` files in place of the real ones. Returns them as it leaves them."""
        if self.cache.offline:
            raise NotTried(f"With --offline, {command[0]} is not run.")
        if (program := self.find(command[0])) is None:
            raise NotTried(f"{command[0]} is not on PATH.")
        for content in laid.values():
            logins = " ".join(_LOGIN.findall(content.decode(errors="replace")))
            self.named.update(re.findall(r"\$\{?(\w+)", logins))
        store = mark_used(self.cache.folder("uv", "envbisect-uv"))
        variables = {**self._variables(), **own, "UV_CACHE_DIR": str(store)}
        if PYTHON in self.tested.packages:  # most tools lock with the Python that they find first
            python = build_interpreter(self.tested, self.cache)
            variables["PATH"] = f"{python.parent}{os.pathsep}{variables.get('PATH', os.defpath)}"
        folders = list(dict.fromkeys(map(os.path.realpath, (folder, *(path.parent for path in laid), *self.folders))))
        with (
            tempfile.TemporaryDirectory() as scratch,
            view_for_a_build(folders, [self.cache.folder("uv")], self.cache) as view,
        ):
            for path, content in laid.items():
                (source := Path(scratch, "laid")).write_bytes(content)
                view.lay(str(path), str(source), "copied")
            words = ["timeout", "--kill-after=5", str(_MOST_SECONDS), program, *map(view.seen, command[1:])]
            launch = view.launch(words, view.seen_variables(strays.marked(variables)))
            done = strays.run(launch.command, launch.variables, descriptors=launch.descriptors)
            view.stop()
            if done.returncode == _TIMED_OUT:
                raise NotTried(f"{command[0]} took more than {_MOST_SECONDS // 60} minutes.")
            if done.returncode:
                raise NotTried(f"{command[0]} failed:\n{excerpt(view.real(done.stdout + done.stderr), 8)}")
            left = {path: view.lying(str(path)) for path in laid}
            # A tool may put a file in the place of a link.
            if written := view.find(os.path.join(os.path.realpath(lock.parent), lock.name)):
                left[lock.resolve()] = written
            mirror = os.fsencode(view.copy)
            return {path: Path(file).read_bytes().replace(mirror, b"") for path, file in left.items()}

    def _variables(self) -> dict[str, str]:
        """A tool passes them on to the packages that it builds. So it gets no secret but the logins of indexes."""
        masks = hidden(os.environ)
        given = {
            name: value
            for name, value in os.environ.items()
            if masks[name] == value or name in self.named or _FOR_AN_INDEX.fullmatch(name)
        }
        return {name: value for name, value in given.items() if not _MISLEADING.fullmatch(name)} | _UNATTENDED
