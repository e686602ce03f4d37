"""FILE@GITREV: a file, and those that it includes, as they were at a commit."""

import os
import subprocess
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from envbisect.errors import BadInput, excerpt
from envbisect.inputs.text import MAX_BYTES


class Commit:
    def __init__(self, file: Path, revision: str) -> None:
        # The file's own folder may be gone from the work tree.
        self.folder = next(folder for folder in file.absolute().parents if os.path.isdir(folder))
        self.label, self.file = f"{file}@{revision}", file
        self.id = self._git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
        self.date = datetime.fromisoformat(
            self._git("show", "-s", "--no-show-signature", "--format=%cI", self.id).decode().strip()
        )

    def fetch(self, path: Path) -> bytes:
        return self._git("cat-file", "blob", f"{self.id}:./{os.path.relpath(path, self.folder)}")[: MAX_BYTES + 1]

    def id_if_changed(self, path: Path) -> str:
        """Of a file or a folder as it was then. Empty if it is the same now but for the input itself, or no part of
        the repository."""
        relative = f"./{os.path.relpath(path, self.folder)}"
        paths = f":(literal){relative}", f":(exclude,literal)./{os.path.relpath(self.file, self.folder)}"
        with suppress(BadInput):
            if self._git("--no-optional-locks", "diff-index", "-p", self.id, "--", *paths):
                return self._git("rev-parse", f"{self.id}:{relative}").decode().strip()
        return ""

    def _git(self, *arguments: str) -> bytes:
        try:
            done = subprocess.run(["git", "-C", self.folder, *arguments], input=b"", capture_output=True)
        except (OSError, ValueError) as error:
            raise BadInput(f"{self.label} needs git, which does not run: {error}.", "Install git.") from None
        if done.returncode:
            printed = excerpt(done.stderr.decode(errors="replace"), 2)
            raise BadInput(
                f"{self.label} is not a file, and git cannot read it:\n{printed}",
                "Check the path and the revision.",
            )
        return done.stdout
