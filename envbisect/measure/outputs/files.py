"""Which of the files that a process has written are compared, and under what names."""

import hashlib
import hmac
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import IO

from envbisect.experiment.symptom import CONDENSED
from envbisect.masking import masked_result, remember_settings
from envbisect.measure.outputs.condensing import bounded
from envbisect.measure.outputs.formats import Blocks, blocks_of, named
from envbisect.measure.outputs.text import BLOCK, Cleaner
from envbisect.probe.enter import is_within
from envbisect.view.base import View
from envbisect.view.files import is_in_any

MOST_OF_A_SUFFIX = 20  # files that are sources of their own; more are one source
SETTINGS = 1000  # lines at the top of a file, in which secrets are sought
REMEMBERED = 16  # large streams, which most runs of one side have alike

# What libraries keep for themselves changes with each of their releases. So does code that they generate.
_CACHE = re.compile(
    r"((?:.*?/)??(?:\.[^/]*cache|\.[^/]+/[^/]*[Cc]ache|__pycache__|torchinductor_[^/]+))/|(\.\.\.)/.*\.(?:py|c|cpp|cu|o|so)$"
)
_OF_SECRETS = re.compile(r"(/\.env[^/]*|netrc|credentials|\.pgpass|\.pypirc|/token|\.(env|pem|key))$")
_remembered: dict[object, list[str]] = {}


class Reader:
    def __init__(self, view: View, own_folders: Sequence[str], salt: bytes) -> None:
        self._view, self._own, self._salt = view, tuple(own_folders), salt
        self._mask = partial(masked_result, salt=salt)
        self._cleaner = Cleaner(own_folders, view.real)
        self._here, self._home = os.getcwd(), os.path.realpath(os.path.expanduser("~"))

    def returned(self, lines: Sequence[str]) -> list[str]:
        return bounded([self._cleaner.lines("\n".join(lines), set())], self._mask)

    def stream(self, file: IO[bytes]) -> list[str]:
        size = file.seek(0, 2)
        file.seek(0)
        if size <= BLOCK:
            return bounded(self._cleaner.blocks(file), self._mask)
        key = hashlib.file_digest(file, "sha256").digest(), self._own, self._view.copy  # type: ignore[call-overload]
        file.seek(0)
        found = _remembered.get(key) or bounded(self._cleaner.blocks(file), self._mask)
        if len(_remembered) < REMEMBERED:
            _remembered[key] = found
        return found

    def file(self, lying: str) -> list[str]:
        return bounded(self._blocks(lying), self._mask)

    def files(self, written: Mapping[str, str]) -> tuple[dict[str, list[str]], list[str]]:
        """`written` tells where each lies. Returns the sources, and the caches that were left out."""
        by_suffix, left_out = defaultdict(list), set()
        for path in sorted(written):
            name = self._name(path)
            if cache := _CACHE.match(name):
                left_out.add(cache[1] or "code in temporary folders")
            elif is_in_any(path, self._view.places.environment):
                left_out.add("its environment")
            else:
                by_suffix[re.sub(r"\d+", "#", os.path.splitext(name)[1])].append((name, written[path]))
        sources: dict[str, list[str]] = {}
        for suffix, own in by_suffix.items():
            if own[MOST_OF_A_SUFFIX:]:
                together = _joined(chain.from_iterable(named(name, self._blocks(lying)) for name, lying in own))
                sources[f"*{suffix}"] = [CONDENSED, *filter(CONDENSED.__ne__, bounded(together, self._mask))]
                continue
            for name, lying in own:  # temporary ones lose their names
                sources.setdefault(self._mask(name), []).extend(self.file(lying))
        return sources, sorted(left_out)

    def _name(self, path: str) -> str:
        if is_within(path, self._here):
            return os.path.relpath(path, self._here)
        return self._cleaner.without_paths(f"~{path.removeprefix(self._home)}" if is_within(path, self._home) else path)

    def _blocks(self, lying: str) -> Blocks:
        if os.path.islink(lying):
            yield [f"a link to {self._cleaner.without_paths(os.readlink(lying))}"]
            return
        if not os.path.isfile(lying):
            yield ["(removed)"]
            return
        if not os.access(lying, os.R_OK):
            yield [f"(unreadable) {os.path.getsize(lying)} bytes"]
            return
        with open(lying, "rb") as file:
            if _OF_SECRETS.search(lying):
                yield [f"(not shown) h{hmac.new(self._salt, file.read(), 'sha256').hexdigest()[:16]}"]
                return
            for number, block in enumerate(blocks_of(file, lying, self._cleaner)):
                remember_settings("\n".join(block[:SETTINGS] if number < 2 else ()), are_variables=False)
                yield block


def _joined(blocks: Iterable[list[str]]) -> Iterator[list[str]]:
    """Small blocks are dear."""
    waiting: list[str] = []
    for block in blocks:
        waiting += block
        if len(waiting) > 2**15:
            yield waiting
            waiting = []
    yield waiting
