"""Writes a draft into the user's real files, whole or not at all."""

import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from envbisect import strays
from envbisect.editing.draft import Draft, Edited
from envbisect.errors import RunError

# Its arguments are, for each file: the path, the new content's, and the old content's if there was any.
_SWAP = """
import os, sys
files, done = list(zip(*[iter(sys.argv[1:])] * 3)), []
try:
    for path, new, old in files:
        os.replace(new, path)
        done.append((path, old))
except OSError as error:
    for path, old in done:
        os.replace(old, path) if old else os.unlink(path)
    sys.exit(error.strerror)
finally:
    for _, *spare in files:
        for path in filter(os.path.exists, spare):
            os.unlink(path)
"""


def write(draft: Draft) -> list[Path]:
    """All content is on the disk before the first file is replaced, so a full disk changes nothing."""
    if draft.lock is None:
        raise RunError(f"The fix was not tried in your files. {draft.why_untried}", "Follow its steps by hand.")
    staged: list[Path] = []
    try:
        arguments: list[str | Path] = []
        for file in draft.files:
            _require_as_read(file)
            arguments += [file.path, _stage(file, file.after, staged)]
            arguments.append("" if file.before is None else _stage(file, file.before, staged))
        for file in draft.files:
            _require_as_read(file)
    except BaseException as error:
        for path in staged:
            path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise _failed(error.strerror or str(error)) from None
        raise
    finally:
        for path in staged:
            strays.forget(path)
    _swap(arguments)
    return [file.path for file in draft.files]


def _require_as_read(file: Edited) -> None:
    if file.path.is_symlink() or file.before != (file.path.read_bytes() if file.path.exists() else None):
        raise RunError(f"{file.path} has changed since it was read, so nothing was written.", "Run the command again.")
    if file.before is not None and not os.access(file.path, os.W_OK):
        raise RunError(f"{file.path} is read-only, so nothing was written.", "Make it writable, or use the patch.")


def _stage(file: Edited, content: bytes, staged: list[Path]) -> Path:
    staged.append(path := file.path.with_name(f".envbisect-{uuid.uuid4().hex}"))
    strays.remove_if_killed(path, with_contents=False)
    with path.open("xb") as opened:
        if file.before is not None:
            with suppress(PermissionError):  # only root may give a file away, but a member may keep its group
                os.chown(path, -1, file.path.stat().st_gid)
                os.chown(path, file.path.stat().st_uid, -1)
            shutil.copystat(file.path, path)
        opened.write(content)
        opened.flush()
        os.fsync(opened.fileno())
    return path


def _swap(arguments: Sequence[str | Path]) -> None:
    """In a session of its own, so that it goes on to its end if we are killed."""
    command = [sys.executable, "-ISc", _SWAP, *arguments]
    swap = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, start_new_session=True)
    problem = swap.communicate()[1].decode(errors="replace").strip()
    if swap.returncode:
        raise _failed(problem)


def _failed(why: str) -> RunError:
    return RunError(
        f"The fix could not be written ({why}), so your files are as they were.",
        "Check the free space and the folder's permissions, then run the same command again.",
    )
