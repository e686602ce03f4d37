"""A wheel's metadata without the wheel: from the file that an index serves beside it, else from ranges of it."""

import io
import re
import zipfile
from contextlib import suppress
from typing import Any

from envbisect.store.network import retried
from envbisect.store.settings import with_login

_LEAST_READ = 2**16
_WHOLE = {"Accept-Encoding": "identity"}


def fetch_metadata(url: str, session: Any) -> bytes | None:
    """None if the server offers neither."""
    with suppress(Exception):  # the HTTP library's, whichever that is
        if (served := retried(lambda: _get(f"{url}.metadata", session))).startswith(b"Metadata-Version"):
            return served
    with suppress(Exception):
        size, has_ranges = size_and_ranges(url, session)
        if has_ranges:
            with zipfile.ZipFile(io.BufferedReader(_Remote(url, size, session), _LEAST_READ)) as wheel:
                return wheel.read(next(n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)))
    return None


def size_and_ranges(url: str, session: Any) -> tuple[int, bool]:
    """By asking for one byte, since a header may promise ranges that a proxy does not keep. The size may be 0."""
    with suppress(Exception), session.stream("GET", **_asking(url, 0, 0)) as response:
        if response.status_code == 206:
            return int(response.headers["Content-Range"].rpartition("/")[2]), True
        return int(response.raise_for_status().headers["Content-Length"]), False
    return 0, False


def _asking(url: str, first: int, last: int) -> dict[str, Any]:
    return {"url": with_login(url), "headers": {**_WHOLE, "Range": f"bytes={first}-{last}"}, "follow_redirects": True}


def _get(url: str, session: Any) -> bytes:
    return bytes(session.get(with_login(url), follow_redirects=True).raise_for_status().content)


class _Remote(io.RawIOBase):
    def __init__(self, url: str, size: int, session: Any) -> None:
        self.url, self.size, self.session, self.place = url, size, session, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.place = max(0, offset + (0, self.place, self.size)[whence])
        return self.place

    def readinto(self, buffer: Any) -> int:
        if (last := min(self.place + len(buffer), self.size) - 1) < self.place:
            return 0
        asking = _asking(self.url, self.place, last)
        content = retried(lambda: self.session.get(**asking).raise_for_status().content)
        buffer[: len(content)] = content
        self.place += len(content)
        return len(content)
