"""The fix and the bundle belong to one bisection, and must not pass for the next one's."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envbisect.explain.notes import Notes
from envbisect.masking import masked
from envbisect.model.lock import digest
from envbisect.store.cache import write_atomically

FIXED, FIXED_FILES, PATCH, BUNDLE = "fixed.yml", "fixed", "fix.patch", "reproduce"
CONDA_LIST = "conda.txt"  # in FIXED_FILES
_RECORD = ".written.json"
_MADE_BY_RUNNING_IT = {"envs", "__pycache__"}


def is_free(out: Path, name: str, notes: Notes) -> bool:
    if is_taken := (out / name).exists():
        notes.add(f"{name} was not written, because the one in the run folder is yours, edited or in use.")
    return not is_taken


@contextmanager
def writing(out: Path, name: str) -> Iterator[Path]:
    """A draft, which takes its place at the end."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as folder:
        yield (draft := Path(folder, name))
        # Recorded first, so that a kill leaves nothing that looks like the user's.
        write_atomically(out / _RECORD, json.dumps({**_record(out), name: _content(draft)}).encode())
        draft.rename(out / name)


def write_patch(out: Path, patch: str, notes: Notes) -> bool:
    """A run folder is passed around, and a patch with a secret masked would not apply."""
    if masked(patch) != patch:
        notes.add(f"{PATCH} was not written, because the lines around the fix hold a secret. --apply needs no patch.")
    elif patch and is_free(out, PATCH, notes):
        with writing(out, PATCH) as draft:
            draft.write_bytes(patch.encode(errors="surrogateescape"))
        return True
    return False


def clear_earlier(out: Path, in_use: Iterable[Path]) -> None:
    """What the user has edited or added to stays, and so does an input of this run."""
    needed, record = [path.resolve() for path in in_use], _record(out)
    for path in (out / FIXED, out / FIXED_FILES, out / PATCH, out / BUNDLE, *out.glob(f"{BUNDLE}-*")):
        is_needed = any(file.is_relative_to(path.resolve()) for file in needed)
        if path.exists() and not is_needed and _content(path) == record.get(path.name):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _record(out: Path) -> dict[str, str]:
    with suppress(OSError, TypeError, ValueError):
        return dict(json.loads((out / _RECORD).read_text()))
    return {}


def _content(path: Path) -> str:
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return digest(
        {
            inner.name: _content(inner)
            for inner in path.iterdir()
            if inner.name not in _MADE_BY_RUNNING_IT and inner.exists()
        }
    )
