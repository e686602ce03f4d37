"""The environments of a run, as they are kept beside its journal."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envbisect.errors import BadInput
from envbisect.masking import masked
from envbisect.model.lock import LOCK_FORMAT, Lock
from envbisect.store.cache import write_atomically

NAMES_FORMAT = 1


def save_lock(folder: Path, lock: Lock) -> None:
    if not (path := folder / "locks" / f"{lock.id}.json").exists():
        write_atomically(path, json.dumps(masked(lock.to_json()), indent=1).encode())


def save_names(folder: Path, names: Mapping[str, str]) -> None:
    """`names` leads to lock ids. It replaces those of an earlier run, whose locks stay."""
    write_atomically(
        folder / "environments.json",
        json.dumps({"format": NAMES_FORMAT, "names": masked(names)}, indent=1).encode(),
    )


def load_names(folder: Path) -> dict[str, str]:
    if not (folder / "environments.json").exists():
        raise BadInput(f"There is no run in {folder}.", "Name the --out folder of a run with --run.")
    return dict(_load(folder / "environments.json", NAMES_FORMAT)["names"])


def is_in_run(folder: Path, name: str) -> bool:
    return (folder / "environments.json").exists() and name in load_names(folder)


def load_lock(folder: Path, name: str) -> Lock:
    """By name, or by the start of its id."""
    names = load_names(folder)
    found = [file for file in (folder / "locks").glob("*.json") if name and file.stem.startswith(names.get(name, name))]
    if len(found) != 1:
        raise BadInput(
            f"'{name}' is not a file, and names {len(found) or 'none'} of the environments in {folder}.",
            "'envbisect export --list' shows them.",
        )
    return Lock.from_json(_load(found[0], LOCK_FORMAT))


def _load(path: Path, known_format: int) -> dict[str, Any]:
    try:
        document = dict(json.loads(path.read_text()))
    except (TypeError, ValueError):
        raise BadInput(f"{path} is damaged.", "Delete it, and repeat the run.") from None
    if document.get("format") != known_format:
        raise BadInput(f"{path} was written by a newer envbisect.", "Upgrade envbisect.")
    return document
