"""Bytes on disk -> text, however an editor or a shell saved it."""

import codecs
from pathlib import Path

from envbisect.errors import BadInput

MAX_BYTES = 16 * 2**20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise BadInput(f"{path} does not exist.", "Check the path.") from None
    except IsADirectoryError:
        raise BadInput(
            f"{path} is a folder, not a file.", f"For a conda prefix, run: conda env export -p {path} > env.yml"
        ) from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.", "Check the path and its permissions.") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path} is larger than {MAX_BYTES >> 20} MB.", "Check that it is an environment file.")
    text = _decode(data)
    if "\0" in text:
        raise BadInput(f"{path} is not a text file.", "Check the path, or save the file as UTF-8.")
    # No-break spaces come from text that was copied off a web page.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").rstrip("\x1a")


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
