"""The user's files as a fix leaves them, and the steps that have led there. The real files are only read."""

import codecs
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbisect.editing.draft import Edited, NotTried, Step
from envbisect.editing.programs import Programs
from envbisect.errors import BadInput
from envbisect.inputs.text import read_bytes

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass(frozen=True)
class _Form:
    """How a file was saved. Bytes that are not UTF-8 pass through as they are."""

    mark: bytes
    newline: str

    @classmethod
    def of(cls, content: bytes) -> "_Form":
        mark = next((mark for mark in _MARKS if content.startswith(mark)), b"")
        text = cls(mark, "\n").decode(content)
        newlines = set(re.findall(r"\r\n?|\n", text))
        return cls(mark, newlines.pop() if len(newlines) == 1 else "\n")

    def decode(self, content: bytes) -> str:
        text = content.removeprefix(self.mark).decode(_MARKS.get(self.mark, "utf-8"), "surrogateescape")
        return text.replace(self.newline, "\n")

    def encode(self, text: str) -> bytes:
        return self.mark + text.replace("\n", self.newline).encode(_MARKS.get(self.mark, "utf-8"), "surrogateescape")


class Copy:
    """Once something cannot be tried, the steps go on without their programs."""

    def __init__(self, fetch: Callable[[Path], bytes], programs: Programs) -> None:
        self.programs, self.why_untried = programs, ""
        self.steps: list[Step] = []
        self.notes: list[str] = []
        self._fetch = fetch
        self._before: dict[Path, bytes | None] = {}
        self._now: dict[Path, bytes] = {}

    def give_up(self, why: str) -> None:
        self.why_untried = self.why_untried or why

    def fetch(self, path: Path) -> bytes:
        """As the readers of inputs take it."""
        if (real := _real(path)) not in self._now:
            self._before[real] = self._now[real] = self._fetch(path)
        return self._now[real]

    def has(self, path: Path) -> bool:
        try:
            self.fetch(path)
        except BadInput:
            return False
        return True

    def text(self, path: Path) -> str:
        if not self.has(path):
            raise NotTried(f"{shown(path)} is not there.")
        return _Form.of(content := self.fetch(path)).decode(content)

    def put(self, path: Path, text: str) -> None:
        if not self.has(path):
            self._before[_real(path)] = None
        self._now[_real(path)] = _Form.of(self._before[_real(path)] or b"").encode(text)

    def say_replaced(self, path: Path, old: str, new: str | None, under: str = "") -> None:
        if new is None:
            self.steps.append((f"{_at(path, under)} remove:", old))
        elif new != old:
            self.steps.append((f"{_at(path, under)} replace '{old}' with:", new))

    def say_added(self, path: Path, new: str, under: str = "") -> None:
        self.steps.append((f"{_at(path, under)} add:", new))

    def run(self, command: Sequence[str], folder: Path, lock: Path, own: Mapping[str, str] = {}) -> None:
        """The command writes `lock`, and may change another of the files that were read. `own` are variables that only
        keep its program from doing more than that."""
        self.steps.append(("Run:" if shown(folder) == "." else f"In {shown(folder)}, run:", shlex.join(command)))
        try:
            for path, text in ({} if self.why_untried else self.outcome(command, folder, lock, own)).items():
                self.put(path, text)
        except NotTried as reason:
            self.give_up(str(reason))

    def outcome(self, command: Sequence[str], folder: Path, lock: Path, own: Mapping[str, str] = {}) -> dict[Path, str]:
        """The files that the command would change."""
        self.fetch(lock)
        left = self.programs.run(command, folder, self._now, lock, own)
        texts = {path: _Form.of(content).decode(content) for path, content in left.items()}
        return {path: text for path, text in texts.items() if text != self.text(path)}

    def undo(self, but: Path) -> list[Path]:
        """Returns the files that are as they were again."""
        undone = [file for file in self.edited if file.path != _real(but) and file.before is not None]
        self._now |= {file.path: file.before or b"" for file in undone}
        return [file.path for file in undone]

    def succeeds(self, edit: Callable[[], None]) -> bool:
        """If it does not, all is as before."""
        steps, now, why_untried = list(self.steps), dict(self._now), self.why_untried
        try:
            edit()
        except NotTried as reason:
            self.give_up(str(reason))
        if self.why_untried == why_untried:
            return True
        self._before = {path: self._before[path] for path in now}
        self.steps, self._now, self.why_untried = steps, now, why_untried
        return False

    def has_edited(self, path: Path) -> bool:
        return any(file.path == _real(path) for file in self.edited)

    @property
    def edited(self) -> list[Edited]:
        return [Edited(path, self._before[path], now) for path, now in self._now.items() if now != self._before[path]]

    def unlike_the_real(self) -> Iterator[Path]:
        """Of those that were read."""
        for path, before in self._before.items():
            if before != (read_bytes(path) if os.path.isfile(path) else None):
                yield path


def shown(path: Path) -> str:
    path = Path(os.path.abspath(path))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _at(path: Path, under: str) -> str:
    return f"In {shown(path)}, under {under}," if under else f"In {shown(path)},"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
