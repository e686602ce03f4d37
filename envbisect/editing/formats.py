"""The ways in which each format takes a fix, the plainest first."""

from collections.abc import Mapping, Sequence

from envbisect.editing import compiled
from envbisect.editing.job import Way, exactly

WAYS: Mapping[str, Sequence[Way]] = {
    "requirements.txt": (compiled.edit, exactly(compiled.edit)),
    "pip freeze": (compiled.edit, exactly(compiled.edit)),
}
