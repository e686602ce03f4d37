"""A run's samples on disk, appended as they arrive, so that an interrupted run can go on."""

import fcntl
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envbisect.errors import BadInput
from envbisect.experiment.sample import Sample
from envbisect.masking import masked
from envbisect.measure.run_folder import save_lock
from envbisect.measure.sources import file_state
from envbisect.model.lock import Lock, digest

JOURNAL_FORMAT = 3  # Earlier ones are read for reports. A fingerprint holds the release, so none is continued.


class Journal:
    """`fingerprint` stands for everything that makes samples comparable. The latest journal with that fingerprint is
    continued unless it is finished: whoever repeats a finished run wants it measured again. Nor is one continued
    that was taken on other `hardware` under the same host name, or with modules of the user's that have changed.
    A run that goes on `to_commit` also continues one that finished at a release."""

    def __init__(
        self, folder: Path, fingerprint: str, fresh: bool = False, hardware: object = None, to_commit: bool = False
    ) -> None:
        self._folder = folder
        self._modules: dict[str, str] = {}  # the state in which each was first met
        try:
            for needed in (folder / "locks", folder / "journals"):
                needed.mkdir(parents=True, exist_ok=True)
            earlier = sorted((folder / "journals").glob(f"{fingerprint}-[0-9][0-9][0-9][0-9].jsonl"))
            entries, length = _read(earlier[-1]) if earlier and not fresh else ([], 0)
            seen = [s["facts"].get("hardware") for entry in entries for s in entry.get("samples", ())]
            is_elsewhere = hardware and any(other not in (None, hardware) for other in seen)
            codes = [entry.get("code") for entry in entries if "samples" in entry]
            is_edited = codes != [self._code_of(samples) for samples in _blocks(entries)]
            last = entries[-1] if entries else {}
            is_finished = last.get("finished") and not (to_commit and last.get("at_a_release"))
            is_open = entries and not (is_finished or is_elsewhere or is_edited)
            if is_open:
                self.path = earlier[-1]
            else:
                number = int(earlier[-1].stem[-4:]) + 1 if earlier else 1
                self.path, entries, length = folder / "journals" / f"{fingerprint}-{number:04}.jsonl", [], 0
                self._modules.clear()
            self.path.touch(0o600)  # it may hold what the workload wrote
            self._file = self.path.open("ab", buffering=0)
        except OSError as error:
            raise BadInput(
                f"Cannot write to {folder}: {error.strerror}.", "Choose another folder with --out."
            ) from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise BadInput(
                f"The same bisection is running in {folder}.", "Wait for it, or use another --out."
            ) from None
        self._file.truncate(length)
        if not entries:
            self._append({"format": JOURNAL_FORMAT, "fingerprint": fingerprint})
        self.blocks = _blocks(entries)

    def record(self, locks: Sequence[Lock], samples: list[Sample]) -> None:
        for lock in locks:
            save_lock(self._folder, lock)
        self._append({"samples": [sample.to_json() for sample in samples], "code": self._code_of(samples)})
        self.blocks.append(samples)

    def edited(self) -> list[str]:
        """The user's modules that are no longer as its samples imported them."""
        return [file for file, state in self._modules.items() if file_state(Path(file)) != state]

    def finish(self, at_a_release: bool = False) -> None:
        self._append({"finished": True, "at_a_release": at_a_release})

    def close(self) -> None:
        self._file.close()

    def _code_of(self, samples: Sequence[Sample]) -> str:
        files = sorted({file for sample in samples for file in sample.seen.imported})
        self._modules |= {file: file_state(Path(file)) for file in files if file not in self._modules}
        return digest([self._modules[file] for file in files])

    def _append(self, entry: dict[str, Any]) -> None:
        line = json.dumps(masked(entry)).encode() + b"\n"
        while line:  # on a full disk the first write is short, and only the second fails
            line = line[self._file.write(line) :]
        os.fsync(self._file.fileno())


def read_blocks(path: Path) -> list[list[Sample]]:
    return _blocks(_read(path)[0])


def _blocks(entries: Sequence[dict[str, Any]]) -> list[list[Sample]]:
    return [[Sample.from_json(sample) for sample in entry["samples"]] for entry in entries if "samples" in entry]


def _read(path: Path) -> tuple[list[dict[str, Any]], int]:
    """The whole entries, and their length in bytes. A crash may have cut the last one short."""
    entries, length = [], 0
    for line in path.read_bytes().split(b"\n")[:-1]:
        try:
            entries.append(json.loads(line))
        except ValueError:
            break
        length += len(line) + 1
    if entries and entries[0].get("format") not in range(1, JOURNAL_FORMAT + 1):
        raise BadInput(f"{path} was written by a newer envbisect.", "Upgrade envbisect, or start again with --fresh.")
    return entries, length
