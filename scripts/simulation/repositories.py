"""A real git repository of the package `ours`, made from a few settings for each commit.

`ours.value()` is 1 where all is well. The settings say what else it is, and why.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Settings = Mapping[str, Any]

MODULES = 12  # of which the package imports a third
START: Settings = {
    "version": "0.9",
    "root": "",  # or src/
    "python": 1,
    "has_override": True,  # a module without which the value is 5
    "data": 1,
    "left": 0,  # with `right`, it makes the value 5
    "right": 0,
    "does_not_import": False,
    "compiled": None,  # what the C function gives, if there is one
    "included": 1,  # a factor of that, in a file that the build does not watch
    "symbol": "first",  # its name. Where the library lacks it, the Python twin is used.
    "twin": 1,
    "does_not_compile": False,
    "back_end": "backend",
}
_CORE = """import ctypes
import glob
import os

from ours import _twin, left, right, tuning

try:
    from ours.override import FACTOR
except ImportError:
    FACTOR = 5

HERE = os.path.dirname(__file__)
LIBRARY = next(map(ctypes.CDLL, glob.glob(HERE + "/_fast*.so")), None)
fast = getattr(LIBRARY, {symbol!r}, _twin.fast)


def value():
    with open(HERE + "/table.txt") as table:
        return tuning.SCALE * FACTOR * int(table.read()) * fast() * (5 if left.ON and right.ON else 1)
"""
_PYPROJECT = {
    "backend": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "setuptools": '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
    '[project]\nname = "ours"\ndynamic = ["version"]\n[tool.setuptools.dynamic]\nversion = {file = "VERSION"}\n'
    '[tool.setuptools]\npackages = ["ours"]\npackage-data = {ours = ["*.txt"]}\n',
}
_BACK_END = Path(__file__).with_name("history_backend.py").read_text()


def files_of(settings: Settings) -> dict[str, str]:
    """A setting with a dot in its name is a file. One that begins with ours/ moves with the package."""
    given = {**START, **settings}
    imported = ", ".join(f"m{number}" for number in range(MODULES // 3))
    files = {
        **{f"ours/m{number}.py": f"NUMBER = {number}\n" for number in range(MODULES)},
        "ours/__init__.py": f"from ours import {imported}\nfrom ours.core import value\n",
        "ours/core.py": _CORE.format(symbol=given["symbol"]) + "def (:\n" * given["does_not_import"],
        "ours/tuning.py": f"SCALE = {given['python']}\n",
        "ours/table.txt": f"{given['data']}\n",
        "ours/left.py": f"ON = {given['left']}\n",
        "ours/right.py": f"ON = {given['right']}\n",
        "ours/_twin.py": f"def fast():\n    return {given['twin']}\n",
        "VERSION": given["version"] + "\n",
        "pyproject.toml": _PYPROJECT[given["back_end"]],
        **({"backend.py": _BACK_END} if given["back_end"] == "backend" else {}),
        **({"ours/override.py": "FACTOR = 1\n"} if given["has_override"] else {}),
    }
    if given["compiled"]:
        function = f"int {given['symbol']}(void) {{ return {given['compiled']} * FACTOR; }}\n"
        files["ours/_fast.c"] = '#include "factor.c"\n' + function + "no C\n" * given["does_not_compile"]
        files["ours/factor.c"] = f"enum {{ FACTOR = {given['included']} }};\n"
    files |= {name: text for name, text in given.items() if "." in name}
    return {(given["root"] if path.startswith("ours/") else "") + path: text for path, text in files.items() if text}


@dataclass
class Generated:
    """Commits are known by their numbers, from 1, until it is written."""

    settings: dict[int, Settings] = field(default_factory=dict)
    shas: dict[int, str] = field(default_factory=dict)
    _stream: list[bytes] = field(default_factory=list)

    def commit(self, *parents: int, subject: str = "", author: str = "A. Model", **changes: Any) -> int:
        """With the settings of its first parent, but for `changes`."""
        number = len(self.settings) + 1
        self.settings[number] = {**(self.settings[parents[0]] if parents else {}), **changes}
        who = f"{author} <model@example.org> {1_740_000_000 + 3600 * number} +0000"
        head = f"reset refs/heads/draft\ncommit refs/heads/draft\nmark :{number}\ncommitter {who}\n"
        self._stream += [head.encode(), _data(subject or f"Change {number} (#{number})")]
        self._stream += [f"{'merge' if at else 'from'} :{parent}\n".encode() for at, parent in enumerate(parents)]
        before, after = files_of(self.settings[parents[0]]) if parents else {}, files_of(self.settings[number])
        self._stream += [f"D {path}\n".encode() for path in before.keys() - after.keys()]
        for path, text in sorted(after.items() - before.items()):
            self._stream += [f"M 100644 inline {path}\n".encode(), _data(text)]
        return number

    def write(self, folder: Path, head: int, tags: Mapping[str, int]) -> None:
        refs = {"heads/main": head, **{f"tags/{tag}": number for tag, number in tags.items()}}
        resets = [f"reset refs/{ref}\nfrom :{number}\n".encode() for ref, number in refs.items()]
        subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
        command = ["git", "fast-import", "--quiet", "--export-marks=.git/marks"]
        subprocess.run(command, cwd=folder, input=b"".join([*self._stream, *resets]), check=True)
        marks = map(str.split, (folder / ".git/marks").read_text().splitlines())
        self.shas = {int(mark[1:]): sha for mark, sha in marks}

    def release(self, number: int, wheels: Path, **patches: Any) -> None:
        """Builds that commit's wheel. The `patches` are in no commit."""
        with tempfile.TemporaryDirectory() as tree:
            for path, text in files_of({**self.settings[number], **patches, "back_end": "backend"}).items():
                Path(tree, path).parent.mkdir(parents=True, exist_ok=True)
                Path(tree, path).write_text(text)
            wheels.mkdir(exist_ok=True)
            code = "import backend, sys; backend.build_wheel(sys.argv[1])"
            variables = {**os.environ, "RELEASING": "1"}  # for an optional extension
            subprocess.run([sys.executable, "-c", code, wheels.absolute()], cwd=tree, env=variables, check=True)


def _data(text: str) -> bytes:
    return b"data %d\n%b\n" % (len(text.encode()), text.encode())
