"""The edits of a draft, for `git apply`."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from envbisect.editing.draft import Edited


def patch_of(files: Sequence[Edited]) -> str:
    """Its paths start at the repository's root. Without one, at the working folder if the files lie under it."""
    if not files:
        return ""
    common = Path(os.path.commonpath([file.path.parent for file in files]))
    root = next((folder for folder in (common, *common.parents) if os.path.lexists(folder / ".git")), None)
    root = root or (Path.cwd() if common.is_relative_to(Path.cwd()) else common)
    return "".join(line for file in files for line in _diff(file, file.path.relative_to(root)))


def _diff(file: Edited, name: Path) -> Iterator[str]:
    old, new = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    yield f"diff --git {old} {new}\n"
    if file.before is None:
        yield "new file mode 100644\n"
        old = "/dev/null"
    for line in difflib.unified_diff(_lines(file.before or b""), _lines(file.after), old, new):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(content: bytes) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", content.decode(errors="surrogateescape"))


def _quoted(name: str) -> str:
    """As git writes a name with unusual characters."""
    escaped = re.sub(rb"[^\w./+-]", lambda found: b"\\%03o" % found[0][0], os.fsencode(name)).decode()
    return name if escaped == name else f'"{escaped}"'
