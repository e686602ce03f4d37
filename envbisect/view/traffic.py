"""Tells a download from a result, by the bytes that reach this machine while a file is written."""

import os
from contextlib import suppress

import psutil

LEAST_BYTES = 2**16
OVERHEAD, HANDSHAKE_BYTES = 1.1, 2**16


def _received() -> dict[str, int]:
    return {name: counted.bytes_recv for name, counted in psutil.net_io_counters(pernic=True, nowrap=False).items()}


class Traffic:
    """A file is a download if a connection has brought just its size, and most of that while the file was open.

    Whatever else reaches the machine meanwhile spoils the match, and the file is then fetched again.
    """

    def __init__(self) -> None:
        self.sizes: set[int] = set()  # of the downloads, which may have been renamed since
        self._at_connecting: dict[str, int] = {}
        self._at_opening: dict[str, int] = {}
        self._file = ""

    def connects(self) -> None:
        self._at_connecting = _received()

    def opens(self, file: str) -> None:
        self._file, self._at_opening = file, _received() if self._at_connecting else {}

    def look(self) -> None:
        """Before each further change, and at the end."""
        with suppress(OSError):
            if self._at_connecting and self._file and (size := os.stat(self._file).st_size) >= LEAST_BYTES:
                for name, now in _received().items():
                    brought = now - self._at_connecting.get(name, now)
                    while_open = min(brought, now - self._at_opening.get(name, 0))
                    if size <= brought <= size * OVERHEAD + HANDSHAKE_BYTES and while_open >= size / 2:
                        self.sizes.add(size)
